// The calls that change a key without judging a request.
import type { MaybePromise } from '../../../types/policy.ts'
import { all, andThen } from '../../maybe-async.ts'
import { parseCost } from '../../options/validate.ts'
import { fieldsOf } from '../../schema.ts'
import { isForSlots } from '../../stores/claim.ts'
import type { Change } from '../../stores/store.ts'
import { isStoredForm, storedClient } from '../client.ts'
import { NOT_WAITING, type Policy, type PolicyClaim } from '../policy.ts'
import {
  assertAdjustable, clientOf, confirmed, parseArgument, parseDuration, policyNamed, requestFields, type Context
} from './arguments.ts'

const chargeOptions = fieldsOf(requestFields)

function adjust ({ core }: Context, claim: PolicyClaim, change: Change): MaybePromise<unknown> {
  return confirmed(`${change.type} for policy '${claim.policy.name}'`, core.store.adjust(claim, change))
}

export async function chargeOrRefund (
  context: Context, type: 'charge' | 'refund', name: unknown, key: unknown, cost: unknown, options: unknown = {}
): Promise<void> {
  const amount = parseCost(cost, 'the cost')
  const policy = policyNamed(context, name)
  assertAdjustable(policy, type)
  const client = clientOf(policy, key, parseArgument(chargeOptions, options))
  const claim = await policy.claimOrThrow(client, amount, NOT_WAITING)
  if (claim !== undefined && amount > 0) await adjust(context, claim, { type, amount })
}

export async function blockOrPause (
  context: Context, type: 'block' | 'pause', name: unknown, key: unknown, duration: unknown
): Promise<void> {
  const durationMs = parseDuration(duration, 'the duration')
  const policy = policyNamed(context, name)
  const claim = policy.claimWithoutRequest(clientOf(policy, key))
  return andThen(adjust(context, claim, { type, durationMs }), () => {
    if (type === 'block') context.core.monitor.blocked(claim, durationMs)
  })
}

export async function reset (context: Context, name: unknown, key: unknown): Promise<void> {
  const policy = policyNamed(context, name)
  const client = clientOf(policy, key)
  // Text like '~hash' may be a stored key from `list`, or a client's real key. Both are reset.
  const clients = isStoredForm(client.key) ? [client, storedClient(client.key)] : [client]
  await all(clients.map(client => adjust(context, policy.claimWithoutRequest(client), { type: 'reset' })))
}

export async function resetAll (context: Context, name: unknown): Promise<void> {
  const policies = name === undefined ? [...context.policies.values()] : [policyNamed(context, name)]
  const { store } = context.core
  async function resetPages (): Promise<void> {
    for await (const page of store.keys(policies)) {
      await all(page.map(({ policy, key }) => {
        const claim = (policy as Policy).claimWithoutRequest(storedClient(key))
        return store.adjust(claim, { type: isForSlots(claim) ? 'unblock' : 'reset' })
      }))
    }
  }
  await confirmed('resetAll', resetPages())
}
