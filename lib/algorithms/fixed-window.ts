import { fitting, latestOfSum, windowsAhead, type Algorithm, type Limits } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'

type Counting<Own> = Pick<
  Algorithm<never, Own>,
  'advance' | 'remaining' | 'wait' | 'lifetime' | 'spend' | 'refund' | 'latestCharges' | 'backdate'
>

/** A counter that starts again when its window ends. `since` is the window's first charge. */
export function countingWindow<Own> (end: (since: number, rule: Limits & Own, now: number) => number): Counting<Own> {
  return {
    advance (usage, { rule }, now) {
      if (usage.used > 0 && now < end(usage.since, rule, now)) return
      usage.since = now
      usage.used = 0
    },

    remaining: ({ used }, { max }) => max - used,

    wait ({ since, used }, { rule }, amount, now) {
      const left = rule.max - used
      if (amount <= left) return 0
      return end(since, rule, now) - now + windowsAhead(amount - Math.max(0, left), rule.max) * rule.windowMs
    },

    lifetime: ({ since, used }, { rule }, now) => used > 0 ? end(since, rule, now) - now : 0,

    spend (usage, _terms, amount) {
      usage.used += amount
    },

    refund (usage, _rule, amount, spentAt) {
      if (spentAt >= usage.since) usage.used = Math.max(0, usage.used - amount)
    },

    latestCharges: latestOfSum,

    // The window moves back to the charge, which would have opened it.
    backdate (usage, rule, [[ageMs, amount]], overdraft, now) {
      if (now >= end(now - ageMs, rule, now)) return
      usage.since = Math.min(usage.since, now - ageMs)
      usage.used += fitting(amount, rule.max - usage.used, overdraft)
    }
  }
}

/** `countingWindow` in Lua, for a chunk that has defined `windowEnd(since, terms)` and `infer`. */
export const countingWindowLua = `
return {
  advance = function (usage, terms)
    if usage.used <= 0 or now >= windowEnd(usage.since, terms) then usage.since, usage.used = now, 0 end
  end,
  remaining = function (usage, terms) return terms.max - usage.used end,
  wait = function (usage, terms, amount)
    local left = terms.max - usage.used
    if amount <= left then return 0 end
    return windowEnd(usage.since, terms) - now + windowsAhead(amount - max(0, left), terms.max) * terms.windowMs
  end,
  lifetime = function (usage, terms) return usage.used > 0 and windowEnd(usage.since, terms) - now or 0 end,
  spend = function (usage, _, amount) usage.used = usage.used + amount end,
  refund = function (usage, _, amount, spentAt)
    if spentAt >= usage.since then usage.used = max(0, usage.used - amount) end
  end,
  backdate = function (usage, terms)
    local ageMs, amount = unpack(terms.charges[1])
    if now >= windowEnd(now - ageMs, terms) then return end
    usage.since = min(usage.since, now - ageMs)
    usage.used = usage.used + fitting(amount, terms.max - usage.used, terms.overdraft)
  end,
  infer = infer
}`

/** The window opens at the key's first request. */
export const fixedWindow: Algorithm<never> = {
  name: 'fixed-window',
  fields: windowFields,
  paceFields: ['timeWindow'],
  limits: windowLimits,

  ...countingWindow((since, rule) => since + rule.windowMs),

  infer: ({ since }, _rule, expiresAt) => ({ windowMs: expiresAt - since }),

  resume (usage, { rule }, { used, lifetimeMs }, now) {
    usage.since = now + lifetimeMs - rule.windowMs
    usage.used = used
  },

  lua: `
local function windowEnd (since, terms) return since + terms.windowMs end
local function infer (usage, terms) terms.windowMs = usage.expiresAt - usage.since end
${countingWindowLua}`,

  luaShortcut: `
function (now, since, used, a, cost, limit, windowMs)
  if used <= 0 or now >= since + windowMs then since, used = now, 0 end
  return since, used + cost, a, limit - used - cost, since + windowMs - now
end`
}
