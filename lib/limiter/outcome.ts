import type { RefusalReason } from '../../types/policy.ts'
import { isRefusal, type Status } from '../stores/store.ts'
import { retryAfterOf, type Bid } from './bid.ts'

export interface Refusal<Refused extends Bid = Bid> {
  /** The bid that answers for the request: the one whose wait is the longest. */
  readonly bid: Refused
  readonly reason: RefusalReason
  readonly retryAfterMs: number | undefined
  readonly violated: readonly Refused[]
}

/** The caller left while it waited, and wants no answer. */
export const ABANDONED = Symbol('abandoned')

/** `undefined` admits the request. */
export type Outcome<Refused extends Bid = Bid> = Refusal<Refused> | typeof ABANDONED | undefined

export const REASONS: Partial<Record<Status, RefusalReason>> = {
  refused: 'limit',
  locking: 'limit',
  locked: 'blocked',
  never: 'cost',
  unavailable: 'store-unavailable'
}

/** Whether some policy says to wait, and none refuses. */
export function mustWait (bids: readonly Bid[]): boolean {
  let waits = false
  for (const { verdict, policy } of bids) {
    if (isRefusal(verdict.status) && !policy.dryRun) return false
    if (verdict.status === 'waits') waits = true
  }
  return waits
}

export function refusalBy (violated: readonly Bid[]): Refusal {
  const bid = violated.reduce((worst, other) => severity(other) > severity(worst) ? other : worst)
  return { bid, reason: bid.reason!, retryAfterMs: retryAfterOf(bid), violated }
}

export function refusalOnClose (bid: Bid): Refusal {
  bid.reason = 'closed'
  bid.verdict = { ...bid.verdict, retryAfterMs: Infinity }
  return refusalBy([bid])
}

/** A cost that never fits outlasts any wait. A wait that is known tells more than one that is not. */
function severity ({ verdict: { status, retryAfterMs } }: Bid): number {
  if (status === 'never') return Infinity
  if (retryAfterMs !== Infinity) return retryAfterMs
  return status === 'unavailable' ? -2 : -1
}
