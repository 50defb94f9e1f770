// The `anchor` option: an instant from which periods are counted, such as the start of a subscription.
import { types } from 'node:util'
import type { Anchor } from '../../../types/policy.ts'
import { refined, toNumber } from '../../schema.ts'
import { wallClockOf, type WallClock } from './wall-clock.ts'

const ISO = /^\s*(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?)?\s*$/i
/** A number between 0 and this, in March 1973, is far more likely a time in seconds, as payment providers give it. */
const EARLIEST_NUMBER = 1e11
const LATEST_INSTANT = Date.UTC(9999, 11, 31)

export const anchor = refined(
  "a Date, milliseconds since 1970 (not seconds), or ISO text such as '2026-01-31T09:30:00Z'",
  isAnchor,
  { convert: toNumber }
)

function isAnchor (value: unknown): boolean {
  if (typeof value === 'number' && value !== 0 && value < EARLIEST_NUMBER) return false
  if (typeof value !== 'number' && typeof value !== 'string' && !types.isDate(value)) return false
  const instant = instantOf(value, wallClockOf('UTC'))
  return Number.isInteger(instant) && Math.abs(instant) <= LATEST_INSTANT
}

/** Text without an offset is a time on the zone's own clocks. `NaN` for text that is no such date. */
export function instantOf (anchor: Anchor, clock: WallClock): number {
  if (typeof anchor !== 'string') return Number(anchor)
  const [, date, time = '00:00', offset] = ISO.exec(anchor) ?? []
  const wallTime = Date.parse(`${date}T${time}Z`)
  // The parser would take 30 February for a day in March.
  if (Number.isNaN(wallTime) || !new Date(wallTime).toISOString().startsWith(date)) return NaN
  if (offset === undefined) return clock.instantOf(wallTime)
  return Date.parse(`${date}T${time}${offset.length === 3 ? `${offset}:00` : offset.toUpperCase()}`)
}
