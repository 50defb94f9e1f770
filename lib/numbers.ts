/** How far a few float operations can stray, relative to their result. */
const NOISE = 1e-14

/** `0.07 * 100` is 7.000000000000001, and means 7. Any other value comes back as it is. */
export function withoutNoise<Value> (value: Value): Value {
  if (typeof value !== 'number') return value
  // Adding 0 turns -0 into 0.
  const whole = Math.round(value) + 0
  return Math.abs(value - whole) <= Math.min(0.001, Math.max(1e-9, whole * NOISE)) ? whole as Value : value
}

/** `least` wins if the bounds cross. */
export const clamp = (value: number, least: number, most: number): number => Math.max(least, Math.min(value, most))

/** Rounds up, so that a share of something is never nothing. */
export function shareOf (amount: number, factor: number): number {
  const exact = amount * factor
  return Math.min(Number.MAX_SAFE_INTEGER, Math.ceil(exact < 1 ? exact : withoutNoise(exact)))
}

/** For a sort. It goes by code units, so that every process has the same order whatever its locale. */
export const compareText = (one = '', other = ''): number => one < other ? -1 : Number(one > other)
