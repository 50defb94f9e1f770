import { windowsAhead, type Algorithm, type Rule } from './algorithm.ts'

/** When the window that opened at `since` ends. */
type WindowEnd = (since: number, rule: Rule, now: number) => number

/** A counter that starts again when its window ends. `since` is the window's first charge. */
export function countingWindow (end: WindowEnd): Omit<Algorithm<never>, 'name' | 'lua'> {
  return {
    advance (usage, { rule }, now) {
      return usage.used > 0 && now < end(usage.since, rule, now) ? usage : { since: now, used: 0, detail: undefined }
    },

    remaining: ({ used }, { max }) => max - used,

    wait ({ since, used }, { rule }, amount, now) {
      const left = rule.max - used
      if (amount <= left) return 0
      return end(since, rule, now) - now + windowsAhead(amount - Math.max(0, left), rule.max) * rule.windowMs
    },

    lifetime: ({ since, used }, rule, now) => used > 0 ? end(since, rule, now) - now : 0,

    spend: ({ since, used }, { cost }) => ({ since, used: used + cost, detail: undefined }),

    refund (usage, { cost, spentAt }) {
      return spentAt < usage.since ? usage : { ...usage, used: Math.max(0, usage.used - cost) }
    }
  }
}

/** `countingWindow` in Lua, for a chunk that has defined `windowEnd(since, rule)`. */
export const countingWindowLua = `
return {
  advance = function (usage, charge)
    if usage.used <= 0 or now >= windowEnd(usage.since, charge.rule) then usage.since, usage.used = now, 0 end
  end,
  remaining = function (usage, rule) return rule.max - usage.used end,
  wait = function (usage, charge, amount)
    local rule = charge.rule
    local left = rule.max - usage.used
    if amount <= left then return 0 end
    return windowEnd(usage.since, rule) - now + windowsAhead(amount - max(0, left), rule.max) * rule.windowMs
  end,
  lifetime = function (usage, rule) return usage.used > 0 and windowEnd(usage.since, rule) - now or 0 end,
  spend = function (usage, charge) usage.used = usage.used + charge.cost end,
  refund = function (usage, charge)
    if charge.spentAt >= usage.since then usage.used = max(0, usage.used - charge.cost) end
  end
}`

/** The window opens at the key's first request. */
export const fixedWindow: Algorithm<never> = {
  name: 'fixed-window',
  ...countingWindow((since, rule) => since + rule.windowMs),
  lua: `
local function windowEnd (since, rule) return since + rule.windowMs end
${countingWindowLua}`
}
