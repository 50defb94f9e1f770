import type { PolicyDecision } from '../policy.ts'

/** Turns are booked this many trips ahead: one to get there, and two to spare. */
const TRIPS_AHEAD = 3
const MAX_LEAD_MS = 250
const MAX_TRIP_SIZE = 1024

/** How long a trip to the store takes of late, so that a queue can ask early enough to start its waiters on time. */
export class TripTime {
  /** False for a store that answers at once. */
  isRemote = false
  #fastest = 0
  #slowest = 0

  /** How far ahead to book turns, where the algorithm allows that. */
  get leadMs (): number {
    return this.isRemote ? Math.min(MAX_LEAD_MS, Math.floor(TRIPS_AHEAD * this.#slowest)) : 0
  }

  /** `undefined` for a trip that was answered at once, as in memory or during an outage. */
  record (tripMs: number | undefined): void {
    this.isRemote = tripMs !== undefined
    if (tripMs === undefined) return
    this.#fastest = Math.min(tripMs, this.#slowest === 0 ? Infinity : this.#fastest + 0.5)
    this.#slowest = Math.max(tripMs, 0.9 * this.#slowest)
  }

  /** When to retry after this decision. Quota that cannot be booked must not be reached early: that costs a trip. */
  delayFor ({ waitMs, claim: { rule } }: PolicyDecision): number {
    const headStartMs = rule.algorithm.startIn ? this.leadMs : Math.min(MAX_LEAD_MS, Math.floor(this.#fastest) - 1)
    return Math.max(1, waitMs - Math.max(0, headStartMs))
  }
}

/** Enough waiters for the quota in sight. Else it doubles while all are served, and halves while few are. */
export function nextTripSize (size: number, served: number, last: PolicyDecision | undefined, time: TripTime): number {
  if (!time.isRemote) return 1
  const inSight = last === undefined ? 0 : Math.floor(quotaInSight(last, time.leadMs) / Math.max(1, last.claim.cost))
  return Math.min(MAX_TRIP_SIZE, Math.max(2 * served + 1, inSight + 1, size >> 1))
}

/** What is left now, and the turns that one trip can book ahead. A leaky bucket's `remaining` is room to wait. */
function quotaInSight ({ status, remaining, claim: { policy, rule } }: PolicyDecision, leadMs: number): number {
  const { algorithm, values, max, windowMs } = rule
  const left = status === 'fits' && !policy.queue!.isInStore ? remaining : 0
  return algorithm.startIn === undefined ? left : left + leadMs * (values.refill ?? max) / windowMs
}
