/**
 * A level that drains smoothly, times the window's length. In these units it loses a whole number each
 * millisecond, so rounding here undoes the error of the stored fraction, and none builds up.
 */
export const scaled = (level: number, windowMs: number): number => Math.floor(level * windowMs + 0.5)

/** The level after it has lost `amount` of those units. Only its fraction is scaled, which keeps a huge level exact. */
export function drained (level: number, amount: number, windowMs: number): number {
  const whole = Math.floor(level)
  return whole + (scaled(level - whole, windowMs) - amount) / windowMs
}
