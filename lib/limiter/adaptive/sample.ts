import type { Estimate } from './estimate.ts'

export interface Call {
  readonly cost: number
  readonly startedAt: number
  /** The one that was being taken when the call started. */
  readonly sample: Sample
  /** It started before that sample closed. */
  readonly isSampled: boolean
}

const MIN_CALLS = 30
/** A limit that holds requests back does not wait longer than this for `MIN_CALLS`. */
const LONGEST_MS = 3000
/** The slowest tenth of the calls is left out, so that a few reports or streams neither skew a sample nor delay it. */
const KEPT = 0.9

/**
 * Calls that started one after another under one limit, and the load that they met. They are chosen as they start,
 * since too many of those that finish first are quick ones. A complete sample no longer changes.
 */
export class Sample implements Estimate {
  calls = 0
  seconds = 0
  failed = 0
  ms = 0
  error = 0
  readonly limit
  /** A request was refused, or had to wait. */
  wasLimited = false
  /** The mean of the slots in use as a call started. */
  slots = 0
  fewestSlots = Infinity
  lastSlots = 0
  /** Held by earlier calls that outlasted the sample, such as streams. */
  lingeringSlots: number
  /** Held, on average, by calls that failed. */
  failingSlots = 0
  readonly #leastMs
  readonly #successMs: number[] = []
  #failures = 0
  #failureMs = 0
  #laterCalls = 0
  #firstAt?: number
  #isClosed = false

  /** `slots` are in use already. It takes in calls for at least `leastMs`. */
  constructor (limit: number, slots: number, leastMs: number) {
    this.limit = limit
    this.lingeringSlots = slots
    this.#leastMs = leastMs
  }

  /** `slots` includes the call's own. */
  started (cost: number, slots: number, now: number): Call {
    const isSampled = !this.#isClosed
    if (isSampled) {
      const elapsedMs = Math.abs(now - (this.#firstAt ??= now))
      this.seconds = elapsedMs / 1000
      this.slots += (slots - this.slots) / ++this.calls
      this.#isClosed = this.calls >= MIN_CALLS ? elapsedMs >= this.#leastMs : this.wasLimited && elapsedMs >= LONGEST_MS
    }
    return { cost, startedAt: now, sample: this, isSampled }
  }

  /** Says whether the sample is now complete. `slots` includes the call's own. */
  finished (call: Call, failed: boolean, slots: number, now: number): boolean {
    // The clock cannot tell shorter times apart, and may have been set back.
    const heldMs = Math.max(1, now - call.startedAt)
    this.lastSlots = slots
    this.fewestSlots = Math.min(this.fewestSlots, slots)
    if (call.sample !== this) {
      this.lingeringSlots -= call.cost
    } else if (!call.isSampled) {
      this.#laterCalls++
    } else if (failed) {
      this.#failures++
      this.#failureMs += heldMs
    } else {
      this.#successMs.push(heldMs)
    }

    const kept = Math.ceil(KEPT * (this.calls - this.#failures))
    // Calls that so many later ones have overtaken may never end.
    const isOverdue = this.#laterCalls > 10 * (this.calls + slots)
    if (!this.#isClosed || (this.#successMs.length < kept && !isOverdue)) return false

    this.failed = this.#failures / this.calls
    this.failingSlots = this.#failureMs / (1000 * this.seconds + 1)
    // Calls that start all at once are no endless rate.
    this.seconds = Math.max(1, this.seconds)
    this.#measure(Float64Array.from(this.#successMs.splice(0)).sort().subarray(0, kept))
    return true
  }

  /** A mean in which very quick calls count for little: cache hits say nothing of the backend's queue. */
  #measure (times: Float64Array): void {
    const halfMean = times.reduce((total, time) => total + time, 0) / times.length / 2
    const weightOf = (time: number) => Math.min(1, time / halfMean)
    const sum = (valueOf: (time: number) => number) =>
      times.reduce((total, time) => total + weightOf(time) * valueOf(time), 0)
    const weight = sum(() => 1)
    this.ms = sum(time => time) / weight || 1
    const squares = sum(time => weightOf(time) * (time / this.ms - 1) ** 2)
    // Without the slowest, calls look more alike than they are. A few may be alike by chance, so an odd one is added.
    this.error = 1.4 * Math.sqrt(squares + 1) / (weight + 1)
  }
}
