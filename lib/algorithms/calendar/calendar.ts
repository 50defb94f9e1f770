// Where hours, days, weeks, months and years begin in a time zone.
import type { Anchor, CalendarPeriod } from '../../../types/policy.ts'
import { getOrInsert } from '../../maps.ts'
import { instantOf } from './anchor.ts'
import { DAY, HOUR, wallClockOf } from './wall-clock.ts'

/** A Monday, so a day, a week, a month and a year all begin at its midnight. */
const PLAIN_ANCHOR = '2001-01-01'
const MEAN_MONTH_MS = 365.2425 * DAY / 12

/** The usual length of each period. Daylight saving, short months and common years make the real ones differ. */
export const PERIOD_MS: Record<CalendarPeriod, number> = {
  hour: HOUR,
  day: DAY,
  week: 7 * DAY,
  month: 31 * DAY,
  year: 366 * DAY
}

/** The first instant of a period, and of the one after it. */
export type Span = readonly [start: number, end: number]

export type PeriodAt = (time: number) => Span

/** Keeps a handful of periods, since the Redis store also asks for those on either side of the present one. */
function remembering (findPeriod: PeriodAt): PeriodAt {
  let known: Span[] = []
  return time => {
    for (const span of known) if (span[0] <= time && time < span[1]) return span
    known = [findPeriod(time), ...known.slice(0, 3)]
    return known[0]
  }
}

/** Bounded by the number of zones, as their clocks are. */
const calendars = new Map<string, PeriodAt>()

/** Periods that begin where the zone's clocks begin them. */
export function plainCalendar (period: CalendarPeriod, timeZone: string): PeriodAt {
  return getOrInsert(calendars, `${period} ${timeZone.toLowerCase()}`, () =>
    period === 'hour' ? hoursIn(timeZone) : anchoredCalendar(period, timeZone, PLAIN_ANCHOR))
}

/** Counted in real time, so that the hour which daylight saving repeats is two periods. */
function hoursIn (timeZone: string): PeriodAt {
  function endOfHour (time: number): number {
    const offset = wallClockOf(timeZone).offsetAt(time)
    return Math.floor((time + offset) / HOUR + 1) * HOUR - offset
  }
  return remembering(time => {
    const end = endOfHour(time)
    // Where the clocks change by 30 minutes, the hour after the change is that much shorter.
    return [Math.max(end - HOUR, endOfHour(time - HOUR)), end]
  })
}

/** Periods that begin on the day and at the time of an anchor. */
export function anchoredCalendar (period: CalendarPeriod, timeZone: string, anchor: Anchor): PeriodAt {
  const clock = wallClockOf(timeZone)
  const origin = instantOf(anchor, clock)
  const originShown = origin + clock.offsetAt(origin)
  const months = period === 'year' ? 12 : period === 'month' ? 1 : 0

  /** Each is counted from the anchor, so that a short month does not move the ones after it. */
  function startOf (number: number): number {
    if (period === 'hour') return origin + number * HOUR
    if (months > 0) return clock.instantOf(addMonths(originShown, number * months))
    return clock.instantOf(originShown + number * PERIOD_MS[period])
  }

  return remembering(time => {
    // A guess, which the loops correct for months and days of other lengths.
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
