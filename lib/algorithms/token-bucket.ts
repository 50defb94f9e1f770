import type { Algorithm, Rule, Usage } from './algorithm.ts'
import { drained, drainLua, scaled } from './drain.ts'

/** Milliseconds until no more than `level` tokens are missing. */
function timeToReach (level: number, { since, used }: Usage<number>, rule: Rule, now: number): number {
  if (used <= level) return 0
  // Below 0, the level stands for a queue, which gets no more than a full bucket from each step.
  const fromSince = rule.stepped
    ? Math.ceil((used - level) / (level < 0 ? Math.min(rule.refill, rule.max) : rule.refill)) * rule.windowMs
    : Math.ceil(scaled(used - level, rule.windowMs) / rule.refill)
  return Math.max(1, since + fromSince - now)
}

/** `used` tokens were missing at `since`. `detail` is when the bucket was last full. */
export const tokenBucket: Algorithm<number> = {
  name: 'token-bucket',

  advance (usage, { rule: { windowMs, refill, stepped } }, now) {
    const elapsed = Math.max(0, now - usage.since)
    const counted = stepped ? Math.floor(elapsed / windowMs) * windowMs : elapsed
    const used = stepped
      ? usage.used - counted / windowMs * refill
      : drained(usage.used, counted * refill, windowMs)
    return used > 0 ? { since: usage.since + counted, used, detail: usage.detail } : { since: now, used: 0, detail: now }
  },

  remaining: ({ used }, { max }) => max - Math.ceil(used),

  wait: (usage, { rule }, amount, now) => timeToReach(rule.max - amount, usage, rule, now),

  lifetime: (usage, rule, now) => timeToReach(0, usage, rule, now),

  spend: ({ since, used, detail }, { cost }) => ({ since, used: used + cost, detail }),

  // A bucket that has been full since the charge has already given it back.
  refund (usage, { cost, spentAt }) {
    return spentAt < (usage.detail ?? 0) ? usage : { ...usage, used: Math.max(0, usage.used - cost) }
  },

  // `usage.a` is when the bucket was last full.
  lua: `
${drainLua}

local function timeToReach (level, usage, rule)
  if usage.used <= level then return 0 end
  local fromSince = rule.stepped
    and ceil((usage.used - level) / (level < 0 and min(rule.refill, rule.max) or rule.refill)) * rule.windowMs
    or ceil(scaled(usage.used - level, rule.windowMs) / rule.refill)
  return max(1, usage.since + fromSince - now)
end

return {
  advance = function (usage, charge)
    local rule = charge.rule
    local windowMs, elapsed = rule.windowMs, max(0, now - usage.since)
    local counted = rule.stepped and floor(elapsed / windowMs) * windowMs or elapsed
    local used = rule.stepped
      and usage.used - counted / windowMs * rule.refill
      or drained(usage.used, counted * rule.refill, windowMs)
    if used > 0 then
      usage.since, usage.used = usage.since + counted, used
    else
      usage.since, usage.used, usage.a = now, 0, now
    end
  end,
  remaining = function (usage, rule) return rule.max - ceil(usage.used) end,
  wait = function (usage, charge, amount) return timeToReach(charge.rule.max - amount, usage, charge.rule) end,
  lifetime = function (usage, rule) return timeToReach(0, usage, rule) end,
  spend = function (usage, charge) usage.used = usage.used + charge.cost end,
  refund = function (usage, charge)
    if charge.spentAt >= usage.a then usage.used = max(0, usage.used - charge.cost) end
  end
}`
}
