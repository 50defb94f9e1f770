// What a store says of a claim.
import type { Adjustment } from '../../types/limiter.ts'
import type { Claim } from './claim.ts'

/**
 * `locking` is the refusal that starts a lockout, `locked` any during it, and `never` a cost above the limit.
 * The limiter itself gives the last two, when the store is `unavailable` or it has `closed`.
 */
export const STATUSES = ['fits', 'waits', 'refused', 'locking', 'locked', 'never', 'unavailable', 'closed'] as const
export type Status = typeof STATUSES[number]

/** `fallback` is local memory standing in for a shared store. With `nobody`, nothing was counted. */
export type Source = 'store' | 'fallback' | 'nobody'

/** Times are durations, since the store's clock may differ from this process's. */
export interface Decision<Asked extends Claim = Claim> {
  readonly claim: Asked
  readonly status: Status
  readonly remaining: number
  readonly used: number
  /** `used` without the leases and tickets of other limiters, which they may release at any moment. */
  readonly own: number
  readonly resetMs: number
  /** Until the cost fits, or a reservation begins. `Infinity` where no time can be given. */
  readonly waitMs: number
  /** The time that is left of the key's lockout, and of its pause. */
  readonly lockout?: { readonly blockedMs: number, readonly pausedMs: number }
  readonly adjusted?: Adjustment | undefined
  /** The store's clock. */
  readonly at: number
  /** The date of its charge, which a refund names. */
  readonly chargedAt: number
  /** The key's incarnation, where a shared store has decided. A refund names this too. */
  readonly incarnation: number | undefined
  readonly source: Source
  /** Of a fallback's charge. */
  readonly synced?: Synced | undefined
}

/** What the store has made of the charges that one sync brings. It is filled in as that becomes known. */
export interface Synced {
  /** How far the store's dates are ahead of the charges', if those were made before its first answer. */
  skewMs: number
  /** What had no room, less what has been refunded since. */
  cut: number
  /** Charges dated before this were of a window that had ended, so none of them was cut. */
  since: number
  /** When the sync first left. Before that, the time of the last `refund()`, which may have cancelled some charges. */
  at?: number
  incarnation?: number | undefined
  /**
   * A token bucket's charges reach the store as one. This takes a refund out of what was left of its own charge, and
   * gives the refund of that one. Its receipt is the store's, so it is restated only once.
   */
  restate?: (amount: number, receipt: Decision) => { amount: number, receipt: Decision }
}

/** A decision without a lockout. `left` is what the algorithm says remains, which is below 0 in an overdraft. */
export function decisionOf (
  claim: Claim, status: Status, at: number, left = 0, used = 0, own = 0, resetMs = 0, waitMs = 0, chargedAt = at,
  incarnation?: number
): Decision {
  const { max, ceiling } = claim.rule
  const remaining = Math.max(0, ceiling === undefined ? left : Math.min(ceiling - used, max - own))
  return { claim, status, remaining, used, own, resetMs, waitMs, at, chargedAt, incarnation, source: 'store' }
}

/** The same decision under a lockout or a pause: no quota remains until that ends. */
export function underLockout (decision: Decision, blockedMs: number, pausedMs: number): Decision {
  const lockedMs = Math.max(blockedMs, pausedMs)
  if (lockedMs <= 0) return decision
  const { status, resetMs, waitMs } = decision
  return {
    ...decision,
    remaining: 0,
    resetMs: Math.max(resetMs, lockedMs),
    // Nobody knows when a slot will be released, so the end of the lockout or pause is the best time to give.
    waitMs: waitMs === Infinity && status !== 'never' ? lockedMs : Math.max(waitMs, lockedMs),
    lockout: { blockedMs: Math.max(0, blockedMs), pausedMs: Math.max(0, pausedMs) }
  }
}

/** A decision that no store gave, and so has no figures. */
export function uncounted (claim: Claim, status: 'fits' | 'unavailable'): Decision {
  return { ...decisionOf(claim, status, 0), remaining: 0, waitMs: status === 'fits' ? 0 : Infinity, source: 'nobody' }
}

export const isRefusal = (status: Status): boolean => status !== 'fits' && status !== 'waits'

/** Whether a decision refuses its request, which that of a dry run never does. */
export const refuses = ({ status, claim }: Decision): boolean => isRefusal(status) && !claim.dryRun

/** What becomes of a request. */
export type Outcome = 'admitted' | 'waits' | 'refused'

/** Folds one status into the outcome: refused, then waits, then admitted. A dry run changes nothing. */
export function foldStatus (outcome: Outcome, { dryRun }: Claim, status: Status): Outcome {
  if (status === 'fits' || dryRun) return outcome
  return status === 'waits' && outcome !== 'refused' ? 'waits' : 'refused'
}

export const outcomeOf = (decisions: readonly Decision[]): Outcome =>
  decisions.reduce<Outcome>((outcome, { claim, status }) => foldStatus(outcome, claim, status), 'admitted')

/** Whether `acquire` spends a claim's cost. Where it can, a dry run counts what it would refuse too. */
export const spends = ({ cost, rule: { algorithm } }: Claim, status: Status, outcome: Outcome): boolean =>
  outcome === 'admitted' && cost > 0 && (algorithm.endsAtOnce ? status !== 'waits' : status === 'fits')

/** Whether a claim goes on to wait. A dry run does so beside a request that is admitted. */
export const willWait = ({ dryRun }: Claim, status: Status, outcome: Outcome): boolean =>
  status === 'waits' && outcome === (dryRun ? 'admitted' : 'waits')

/** Whether `acquire` gives a claim a ticket. A retry gets none, since it would be behind those who follow it. */
export const takesTicket = (claim: Claim, status: Status, outcome: Outcome): boolean =>
  claim.rule.algorithm.holds === 'tickets' && !claim.place.waited && willWait(claim, status, outcome)
