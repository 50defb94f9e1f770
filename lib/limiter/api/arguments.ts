// Checks of arguments, and errors, that the limiter's methods share.
import type { Limiter, RequestOption } from '../../../types/limiter.ts'
import type { MaybePromise } from '../../../types/policy.ts'
import { normalizeIP } from '../../addresses.ts'
import { MAX_DURATION_MS, toMilliseconds } from '../../duration.ts'
import { invalidArgument, LimiterError, showWithoutFields } from '../../errors.ts'
import { shareOf } from '../../numbers.ts'
import { findPolicy } from '../../options/choice.ts'
import { parseCost, validate } from '../../options/validate.ts'
import { anything, duration, fieldsOf, refined, type Schema } from '../../schema.ts'
import { isMisconfigured, messageOf, OutageError } from '../../stores/store-errors.ts'
import { createClient, keyText, storeKey, type Client } from '../client.ts'
import type { Core } from '../core.ts'
import type { Policy } from '../policy.ts'

export interface Context {
  readonly core: Core
  readonly policies: ReadonlyMap<string, Policy>
}

/** Some of the limiter's methods. */
export type Calls<Name extends keyof Limiter> = Pick<Limiter<unknown, string>, Name>

/** The options of each call that runs a policy's functions. Each policy checks `limits` for itself. */
export const requestFields = { request: anything, limits: anything }
export const requestOptions = fieldsOf(requestFields)

export const parseArgument = <Value>(schema: Schema, value: unknown, path = 'options'): Value =>
  validate(schema, value, path, 'INVALID_ARGUMENT')

export const policyNamed = ({ policies }: Context, name: unknown): Policy => findPolicy(name, 'the policy', policies)

export function clientOf (policy: Policy, given: unknown, call?: RequestOption<unknown>): Client {
  const text = keyText(given)
  if (!text) {
    throw invalidArgument(`the key is ${text === '' ? 'empty' : showWithoutFields(given)}, ` +
      'but must be text or a number.')
  }
  const written = policy.optionsFor(call?.request)
  const options = call?.limits === undefined ? written : { ...written, ...parseLimits(policy, call.limits) }
  // So that `reset(policy, request.ip)` finds the key under which the request was counted.
  const address = options.keyGenerator === undefined ? text : undefined
  const key = address?.includes(':') && policy.isAddress(address) ? normalizeIP(address, options.ipv6Subnet) : text
  return createClient(options, key, storeKey(key), call?.request, typeof given === 'string' ? key : given, address)
}

/** A call's limits stand in for functions, so they take whatever those may give. */
const parseLimits = (policy: Policy, limits: unknown): object =>
  parseArgument(fieldsOf(limitFields(policy, ({ result }) => result)), limits, 'options.limits')

/** The schemas of the limits that a call or an override may replace. `pick` makes each from the algorithm's field. */
export function limitFields ({ name, algorithm }: Policy, pick: (field: Schema) => unknown): Record<string, Schema> {
  return Object.fromEntries(['max', 'timeWindow', 'refill'].map(field => [field, field in algorithm.fields
    ? pick(algorithm.fields[field]) as Schema
    : refined(`left out, since policy '${name}' is a '${algorithm.name}', which has none`, () => false)]))
}

/** For how long a call takes effect. That is often computed, as a back-off with jitter is, so it is rounded up. */
export function parseDuration (value: unknown, path: string): number {
  const isAmount = typeof value === 'number' && value > 0 && value <= MAX_DURATION_MS
  return toMilliseconds(parseArgument(duration, isAmount ? shareOf(value, 1) : value, path))
}

/** A concurrency policy takes no charge or refund, and a leaky bucket no refund: a slot or a start time is no count. */
export function assertAdjustable ({ name, algorithm }: Policy, call: string): void {
  if (algorithm.holds === undefined || (call === 'charge' && algorithm.holds === 'tickets')) return
  throw invalidArgument(`${call} makes no sense for policy '${name}', which is a '${algorithm.name}'.`)
}

/** Checks the arguments of `settle`, and gives the cost. */
export function parseSettlement (context: Context, name: unknown, actualCost: unknown): number {
  assertAdjustable(policyNamed(context, name), 'settle')
  return parseCost(actualCost, 'the cost given to settle')
}

export function unavailable (what: string, cause?: unknown): unknown {
  if (cause instanceof LimiterError && !isMisconfigured(cause)) return cause
  const words = cause === undefined ? 'it failed' : messageOf(cause)
  const why = cause instanceof OutageError ? `it is down: ${words}` : words
  return new LimiterError('STORE_UNAVAILABLE', `the store did not confirm ${what}: ${why}`, { cause })
}

/** For a call that has no fallback. If the store fails, it rejects with STORE_UNAVAILABLE. */
export const confirmed = <Result>(what: string, answer: MaybePromise<Result>): Promise<Result> =>
  Promise.resolve(answer).catch(cause => { throw unavailable(what, cause) })
