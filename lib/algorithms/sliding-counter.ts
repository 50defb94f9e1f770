import { fitting, LATEST, type Algorithm, type DatedCharge, type Limits, type Usage } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'

/** What still counts of the last window. */
function carried ({ since, detail: previous = 0 }: Usage<number>, windowMs: number, now: number): number {
  return Math.ceil(previous * Math.min(windowMs, since + windowMs - now) / windowMs)
}

const remaining = (usage: Usage<number>, { max, windowMs }: Limits, now: number): number =>
  max - usage.used - carried(usage, windowMs, now)

/** How far into a window the last one's `count` has faded to `room` or less. */
const fadeTime = (count: number, room: number, windowMs: number): number =>
  count <= room ? 0 : windowMs - Math.floor(room * windowMs / count)

/** What a queue gets in each window. The last window never fades quite to nothing, and so keeps one unit back. */
const steadyRate = (max: number): number => Math.max(0.5, max - 1)

/** This window's count (`used`) plus the last one's (`detail`), weighted by how much of it still overlaps. */
export const slidingCounter: Algorithm<number> = {
  name: 'sliding-counter',
  fields: windowFields,
  paceFields: ['timeWindow'],
  limits: windowLimits,

  advance (usage, { rule: { windowMs } }, now) {
    const { since, used, detail: previous = 0 } = usage
    if (now < since + windowMs && used + previous > 0) return
    const follows = now < since + 2 * windowMs && used > 0
    usage.since = follows ? since + windowMs : now
    usage.used = 0
    usage.detail = follows ? used : undefined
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

  lifetime ({ since, used, detail: previous = 0 }, { rule: { windowMs } }, now) {
    if (used > 0) return since + 2 * windowMs - now
    return previous > 0 ? since + windowMs - now : 0
  },

  spend (usage, _terms, amount) {
    usage.used += amount
  },

  refund (usage, { windowMs }, amount, spentAt) {
    const { since, used, detail: previous = 0 } = usage
    const fromThis = spentAt >= since ? Math.min(amount, used) : 0
    const reachesLast = spentAt === LATEST || (spentAt < since && spentAt >= since - windowMs)
    usage.used = used - fromThis
    usage.detail = reachesLast ? Math.max(0, previous - (amount - fromThis)) : previous
  },

  // Always two: the last window's part, and this one's.
  latestCharges ({ since, used, detail: previous = 0 }, { windowMs }, amount, now): DatedCharge[] {
    if (used + previous === 0) return []
    const ofThis = Math.min(amount, used)
    return [[now - since + windowMs, Math.min(amount - ofThis, previous)], [now - since, ofThis]]
  },

  // A window that follows no other moves back to the charges, which would have opened it.
  backdate (usage, rule, charges, overdraft, now) {
    if (!usage.detail) usage.since = Math.min(usage.since, now - charges[1][0])
    for (const [ageMs, amount] of charges) {
      const added = fitting(amount, remaining(usage, rule, now), overdraft)
      if (now - ageMs >= usage.since) usage.used += added
      else if (now - ageMs >= usage.since - rule.windowMs) usage.detail = (usage.detail ?? 0) + added
    }
  },

  infer: ({ since, used }, _rule, expiresAt) => ({ windowMs: (expiresAt - since) / (used > 0 ? 2 : 1) }),

  // The store gives one sum. What was heard of the last window stays in it, and the rest is this window's.
  resume (usage, { rule: { windowMs } }, { used, lifetimeMs }, now) {
    const hasCurrent = lifetimeMs > windowMs
    usage.since = now + lifetimeMs - (hasCurrent ? 2 : 1) * windowMs
    if (!hasCurrent) usage.detail = Math.floor(used * windowMs / lifetimeMs)
    else if (carried(usage, windowMs, now) >= used) usage.detail = undefined
    usage.used = hasCurrent ? used - carried(usage, windowMs, now) : 0
  },

  lua: `
local function remaining (usage, terms)
  if usage.a == 0 then return terms.max - usage.used end
  local windowMs = terms.windowMs
  return terms.max - usage.used - ceil(usage.a * min(windowMs, usage.since + windowMs - now) / windowMs)
end

local function fadeTime (count, room, windowMs)
  return count <= room and 0 or windowMs - floor(room * windowMs / count)
end

return {
  advance = function (usage, terms)
    local since, used, windowMs = usage.since, usage.used, terms.windowMs
    if now < since + windowMs and used + usage.a > 0 then return end
    if now < since + 2 * windowMs and used > 0 then
      usage.since, usage.used, usage.a = since + windowMs, 0, used
    else
      usage.since, usage.used, usage.a = now, 0, 0
    end
  end,
  remaining = remaining,
  wait = function (usage, terms, amount)
    if amount <= remaining(usage, terms) then return 0 end
    local windows = ceil(max(0, amount - terms.max) / max(0.5, terms.max - 1))
    local room = max(0, terms.max - amount)
    local fitsAt = usage.used <= room
      and usage.since + fadeTime(usage.a, room - usage.used, terms.windowMs)
      or usage.since + terms.windowMs + fadeTime(usage.used, room, terms.windowMs)
    return max(0, fitsAt - now) + windows * terms.windowMs
  end,
  lifetime = function (usage, terms)
    if usage.used > 0 then return usage.since + 2 * terms.windowMs - now end
    return usage.a > 0 and usage.since + terms.windowMs - now or 0
  end,
  spend = function (usage, _, amount) usage.used = usage.used + amount end,
  refund = function (usage, terms, amount, spentAt)
    local since = usage.since
    local fromThis = spentAt >= since and min(amount, usage.used) or 0
    usage.used = usage.used - fromThis
    if spentAt == LATEST or (spentAt < since and spentAt >= since - terms.windowMs) then
      usage.a = max(0, usage.a - (amount - fromThis))
    end
  end,
  backdate = function (usage, terms)
    if usage.a == 0 then usage.since = min(usage.since, now - terms.charges[2][1]) end
    for _, charge in ipairs(terms.charges) do
      local at, added = now - charge[1], fitting(charge[2], remaining(usage, terms), terms.overdraft)
      if at >= usage.since then
        usage.used = usage.used + added
      elseif at >= usage.since - terms.windowMs then
        usage.a = usage.a + added
      end
    end
  end,
  infer = function (usage, terms) terms.windowMs = (usage.expiresAt - usage.since) / (usage.used > 0 and 2 or 1) end
}`,

  luaShortcut: `
function (now, since, used, previous, cost, limit, windowMs)
  if now >= since + windowMs or used + previous <= 0 then
    local follows = now < since + 2 * windowMs and used > 0
    since, used, previous = follows and since + windowMs or now, 0, follows and used or 0
  end
  local carried = previous > 0 and ceil(previous * math.min(windowMs, since + windowMs - now) / windowMs) or 0
  return since, used + cost, previous, limit - used - cost - carried, since + 2 * windowMs - now
end`
}
