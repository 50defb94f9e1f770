import { LATEST, type Algorithm, type Rule, type Usage } from './algorithm.ts'

function remaining ({ since, used, detail: previous = 0 }: Usage<number>, { max, windowMs }: Rule, now: number): number {
  return max - used - Math.ceil(previous * Math.min(windowMs, since + windowMs - now) / windowMs)
}

/** How far into a window the last one's `count` has faded to `room` or less. */
const fadeTime = (count: number, room: number, windowMs: number): number =>
  count <= room ? 0 : windowMs - Math.floor(room * windowMs / count)

/** What a queue gets in each window. The last window never fades quite to nothing, and so keeps one unit back. */
const steadyRate = (max: number): number => Math.max(0.5, max - 1)

/** This window's count (`used`) plus the last one's (`detail`), weighted by how much of it still overlaps. */
export const slidingCounter: Algorithm<number> = {
  name: 'sliding-counter',

  advance (usage, { rule: { windowMs } }, now) {
    const { since, used, detail: previous = 0 } = usage
    if (now < since + windowMs && used + previous > 0) return usage
    if (now < since + 2 * windowMs && used > 0) return { since: since + windowMs, used: 0, detail: used }
    return { since: now, used: 0, detail: undefined }
  },

  remaining,

  wait (usage, { rule }, amount, now) {
    if (amount <= remaining(usage, rule, now)) return 0
    const { since, used, detail: previous = 0 } = usage
    const windows = Math.ceil(Math.max(0, amount - rule.max) / steadyRate(rule.max))
    const room = Math.max(0, rule.max - amount)
    const fitsAt = used <= room
      ? since + fadeTime(previous, room - used, rule.windowMs)
      : since + rule.windowMs + fadeTime(used, room, rule.windowMs)
    return Math.max(0, fitsAt - now) + windows * rule.windowMs
  },

  lifetime ({ since, used, detail: previous = 0 }, { windowMs }, now) {
    if (used > 0) return since + 2 * windowMs - now
    return previous > 0 ? since + windowMs - now : 0
  },

  spend: ({ since, used, detail }, { cost }) => ({ since, used: used + cost, detail }),

  refund ({ since, used, detail: previous = 0 }, { rule, cost, spentAt }) {
    const fromThis = spentAt >= since ? Math.min(cost, used) : 0
    const reachesLast = spentAt === LATEST || (spentAt < since && spentAt >= since - rule.windowMs)
    return { since, used: used - fromThis, detail: reachesLast ? Math.max(0, previous - (cost - fromThis)) : previous }
  },

  // `usage.a` is the last window's count.
  lua: `
local function remaining (usage, rule)
  return rule.max - usage.used - ceil(usage.a * min(rule.windowMs, usage.since + rule.windowMs - now) / rule.windowMs)
end

local function fadeTime (count, room, windowMs)
  return count <= room and 0 or windowMs - floor(room * windowMs / count)
end

return {
  advance = function (usage, charge)
    local since, used, windowMs = usage.since, usage.used, charge.rule.windowMs
    if now < since + windowMs and used + usage.a > 0 then return end
    if now < since + 2 * windowMs and used > 0 then
      usage.since, usage.used, usage.a = since + windowMs, 0, used
    else
      usage.since, usage.used, usage.a = now, 0, 0
    end
  end,
  remaining = remaining,
  wait = function (usage, charge, amount)
    local rule = charge.rule
    if amount <= remaining(usage, rule) then return 0 end
    local windows = ceil(max(0, amount - rule.max) / max(0.5, rule.max - 1))
    local room = max(0, rule.max - amount)
    local fitsAt = usage.used <= room
      and usage.since + fadeTime(usage.a, room - usage.used, rule.windowMs)
      or usage.since + rule.windowMs + fadeTime(usage.used, room, rule.windowMs)
    return max(0, fitsAt - now) + windows * rule.windowMs
  end,
  lifetime = function (usage, rule)
    if usage.used > 0 then return usage.since + 2 * rule.windowMs - now end
    return usage.a > 0 and usage.since + rule.windowMs - now or 0
  end,
  spend = function (usage, charge) usage.used = usage.used + charge.cost end,
  refund = function (usage, charge)
    local since, spentAt = usage.since, charge.spentAt
    local fromThis = spentAt >= since and min(charge.cost, usage.used) or 0
    usage.used = usage.used - fromThis
    if spentAt == LATEST or (spentAt < since and spentAt >= since - charge.rule.windowMs) then
      usage.a = max(0, usage.a - (charge.cost - fromThis))
    end
  end
}`
}
