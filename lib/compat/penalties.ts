// `ban`, `continueExceeding` and `exponentialBackoff` go by how often a key was refused, which no policy counts.
// Within a window, refusals are charged as an overdraft, which ends with the window. A lockout that keeps growing
// outlasts the window, so its refusals go on a tally of their own.
import { fixedWindow } from '../algorithms/fixed-window.ts'
import { createRule } from '../algorithms/rule.ts'
import { MAX_DURATION_MS } from '../duration.ts'
import { adjust } from '../limiter/grant.ts'
import type { PolicyClaim, PolicyDecision } from '../limiter/policy.ts'
import { retryAfterOf } from '../limiter/result.ts'
import { ignore } from '../maybe-async.ts'
import { clamp } from '../numbers.ts'
import { claimOn, type Claim, type StorePolicy } from '../stores/claim.ts'
import type { Decision } from '../stores/decision.ts'
import type { Change } from '../stores/store.ts'
import { extrasOf } from './translate.ts'

const DAY_MS = 86_400_000
const CHARGE: Change = { type: 'charge', amount: 1 }

export interface Penalty {
  /** `undefined` where no time can be given. */
  readonly waitMs: number | undefined
  readonly isBanned: boolean
}

/**
 * Counts a refusal where a penalty needs that, and gives the wait and the ban that follow. One that `mayBeRefunded`, as
 * by `createRateLimit`, is always charged, or its refund would free another request's charge.
 */
export async function penalise (refusal: PolicyDecision, mayBeRefunded: boolean): Promise<Penalty> {
  const { claim, claim: { rule: { max } }, status, used } = refusal
  const { ban, growth, chargesRefusals } = extrasOf(claim.policy)!
  if (growth !== undefined) return prolong(refusal, growth, ban)
  const waitMs = retryAfterOf(refusal)
  const isBanned = used - max > ban
  const isOverLimit = (status === 'refused' || status === 'never') && used >= max
  // Once a client is banned there is no more to learn, and its flood need not reach the store.
  const matters = mayBeRefunded || max === 0 || (ban !== Infinity && !isBanned)
  if (!chargesRefusals || !isOverLimit || !matters) return { waitMs, isBanned }

  const after = await adjust(claim, CHARGE)
  return { waitMs: waitMs ?? after.resetMs, isBanned: after.used - max > ban }
}

/** How many requests the key has made beyond its limit. It changes nothing. */
export async function excessOf (claim: PolicyClaim, { used, lockout }: Decision): Promise<number> {
  if (extrasOf(claim.policy)!.growth === undefined || !lockout?.blockedMs) return used - claim.rule.max
  const [tally] = await claim.policy.host.store.peek([tallyOf(claim)])
  return Math.max(1, tally.used)
}

/** Starts the key's lockout again, `growth` times longer for each refusal so far. */
async function prolong (refusal: PolicyDecision, growth: number, ban: number): Promise<Penalty> {
  const { claim, status, lockout } = refusal
  const { store } = claim.policy.host
  // In an outage the change is made locally, and the failure has been logged. The request is refused either way.
  const attempt = (claim: Claim, change: Change) => Promise.resolve(store.adjust(claim, change)).catch(ignore)
  let refusals = 1
  if (growth > 1 || ban !== Infinity) {
    const tally = tallyOf(claim)
    const isFirst = status === 'locking' || lockout === undefined
    // Both are sent at once, so that no refusal which came with the first is wiped out by its reset.
    const [, { used }] = await Promise.all([isFirst && attempt(tally, { type: 'reset' }), store.adjust(tally, CHARGE)])
    if (!isFirst) refusals = Math.max(1, used)
  }
  const durationMs = Math.min(MAX_DURATION_MS, claim.rule.windowMs * growth ** (refusals - 1))
  const blockedMs = lockout?.blockedMs ?? 0
  if (durationMs > blockedMs) await attempt(claim, { type: 'block', durationMs })
  return { waitMs: Math.max(durationMs, blockedMs, retryAfterOf(refusal) ?? 0), isBanned: refusals > ban }
}

/** A claim on the key's count of refusals, in a window that outlasts its lockouts. */
function tallyOf ({ policy: { name, store }, rule, key }: PolicyClaim): Claim {
  const policy: StorePolicy =
    { name: `${name} (refusals)`, algorithm: fixedWindow, store, onStoreError: 'fallback' }
  const timeWindow = clamp(rule.windowMs * 64, DAY_MS, MAX_DURATION_MS)
  return claimOn(policy, key, createRule(fixedWindow, { max: 2 ** 31, timeWindow }), 1)
}
