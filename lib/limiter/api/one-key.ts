// The calls that look at one key, or change it.
import type { PeekResult } from '../../../types/limiter.ts'
import type { MaybePromise } from '../../../types/policy.ts'
import { andThen } from '../../maybe-async.ts'
import { parseCost, validate } from '../../options/validate.ts'
import { anything, fieldsOf } from '../../schema.ts'
import type { Change } from '../../stores/store.ts'
import { isStoredForm } from '../client.ts'
import type { PolicyClaim } from '../policy.ts'
import {
  assertAdjustable, clientOf, confirmed, parseComputedDuration, policyNamed, storedClient, unavailable, type Context
} from './arguments.ts'

const requestOption = fieldsOf({ request: anything })
const EXEMPT: PeekResult =
  { max: Infinity, remaining: Infinity, resetMs: 0, queued: 0, used: 0, blockedMs: 0, degraded: false }

function requestOf (options: unknown = {}): unknown {
  validate(requestOption, options, 'options', 'INVALID_ARGUMENT')
  return (options as { request?: unknown }).request
}

function adjust ({ core }: Context, claim: PolicyClaim, change: Change): MaybePromise<unknown> {
  return confirmed(`${change.type} for policy '${claim.policy.name}'`, () => core.store.adjust(claim, change))
}

export async function peek (context: Context, name: unknown, key: unknown, options: unknown): Promise<PeekResult> {
  const policy = policyNamed(context, name)
  const claim = await policy.claimWithoutWaiting(clientOf(policy, key, requestOf(options)), 0)
  if (claim === undefined) return { ...EXEMPT }
  const [{ remaining, resetMs, used, lockout, source }] = await context.core.store.peek([claim])
  if (source === 'nobody') throw unavailable(`peek for policy '${policy.name}'`)
  const queued = context.core.admitter.queues.costFor(claim)
  const blockedMs = lockout?.blockedMs ?? 0
  return { max: claim.rule.max, remaining, resetMs, queued, used, blockedMs, degraded: source !== 'store' }
}

export async function chargeOrRefund (
  context: Context, type: 'charge' | 'refund', name: unknown, key: unknown, cost: unknown, options: unknown
): Promise<void> {
  const amount = parseCost(cost, 'the cost')
  const policy = policyNamed(context, name)
  assertAdjustable(policy, type)
  const claim = await policy.claimWithoutWaiting(clientOf(policy, key, requestOf(options)), amount)
  if (claim !== undefined && amount > 0) await adjust(context, claim, { type, amount })
}

export async function reset (context: Context, name: unknown, key: unknown): Promise<void> {
  const policy = policyNamed(context, name)
  const client = clientOf(policy, key)
  // Text like '~hash' may be a stored key from `list`, or a client's real key. Both are reset.
  const clients = isStoredForm(client.key) ? [client, storedClient(client.key)] : [client]
  await Promise.all(clients.map(client => adjust(context, policy.claimWithoutRequest(client), { type: 'reset' })))
}

export async function stop (
  context: Context, type: 'block' | 'pause', name: unknown, key: unknown, duration: unknown
): Promise<void> {
  const durationMs = parseComputedDuration(context, duration, 'the duration')
  const policy = policyNamed(context, name)
  const claim = policy.claimWithoutRequest(clientOf(policy, key))
  return andThen(adjust(context, claim, { type, durationMs }), () => {
    if (type === 'block') context.core.monitor.blocked(claim, durationMs)
  })
}
