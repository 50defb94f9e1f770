import { parse } from '@lukeed/ms'
import type { Duration } from '../types/policy.ts'

export const MAX_DURATION_MS = 100 * 365.25 * 86_400_000
const MAX_TEXT_LENGTH = 64
const ONE_UNIT = /\d\s*(ms|(m|milli)?sec(ond)?s?|min(ute)?s?|(hour|hr|day|week|wk|year|yr)s?|[smhdwy])\s*$/i
/** Other tools mean months by a capital M, and the parser minutes. */
const CAPITAL_M = /\d\s*M\s*$/

/**
 * `NaN` for text that is not a number with a unit. The parser alone would read `'60'` as milliseconds, and
 * `'1mh'` as a minute.
 */
export function toMilliseconds (duration: Duration): number {
  if (typeof duration === 'number') return duration
  if (duration.length > MAX_TEXT_LENGTH || !ONE_UNIT.test(duration) || CAPITAL_M.test(duration)) return NaN
  return Math.round(parse(duration.trim().replace(/\s+/g, ' ')) ?? NaN)
}

export function isDuration (value: unknown): value is Duration {
  if (typeof value !== 'number' && typeof value !== 'string') return false
  const milliseconds = toMilliseconds(value)
  return Number.isInteger(milliseconds) && milliseconds >= 1 && milliseconds <= MAX_DURATION_MS
}

/** Guesses what was meant by text that is no duration. */
export function durationHint (text: unknown): string | undefined {
  if (typeof text !== 'string') return undefined
  const amount = parseFloat(text)
  const forMonths = "write days, or use algorithm 'calendar-window' with period 'month'."
  if (/^\s*\d+\s*$/.test(text)) {
    return `Is it milliseconds, as ${amount} or '${amount} ms'? Or seconds? Add the unit, as in '${amount} seconds'.`
  }
  if (CAPITAL_M.test(text)) return `Is it minutes? Write '${amount} min'. For months, ${forMonths}`
  if (/month/i.test(text)) return `Months differ in length: ${forMonths}`
}
