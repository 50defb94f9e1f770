// Periods that begin on the day and at the time of an anchor, as those of a subscription do.
import { types } from 'node:util'
import type { Anchor, CalendarPeriod } from '../../../types/policy.ts'
import { refined, toNumber } from '../../schema.ts'
import { PERIOD_MS, remembering, type Calendar } from './calendar.ts'
import { DAY, HOUR, wallClockOf, type WallClock } from './wall-clock.ts'

const ISO = /^\s*(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?)?\s*$/i
/** A number between 0 and this, in March 1973, is far more likely a time in seconds, as payment providers give it. */
const EARLIEST_NUMBER = 1e11
const LATEST_INSTANT = Date.UTC(9999, 11, 31)
const MEAN_MONTH_MS = 365.2425 * DAY / 12

export const anchor = refined("a Date, milliseconds since 1970, or ISO text such as '2026-01-31T09:30:00Z'", isAnchor, {
  convert: toNumber,
  hint: value => typeof toNumber(value) === 'number' ? 'If it counts seconds, multiply it by 1000.' : undefined
})

function isAnchor (value: unknown): boolean {
  if (typeof value === 'number' && value !== 0 && value < EARLIEST_NUMBER) return false
  if (typeof value !== 'number' && typeof value !== 'string' && !types.isDate(value)) return false
  const instant = instantOf(value, wallClockOf('UTC'))
  return Number.isInteger(instant) && Math.abs(instant) <= LATEST_INSTANT
}

/** Text without an offset is a time on the zone's own clocks. `NaN` for text that is no such date. */
function instantOf (anchor: Anchor, clock: WallClock): number {
  if (typeof anchor !== 'string') return Number(anchor)
  const [, date, time = '00:00', offset] = ISO.exec(anchor) ?? []
  const wallTime = Date.parse(`${date}T${time}Z`)
  // The parser would take 30 February for a day in March.
  if (Number.isNaN(wallTime) || !new Date(wallTime).toISOString().startsWith(date)) return NaN
  if (offset === undefined) return clock.instantOf(wallTime)
  return Date.parse(`${date}T${time}${offset.length === 3 ? `${offset}:00` : offset.toUpperCase()}`)
}

export function anchoredCalendar (period: CalendarPeriod, timeZone: string, anchor: Anchor): Calendar {
  const clock = wallClockOf(timeZone)
  const origin = instantOf(anchor, clock)
  const originShown = clock.wallTime(origin)
  const months = period === 'year' ? 12 : period === 'month' ? 1 : 0

  /** Each is counted from the anchor, so that a short month does not move the ones after it. */
  function startOf (number: number): number {
    if (period === 'hour') return origin + number * HOUR
    if (months > 0) return clock.instantOf(addMonths(originShown, number * months))
    return clock.instantOf(originShown + number * PERIOD_MS[period])
  }

  return remembering(time => {
    let number = Math.floor((time - origin) / (months * MEAN_MONTH_MS || PERIOD_MS[period]))
    let start = startOf(number)
    while (start > time) start = startOf(--number)
    let end = startOf(++number)
    while (end <= time) [start, end] = [end, startOf(++number)]
    return [start, end]
  })
}

/** A day that the month lacks becomes its last. */
function addMonths (wallTime: number, months: number): number {
  const date = new Date(wallTime)
  const day = date.getUTCDate()
  date.setUTCMonth(date.getUTCMonth() + months + 1, 0)
  return date.setUTCDate(Math.min(day, date.getUTCDate()))
}
