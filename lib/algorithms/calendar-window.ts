import type { Algorithm } from './algorithm.ts'
import { countingWindow, countingWindowLua } from './fixed-window.ts'

/** A fixed window that ends with the hour, day, week or month. */
export const calendarWindow: Algorithm<never> = {
  name: 'calendar-window',

  ...countingWindow((since, rule, now) => {
    const period = rule.calendar!.periodAt(now)
    return since < period[0] ? period[0] : period[1]
  }),

  // Lua knows no time zones, so the rule brings the boundaries near the present and Redis's clock picks.
  lua: `
local function windowEnd (since, rule)
  local boundaries = rule.boundaries
  for i = 2, #boundaries do
    if now < boundaries[i] then return since < boundaries[i - 1] and boundaries[i - 1] or boundaries[i] end
  end
end
${countingWindowLua}`
}
