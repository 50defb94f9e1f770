// Where a request stands in a queue: its priority, its tenant and that tenant's weight.
import type { MaybePromise, QueueOptions } from '../../types/policy.ts'
import { andThen } from '../maybe-async.ts'
import { priority as prioritySchema, tenant as tenantSchema, weight as weightSchema } from '../algorithms/fields.ts'
import { storeKey, type Client } from './client.ts'
import { checkedCall, type Dynamic, type FunctionHost } from './dynamic.ts'
import { PLAIN_STANDING, type Standing } from './queue/order/entry.ts'

/** Dividing by a smaller weight could overflow. */
const SMALLEST_WEIGHT = 1e-12

/** What a call from code gives in place of the policy's own. One that never waits gives `PLAIN_STANDING`. */
export interface GivenStanding {
  readonly priority?: number
  readonly fairBy?: unknown
  readonly weight?: number
}

export type StandingOf = (client: Client, given: GivenStanding | undefined) => MaybePromise<Standing>

export const hasStanding = (queue: QueueOptions<unknown> | undefined): boolean =>
  (queue?.priority ?? queue?.fairBy ?? queue?.weight) !== undefined

export function compileStanding (queue: QueueOptions<unknown> | undefined, host: FunctionHost): StandingOf {
  if (queue === undefined) return () => PLAIN_STANDING
  const { priority = 0, fairBy, weight = 1 } = queue
  const priorityOf = dynamicOf<number>(priority, 'queue.priority', prioritySchema)
  const tenantOf = dynamicOf<unknown>(fairBy, 'queue.fairBy', tenantSchema)
  const weightOf = dynamicOf<number>(weight, 'queue.weight', weightSchema)

  function dynamicOf<Value> (value: unknown, field: string, schema: typeof weightSchema): Dynamic<Value> {
    return typeof value === 'function' ? checkedCall(value, field, schema, host) : () => value as Value
  }

  const asked: StandingOf = (client, given = {}) =>
    andThen(given.priority ?? priorityOf(client), priority =>
      andThen(given.fairBy === undefined ? tenantOf(client) : given.fairBy, tenant =>
        andThen(given.weight ?? weightOf(client), weight => ({
          priority,
          tenant: tenant === undefined && fairBy === undefined ? undefined : nameOf(tenant),
          weight: Math.max(SMALLEST_WEIGHT, weight)
        }))))
  return (client, given) => given === PLAIN_STANDING ? PLAIN_STANDING : asked(client, given)
}

/** A long name is hashed, since a tenant may be remembered after its request has gone. */
function nameOf (tenant: unknown): string {
  const name = String(tenant ?? '')
  return name && storeKey(name)
}
