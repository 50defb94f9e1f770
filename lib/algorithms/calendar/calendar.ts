import type { CalendarPeriod } from '../../../types/policy.ts'
import { DAY, HOUR, wallClockOf } from './wall-clock.ts'

const FIRST_MONDAY = 4 * DAY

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

export interface Calendar {
  periodAt (time: number): Span
}

/** Keeps a handful of periods, since the Redis store also asks for those on either side of the present one. */
export function remembering (findPeriod: (time: number) => Span): Calendar {
  let known: Span[] = []
  return {
    periodAt (time) {
      for (const span of known) if (span[0] <= time && time < span[1]) return span
      known = [findPeriod(time), ...known.slice(0, 3)]
      return known[0]
    }
  }
}

/** Bounded by the number of zones, as their clocks are. */
const calendars = new Map<string, Calendar>()

/** Periods that begin where the zone's clocks begin them. */
export function plainCalendar (period: CalendarPeriod, timeZone: string): Calendar {
  const name = `${period} ${timeZone.toLowerCase()}`
  if (!calendars.has(name)) {
    const { wallTime } = wallClockOf(timeZone)
    const numberAt = (instant: number): number => periodNumber(period, instant, wallTime(instant))
    const reach = 3 * PERIOD_MS[period]
    calendars.set(name, remembering(time => {
      const number = numberAt(time)
      return [
        firstWhere(time - reach, time, instant => numberAt(instant) === number),
        firstWhere(time, time + reach, instant => numberAt(instant) !== number)
      ]
    }))
  }
  return calendars.get(name)!
}

/** The same for all instants of one period, and different for all others. */
function periodNumber (period: CalendarPeriod, instant: number, wallTime: number): number {
  const shown = new Date(wallTime)
  switch (period) {
    // Counted in real minutes, so that the hour which daylight saving repeats is two periods.
    case 'hour': return Math.floor(instant / 60_000) - shown.getUTCMinutes()
    case 'day': return Math.floor(wallTime / DAY)
    case 'week': return Math.floor((wallTime - FIRST_MONDAY) / PERIOD_MS.week)
    case 'month': return shown.getUTCFullYear() * 12 + shown.getUTCMonth()
    case 'year': return shown.getUTCFullYear()
  }
}

/** Searching the clock, instead of adding to it, is right even where a zone skips its midnight. */
function firstWhere (before: number, after: number, holds: (time: number) => boolean): number {
  while (after - before > 1) {
    const middle = Math.floor((before + after) / 2)
    if (holds(middle)) after = middle
    else before = middle
  }
  return after
}
