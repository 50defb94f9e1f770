// What a scheduler hears, and what it asks to be done.
import type { RefusalReason } from '../../../types/policy.ts'
import type { PolicyClaim, PolicyDecision } from '../policy.ts'
import type { Waiter } from './waiter.ts'

/** The store's answer to one waiter's retry. It has no decisions if the caller left before the retry was sent. */
export interface Reply {
  readonly waiter: Waiter
  readonly decisions: readonly PolicyDecision[]
}

export interface Arrival {
  readonly waiter: Waiter
  /** What told it to wait. */
  readonly decision: PolicyDecision
  /** The lower, the earlier it counts as having come. */
  readonly number: number
  /** The limiter has no room for one more waiter. */
  readonly isAtMaxWaiting: boolean
}

export type Event =
  | { type: 'arrived' } & Arrival
  /** Its caller has gone. */
  | { type: 'left', waiter: Waiter }
  /** One that moved on to another queue has had its answer, or has gone. */
  | { type: 'finished', waiter: Waiter }
  /** Its deadline's timer fired. */
  | { type: 'expired', waiter: Waiter }
  /** The trip is back, with a reply for each of its waiters, in order. */
  | { type: 'answered', replies: readonly Reply[] }
  /** Quota may have come back: the retry timer fired, or the store or an override said so. */
  | { type: 'woken' }
  /** The first booked turn begins. */
  | { type: 'turnDue' }
  /** A request that did not wait here was admitted, or any lease was given back. Fair shares count both. */
  | { type: 'started' | 'released', claim: PolicyClaim }
  | { type: 'closed' }

export type Effect =
  /** Begin, or stop, listening for the store's word that quota came back. */
  | { type: 'watch' | 'unwatch' }
  /** Sets the one timer for that event. `Infinity` cancels it. */
  | { type: 'timer', event: 'woken' | 'turnDue', delayMs: number }
  | { type: 'deadline', waiter: Waiter, delayMs: number }
  /** Ask the store again for these waiters, in one trip. */
  | { type: 'retry', waiters: readonly Waiter[] }
  | { type: 'enqueued' | 'evicted', waiter: Waiter, claim: PolicyClaim }
  | { type: 'dequeued', waiter: Waiter, claim: PolicyClaim, waitedMs: number }
  /** Undo an admission that came out of order. Its waiter stays. */
  | { type: 'rollBack', decisions: readonly PolicyDecision[] }
  /** Tell the caller at once that the limiter has closed. What it holds is returned by a `discard`. */
  | { type: 'close', waiter: Waiter, decision: PolicyDecision }

  // Each waiter that arrives ends in exactly one of these four, and never while its retry is in flight.
  | { type: 'answer', waiter: Waiter, decisions: readonly PolicyDecision[], bookedMs: number }
  /** It must wait for another policy. */
  | { type: 'move', waiter: Waiter, decisions: readonly PolicyDecision[] }
  | { type: 'refuse', waiter: Waiter, reason: RefusalReason }
  /** Nobody wants its answer, so all that it holds is given back. */
  | { type: 'discard', waiter: Waiter, decisions: readonly PolicyDecision[] }
