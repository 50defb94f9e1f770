/** How a backend served some calls. */
export interface Estimate {
  readonly calls: number
  /** The time in which they started. */
  readonly seconds: number
  /** The part of them that failed. */
  readonly failed: number
  /** The typical time of one that succeeded. */
  readonly ms: number
  /** The standard error of `ms`, as a part of it. */
  readonly error: number
}

/** Every comparison with it is false, and it has no weight in a pool. */
export const UNKNOWN: Estimate = { calls: 0, seconds: 0, failed: 0, ms: 0, error: Infinity }

/** A difference of this many standard errors is not taken for chance. */
const SIGNIFICANT = 2.5
/** A smaller difference does not matter, however certain it is. */
const NEGLIGIBLE = 0.05

type Comparison = (one: Estimate, other: Estimate) => boolean

const exceeds = (difference: number, error: number) => difference > Math.max(NEGLIGIBLE, SIGNIFICANT * error)

const countingError = (one: Estimate, other: Estimate) => Math.sqrt(1 / one.calls + 1 / other.calls)

export const isSlower = (one: Estimate, other: Estimate, factor = 1): boolean =>
  one.ms > factor * other.ms && exceeds(Math.log(one.ms / other.ms), Math.hypot(one.error, other.error))

export const failsMore: Comparison = (one, other) => {
  const { failed } = pooled(one, other)
  return exceeds(one.failed - other.failed, Math.sqrt(failed * (1 - failed)) * countingError(one, other))
}

export const isBusier: Comparison = (one, other) =>
  exceeds(Math.log(one.calls / one.seconds * other.seconds / other.calls), countingError(one, other))

export const isWorse: Comparison = (one, other) => isSlower(one, other) || failsMore(one, other)

export const agrees: Comparison = (one, other) => !isWorse(one, other) && !isWorse(other, one)

/** Both together, each weighted by its precision. `earlier` keeps the part `memory` of its weight. */
export function pooled (later: Estimate, earlier: Estimate, memory = 0.9): Estimate {
  const calls = later.calls + memory * earlier.calls
  const error = (later.error ** -2 + memory * earlier.error ** -2) ** -0.5
  return {
    calls,
    seconds: later.seconds + memory * earlier.seconds,
    failed: earlier.failed + (later.failed - earlier.failed) * later.calls / calls,
    ms: earlier.ms + (later.ms - earlier.ms) * (error / later.error) ** 2,
    error
  }
}
