/** A mean time for which slots are held, in milliseconds. */
export interface Estimate {
  readonly ms: number
  /** The standard error, as a part of `ms`. */
  readonly error: number
}

/** The clock cannot tell shorter times apart. */
const SHORTEST_MS = 1

/**
 * The calls that finished under one limit. Its `ms` is the time that all of them held their slots, for each that
 * succeeded. So a quick failure changes nothing, and a slow one counts as slowness.
 */
export class Sample implements Estimate {
  calls = 0
  successes = 0
  #totalMs = 0
  #successMs = 0
  #squares = 0
  #slots = 0

  add (heldMs: number, failed: boolean, slotsInUse: number): void {
    this.calls++
    this.#totalMs += heldMs
    this.#squares += heldMs * heldMs
    this.#slots += slotsInUse
    if (failed) return
    this.successes++
    this.#successMs += heldMs
  }

  get ms (): number {
    return this.successes === 0 ? Infinity : Math.max(SHORTEST_MS, this.#totalMs / this.successes)
  }

  /** A few calls may be alike by chance, hence the second term. */
  get error (): number {
    const { ms, successes } = this
    if (successes === 0) return 0
    const residuals = Math.max(0, this.#squares - 2 * ms * this.#successMs + ms * ms * successes)
    return Math.sqrt(residuals / (ms * ms) + 1) / successes
  }

  /** The mean of the slots that were in use when a call finished. */
  get slots (): number {
    return this.#slots / this.calls
  }

  /** How long the call in a slot takes, on average over the slots. Slow calls weigh more than in `ms`. */
  get turnoverMs (): number {
    return this.#squares / (this.#totalMs || 1)
  }
}

/** By how many standard errors `one` is longer than `factor` times `other`. Below 0 if it is shorter. */
export const errorsAbove = (one: Estimate, other: Estimate, factor = 1): number =>
  Math.log(one.ms / (other.ms * factor)) / Math.hypot(one.error, other.error)

/** Weighs each by its precision. */
export function combined (one: Estimate, other: Estimate): Estimate {
  const share = other.error ** 2 / (one.error ** 2 + other.error ** 2)
  return { ms: share * one.ms + (1 - share) * other.ms, error: one.error * Math.sqrt(share) }
}
