/** Turns are booked this many trips ahead: one to get there, and two to spare. */
const TRIPS_AHEAD = 3
const MAX_LEAD_MS = 250

/** How long a trip to the store takes of late, so that a queue can ask early enough to start its waiters on time. */
export class TripTime {
  #fastest = 0
  #slowest = 0

  /** How far ahead to book turns, where the algorithm allows that. 0 for a store that answers at once. */
  get leadMs (): number {
    return Math.min(MAX_LEAD_MS, Math.floor(TRIPS_AHEAD * this.#slowest))
  }

  /** How early to set out for quota that cannot be booked. To arrive too soon would cost a second trip. */
  get headStartMs (): number {
    return Math.min(MAX_LEAD_MS, Math.max(0, Math.floor(this.#fastest) - 1))
  }

  add (milliseconds: number): void {
    this.#fastest = Math.min(milliseconds, this.#slowest === 0 ? Infinity : this.#fastest + 0.5)
    this.#slowest = Math.max(milliseconds, 0.9 * this.#slowest)
  }
}
