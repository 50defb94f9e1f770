import type { Anchor, CalendarPeriod } from '../../types/policy.ts'
import { dynamic, either, nothing, oneOf } from '../schema.ts'
import type { Rate, Values } from './algorithm.ts'
import { anchor } from './calendar/anchor.ts'
import { anchoredCalendar, PERIOD_MS, plainCalendar, type PeriodAt } from './calendar/calendar.ts'
import { timeZone } from './calendar/wall-clock.ts'
import { countedFields } from './fields.ts'
import { countingWindow, type WindowDetail } from './fixed-window.ts'

interface CalendarValues extends Values {
  readonly period: CalendarPeriod
  readonly timeZone?: unknown
  readonly anchor?: Anchor | null
}

/** A fixed window that ends with the hour, day, week, month or year. */
export const calendarWindow: Rate<WindowDetail, { readonly periodAt: PeriodAt }> = {
  name: 'calendar-window',

  fields: {
    ...countedFields,
    period: oneOf(...Object.keys(PERIOD_MS)),
    // A customer may have no zone or subscription yet.
    timeZone: dynamic(timeZone, either(timeZone, nothing)),
    anchor: dynamic(anchor, either(anchor, nothing))
  },
  paceFields: ['timeZone', 'anchor'],

  limits ({ max, period, timeZone, anchor = null }: CalendarValues) {
    // A call without a request has no zone from the function, and goes by the key's expiry.
    const zone = typeof timeZone === 'string' ? timeZone : 'UTC'
    const periodAt = anchor === null ? plainCalendar(period, zone) : anchoredCalendar(period, zone, anchor)
    return { max, windowMs: PERIOD_MS[period], periodAt }
  },

  // A clock that is set back does not end the period that the key is in.
  ...countingWindow<{ readonly periodAt: PeriodAt }>((since, { periodAt }, now) => {
    const period = periodAt(Math.max(now, since))
    return since < period[0] ? period[0] : period[1]
  }),

  infer: (_usage, expiresAt) => ({ periodAt: () => [0, expiresAt] })
}
