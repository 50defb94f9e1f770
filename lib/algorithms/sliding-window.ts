import type { Algorithm } from './algorithm.ts'
import type { Journal } from './journal.ts'
import { stampedLog, stampedLogLua } from './sliding-log.ts'

/** .NET's sliding window: a log in which each charge counts from the start of its segment. */
export const slidingWindow: Algorithm<Journal> = {
  name: 'sliding-window',

  ...stampedLog((since, { windowMs, segments }, now) => {
    const segment = Math.floor((now - since) * segments / windowMs)
    return since + Math.ceil(segment * windowMs / segments)
  }),

  lua: `
local function stamp (since, rule)
  local segment = floor((now - since) * rule.segments / rule.windowMs)
  return since + ceil(segment * rule.windowMs / rule.segments)
end
${stampedLogLua}`
}
