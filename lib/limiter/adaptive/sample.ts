/** A mean time for which slots are held, and the number of calls that it rests on. */
export interface Estimate {
  readonly ms: number
  readonly successes: number
}

/** How sure a difference is, in standard errors. */
export const [LIKELY, SIGNIFICANT, CERTAIN] = [1, 2, 3]
/** A sample with this relative error needs no more calls, and a smaller difference does not matter. */
export const PRECISE = 0.04

/** The clock cannot tell shorter times apart. */
const SHORTEST_MS = 1
/** Until calls show otherwise, their times are taken to vary widely. */
const FIRST_PRIOR = { variance: 3, calls: 10 }
const MAX_PRIOR_CALLS = 100
const MIN_VARIANCE = 0.01

/**
 * The calls that finished under one limit. `ms` is the time that all of them held their slots, for each one that
 * succeeded. So a quick failure changes nothing, and a slow one counts as slowness.
 */
export class Sample implements Estimate {
  successes = 0
  failures = 0
  peakSlots = 0
  wasLimited = false
  #totalMs = 0
  #successMs = 0
  #squares = 0
  #slots = 0
  /** A few calls can be alike by chance, so what earlier samples say of the variance is carried along. */
  readonly #prior: typeof FIRST_PRIOR

  constructor (earlier?: Sample) {
    this.#prior = earlier === undefined
      ? FIRST_PRIOR
      : { variance: earlier.#variance, calls: Math.min(MAX_PRIOR_CALLS, earlier.#prior.calls + earlier.successes) }
  }

  add (heldMs: number, failed: boolean, slotsInUse: number, weight: number): void {
    this.#totalMs += weight * heldMs
    this.#squares += weight * heldMs * heldMs
    this.#slots += weight * slotsInUse
    this.peakSlots = Math.max(this.peakSlots, slotsInUse)
    if (failed) {
      this.failures += weight
    } else {
      this.successes += weight
      this.#successMs += weight * heldMs
    }
  }

  get ms (): number {
    return Math.max(SHORTEST_MS, this.#totalMs / this.successes)
  }

  /** The mean of the slots that were in use when a call finished. */
  get slots (): number {
    return this.#slots / (this.successes + this.failures)
  }

  /** The time until the slots hold other calls. Slow calls weigh more than in `ms`, as they fill more slots. */
  get turnoverMs (): number {
    return this.#squares / (this.#totalMs || 1)
  }

  /** The standard error of an estimate of such calls, as a part of its `ms`. */
  errorOf ({ successes }: Estimate): number {
    return Math.sqrt(this.#variance / successes)
  }

  /** By how many standard errors `ms` is above `factor` times the other's. Negative if it is below. */
  errorsAbove (other: Estimate, factor = 1): number {
    return Math.log(this.ms / (other.ms * factor)) / Math.hypot(this.errorOf(this), this.errorOf(other))
  }

  /** Of one call's time, relative to the mean. */
  get #variance (): number {
    const { ms, successes } = this
    const residuals = successes === 0 ? 0 : (this.#squares - 2 * ms * this.#successMs) / (ms * ms) + successes
    const { variance, calls } = this.#prior
    return Math.max(MIN_VARIANCE, (residuals + variance * calls) / (successes + calls))
  }
}

/** The mean of both, in which `earlier` counts for at most `memory` times the calls of `later`. */
export function pooled (later: Estimate, earlier: Estimate, memory = Infinity): Estimate {
  const weight = Math.min(earlier.successes, memory * later.successes)
  const successes = later.successes + weight
  return { ms: (later.ms * later.successes + earlier.ms * weight) / successes, successes }
}
