// The calls that change a key without judging a request.
import { all } from '../../maybe-async.ts'
import { parseCost } from '../../options/validate.ts'
import { isForSlots } from '../../stores/claim.ts'
import type { Change } from '../../stores/store.ts'
import { isStoredForm, storedClient } from '../client.ts'
import { reportBlocked } from '../events.ts'
import { adjust } from '../grant.ts'
import { NOT_WAITING, type Policy, type PolicyClaim } from '../policy.ts'
import {
  assertAdjustable, clientOf, confirmed, parseArgument, parseDuration, policyNamed, requestOptions, type Calls,
  type Context
} from './arguments.ts'

export function steeringCalls (
  context: Context
): Calls<'charge' | 'refund' | 'block' | 'pause' | 'reset' | 'resetAll'> {
  const { store } = context.core

  const confirm = (claim: PolicyClaim, change: Change) =>
    confirmed(`${change.type} for policy '${claim.policy.name}'`, adjust(claim, change))

  const changeCount = (type: 'charge' | 'refund', defaultCost?: number) =>
    async (name: unknown, key: unknown, cost: unknown = defaultCost, options: unknown = {}) => {
      const amount = parseCost(cost, 'the cost')
      const policy = policyNamed(context, name)
      assertAdjustable(policy, type)
      const client = clientOf(policy, key, parseArgument(requestOptions, options))
      const claim = await policy.claimOrThrow(client, amount, NOT_WAITING)
      if (claim !== undefined && amount > 0) await confirm(claim, { type, amount })
    }

  const stopKey = (type: 'block' | 'pause') => async (name: unknown, key: unknown, duration: unknown) => {
    const durationMs = parseDuration(duration, 'the duration')
    const policy = policyNamed(context, name)
    const claim = policy.claimWithoutRequest(clientOf(policy, key))
    await confirm(claim, { type, durationMs })
    if (type === 'block') reportBlocked(claim, durationMs)
  }

  async function resetKeysOf (policies: Policy[]): Promise<void> {
    for await (const page of store.keys(policies)) {
      await all(page.map(({ policy, key }) => {
        const claim = (policy as Policy).claimWithoutRequest(storedClient(key))
        return store.adjust(claim, { type: isForSlots(claim) ? 'unblock' : 'reset' })
      }))
    }
  }

  return {
    charge: changeCount('charge'),
    refund: changeCount('refund', 1),
    block: stopKey('block'),
    pause: stopKey('pause'),

    async reset (name, key) {
      const policy = policyNamed(context, name)
      const client = clientOf(policy, key)
      // Text like '~hash' may be a stored key from `list`, or a client's real key. Both are reset.
      const clients = isStoredForm(client.key) ? [client, storedClient(client.key)] : [client]
      await all(clients.map(client => confirm(policy.claimWithoutRequest(client), { type: 'reset' })))
    },

    async resetAll (name) {
      const policies = name === undefined ? [...context.policies.values()] : [policyNamed(context, name)]
      await confirmed('resetAll', resetKeysOf(policies))
      // A key that had expired was not reset, but its waiters may still be asleep.
      context.core.admitter.queues?.wakeAll()
    }
  }
}
