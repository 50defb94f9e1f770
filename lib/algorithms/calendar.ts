import type { CalendarPeriod } from '../../types/policy.ts'

const HOUR = 3_600_000
const DAY = 24 * HOUR
const FIRST_MONDAY = 4 * DAY

/** The usual length of each period. Daylight saving and short months make the real ones differ. */
export const PERIOD_MS: Record<CalendarPeriod, number> = { hour: HOUR, day: DAY, week: 7 * DAY, month: 31 * DAY }

export interface Calendar {
  /** The first instant of the period that holds `time`, and of the one after it. */
  periodAt (time: number): readonly [start: number, end: number]
}

export function createCalendar (period: CalendarPeriod, timeZone: string): Calendar {
  const periodOf = periodNumbering(period, timeZone)
  const reach = 3 * PERIOD_MS[period]
  // A handful, since the Redis store also asks for the periods on either side of the present one.
  let known: Array<readonly [number, number]> = []

  return {
    periodAt (time) {
      for (const span of known) if (span[0] <= time && time < span[1]) return span
      const number = periodOf(time)
      const span = [
        firstWhere(time - reach, time, instant => periodOf(instant) === number),
        firstWhere(time, time + reach, instant => periodOf(instant) !== number)
      ] as const
      known = [span, ...known.slice(0, 3)]
      return span
    }
  }
}

/** Gives a function whose result is the same for all instants of one period, and differs for all others. */
function periodNumbering (period: CalendarPeriod, timeZone: string): (time: number) => number {
  const clock = new Intl.DateTimeFormat('en-US', {
    timeZone, hourCycle: 'h23', year: 'numeric', month: 'numeric', day: 'numeric', hour: 'numeric', minute: 'numeric'
  })
  return time => {
    const parts = Object.fromEntries(clock.formatToParts(time).map(({ type, value }) => [type, Number(value)]))
    const midnight = Date.UTC(parts.year, parts.month - 1, parts.day)
    switch (period) {
      // Counted in real minutes, so that the hour which daylight saving repeats is two periods.
      case 'hour': return Math.floor(time / 60_000) - parts.minute
      case 'day': return midnight
      case 'week': return Math.floor((midnight - FIRST_MONDAY) / PERIOD_MS.week)
      case 'month': return parts.year * 12 + parts.month
    }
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
