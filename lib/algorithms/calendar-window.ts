import type { Anchor, CalendarPeriod } from '../../types/policy.ts'
import { dynamic, either, nothing, oneOf } from '../schema.ts'
import type { Algorithm, Values } from './algorithm.ts'
import { anchor, anchoredCalendar } from './calendar/anchored.ts'
import { PERIOD_MS, plainCalendar, type Calendar } from './calendar/calendar.ts'
import { timeZone } from './calendar/wall-clock.ts'
import { countedFields } from './fields.ts'
import { countingWindow, countingWindowLua } from './fixed-window.ts'

interface CalendarValues extends Values {
  readonly period: CalendarPeriod
  readonly timeZone?: unknown
  readonly anchor?: Anchor | null
}

/** A fixed window that ends with the hour, day, week, month or year. */
export const calendarWindow: Algorithm<never, { readonly calendar: Calendar }> = {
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
    const calendar = anchor === null ? plainCalendar(period, zone) : anchoredCalendar(period, zone, anchor)
    return { max, windowMs: PERIOD_MS[period], calendar }
  },

  // Lua knows no time zones, so it gets the boundaries near the present, and Redis's clock picks.
  limitsForLua ({ calendar }, now) {
    const [start, end] = calendar.periodAt(now)
    return { boundaries: [calendar.periodAt(start - 1)[0], start, end, calendar.periodAt(end)[1]] }
  },

  ...countingWindow<{ readonly calendar: Calendar }>((since, { calendar }, now) => {
    const period = calendar.periodAt(now)
    return since < period[0] ? period[0] : period[1]
  }),

  infer: (_usage, _rule, expiresAt) => ({ calendar: { periodAt: () => [0, expiresAt] } }),

  resume (usage, _terms, { used }, now) {
    usage.since = now
    usage.used = used
  },

  lua: `
local function windowEnd (since, terms)
  local boundaries = terms.boundaries
  for i = 2, #boundaries do
    if now < boundaries[i] then return since < boundaries[i - 1] and boundaries[i - 1] or boundaries[i] end
  end
end
local function infer (usage, terms) terms.boundaries = { 0, usage.expiresAt } end
${countingWindowLua}`,

  luaShortcut: `
function (now, since, used, a, cost, limit, windowMs, terms)
  local start, ending = terms.boundaries[2], terms.boundaries[3]
  if used <= 0 or since < start then since, used = now, 0 end
  return since, used + cost, a, now >= start and now < ending and limit - used - cost or -1, ending - now
end`
}
