import { dynamic, oneOf, wholeNumber } from '../schema.ts'
import { fitting, latestOfSum, type Algorithm, type Limits, type Usage, type Values } from './algorithm.ts'
import { drained, drainLua, scaled } from './drain.ts'
import { windowFields, windowLimits } from './fields.ts'

interface Refill {
  readonly refill: number
  readonly stepped: boolean
}

/** Milliseconds until no more than `level` tokens are missing. */
function timeToReach (level: number, { since, used }: Usage<number>, rule: Limits & Refill, now: number): number {
  if (used <= level) return 0
  // A level below 0 is that of several waiters in a row, and each step gives them a full bucket at most.
  const fromSince = rule.stepped
    ? Math.ceil((used - level) / (level < 0 ? Math.min(rule.refill, rule.max) : rule.refill)) * rule.windowMs
    : Math.ceil(scaled(used - level, rule.windowMs) / rule.refill)
  return Math.max(1, since + fromSince - now)
}

/** `used` tokens were missing at `since`. `detail` is when the bucket was last full. */
export const tokenBucket: Algorithm<number, Refill> = {
  name: 'token-bucket',
  fields: { ...windowFields, refill: dynamic(wholeNumber(1)), refillMode: oneOf('smooth', 'step') },
  paceFields: ['max', 'timeWindow', 'refill'],

  limits: (values: Values & { refillMode?: string }) => ({
    ...windowLimits(values),
    refill: Math.max(1, values.refill ?? values.max),
    stepped: values.refillMode === 'step'
  }),

  advance (usage, { rule: { windowMs, refill, stepped } }, now) {
    const elapsed = Math.max(0, now - usage.since)
    const counted = stepped ? Math.floor(elapsed / windowMs) * windowMs : elapsed
    const used = stepped ? usage.used - counted / windowMs * refill : drained(usage.used, counted * refill, windowMs)
    if (used > 0) {
      usage.since += counted
      usage.used = used
    } else {
      usage.since = usage.detail = now
      usage.used = 0
    }
  },

  remaining: ({ used }, { max }) => max - Math.ceil(used),

  wait: (usage, { rule }, amount, now) => timeToReach(rule.max - amount, usage, rule, now),

  startIn: (usage, { rule, cost }, now) => timeToReach(rule.max - cost, usage, rule, now),

  lifetime: (usage, { rule }, now) => timeToReach(0, usage, rule, now),

  spend (usage, _terms, amount) {
    usage.used += amount
  },

  // A bucket that has been full since the charge has already given it back.
  refund (usage, _rule, amount, spentAt) {
    if (spentAt >= (usage.detail ?? 0)) usage.used = Math.max(0, usage.used - amount)
  },

  latestCharges: latestOfSum,

  // The age is the time since the last refill, which a full bucket takes over to keep the steps where they were.
  backdate (usage, { max }, [[ageMs, amount]], overdraft, now) {
    if (usage.used === 0) usage.since = now - ageMs
    usage.used += fitting(amount, max - usage.used, overdraft)
  },

  infer: ({ since, used }, _rule, expiresAt) => ({ windowMs: expiresAt - since, refill: used, stepped: false }),

  resume (usage, { rule: { windowMs, stepped } }, { used, lifetimeMs }, now) {
    usage.since = stepped ? now - (windowMs - lifetimeMs % windowMs) % windowMs : now
    usage.used = used
  },

  lua: `
${drainLua}

local function timeToReach (level, usage, terms)
  if usage.used <= level then return 0 end
  local fromSince = terms.stepped
    and ceil((usage.used - level) / (level < 0 and min(terms.refill, terms.max) or terms.refill)) * terms.windowMs
    or ceil(scaled(usage.used - level, terms.windowMs) / terms.refill)
  local waitMs = usage.since + fromSince - now
  return waitMs > 1 and waitMs or 1
end

return {
  advance = function (usage, terms)
    local windowMs, elapsed = terms.windowMs, now > usage.since and now - usage.since or 0
    local counted = terms.stepped and floor(elapsed / windowMs) * windowMs or elapsed
    local used = terms.stepped
      and usage.used - counted / windowMs * terms.refill
      or drained(usage.used, counted * terms.refill, windowMs)
    if used > 0 then
      usage.since, usage.used = usage.since + counted, used
    else
      usage.since, usage.used, usage.a = now, 0, now
    end
  end,
  remaining = function (usage, terms) return terms.max - ceil(usage.used) end,
  wait = function (usage, terms, amount) return timeToReach(terms.max - amount, usage, terms) end,
  startIn = function (usage, terms) return timeToReach(terms.max - terms.cost, usage, terms) end,
  lifetime = function (usage, terms) return timeToReach(0, usage, terms) end,
  spend = function (usage, _, amount) usage.used = usage.used + amount end,
  refund = function (usage, _, amount, spentAt)
    if spentAt >= usage.a then usage.used = max(0, usage.used - amount) end
  end,
  backdate = function (usage, terms)
    local ageMs, amount = unpack(terms.charges[1])
    if usage.used == 0 then usage.since = now - ageMs end
    usage.used = usage.used + fitting(amount, terms.max - usage.used, terms.overdraft)
  end,
  infer = function (usage, terms)
    terms.windowMs, terms.refill, terms.stepped = usage.expiresAt - usage.since, usage.used, false
  end
}`,

  luaShortcut: `
function (now, since, used, fullAt, cost, limit, windowMs, terms)
  local refill, stepped = terms.refill, terms.stepped
  local elapsed, whole = now > since and now - since or 0, used - used % 1
  if stepped then
    elapsed = floor(elapsed / windowMs) * windowMs
    used = used - elapsed / windowMs * refill
  else
    used = whole + (floor((used - whole) * windowMs + 0.5) - elapsed * refill) / windowMs
  end
  if used > 0 then since = since + elapsed else since, used, fullAt = now, 0, now end
  local remaining = used <= limit - cost and limit - ceil(used + cost) or -1
  used = used + cost
  local refillMs = stepped and ceil(used / refill) * windowMs or ceil(floor(used * windowMs + 0.5) / refill)
  return since, used, fullAt, remaining, since - now + refillMs
end`
}
