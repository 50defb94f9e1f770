import { LATEST, UNUSED, windowsAhead, type Algorithm, type Rule } from './algorithm.ts'
import { compact, journalLua, search, sizeOf, timeAt, totalAt, type Journal } from './journal.ts'

/** The time under which a charge made `now` is written down. `since` is the key's first charge. */
type Stamp = (since: number, rule: Rule, now: number) => number

const lastTotal = (journal: Journal): number => totalAt(journal, sizeOf(journal) - 1)

/** Each charge comes back one window after its stamp. */
export function stampedLog (stamp: Stamp): Omit<Algorithm<Journal>, 'name' | 'lua'> {
  return {
    advance (usage, { rule }, now) {
      const journal = usage.detail
      if (journal === undefined) return UNUSED
      const head = search(journal, index => timeAt(journal, index) + rule.windowMs > now)
      if (head === sizeOf(journal)) return UNUSED
      if (head === journal.head) return usage
      return { since: usage.since, used: lastTotal(journal) - totalAt(journal, head - 1), detail: { head, pairs: journal.pairs } }
    },

    remaining: ({ used }, { max }) => max - used,

    wait ({ used, detail: journal }, { rule }, amount, now) {
      const windows = windowsAhead(amount, rule.max)
      const mayStay = rule.max - (amount - windows * rule.max)
      if (journal === undefined || used <= mayStay) return windows * rule.windowMs
      const mustGo = lastTotal(journal) - mayStay
      const index = search(journal, index => totalAt(journal, index) >= mustGo)
      return timeAt(journal, index) + (windows + 1) * rule.windowMs - now
    },

    lifetime ({ used, detail: journal }, rule, now) {
      return journal === undefined || used === 0 ? 0 : timeAt(journal, sizeOf(journal) - 1) + rule.windowMs - now
    },

    spend ({ since, used, detail }, { rule, cost }, now) {
      if (detail === undefined) return { since: now, used: cost, detail: { head: 0, pairs: [now, cost] } }
      const journal = compact(detail)
      const time = stamp(since, rule, now)
      if (time <= timeAt(journal, sizeOf(journal) - 1)) journal.pairs[journal.pairs.length - 1] += cost
      else journal.pairs.push(time, lastTotal(journal) + cost)
      return { since, used: used + cost, detail: journal }
    },

    refund (usage, { cost, spentAt }) {
      const journal = usage.detail
      if (journal === undefined) return usage
      const total = lastTotal(journal)
      const totalBefore = (index: number): number => index > journal.head ? totalAt(journal, index - 1) : total - usage.used
      const first = spentAt === LATEST
        ? search(journal, index => totalAt(journal, index) > total - cost)
        : search(journal, index => timeAt(journal, index) > spentAt) - 1
      if (first < journal.head || first === sizeOf(journal)) return usage

      let previous = totalBefore(first)
      const given = Math.min(cost, (spentAt === LATEST ? total : totalAt(journal, first)) - previous)
      const later = journal.pairs.splice(2 * first)
      for (let at = 0; at < later.length; at += 2) {
        const lowered = spentAt === LATEST ? total - given : later[at + 1] - given
        if (lowered > previous) journal.pairs.push(later[at], lowered)
        previous = lowered
      }
      return { ...usage, used: usage.used - given }
    }
  }
}

/** `stampedLog` in Lua, for a chunk that has defined `stamp(since, rule)`. */
export const stampedLogLua = `
${journalLua}

local function lastPair (usage) return pairAt(usage, usage.b - 1) end

return {
  journal = true,
  advance = function (usage, charge)
    local expired = now - charge.rule.windowMs
    local head = search(usage, function (time) return time > expired end)
    if head == usage.b then
      clear(usage)
    elseif head > usage.a then
      usage.used, usage.a = select(2, lastPair(usage)) - select(2, pairAt(usage, head - 1)), head
    end
  end,
  remaining = function (usage, rule) return rule.max - usage.used end,
  wait = function (usage, charge, amount)
    local rule = charge.rule
    local windows = windowsAhead(amount, rule.max)
    local mayStay = rule.max - (amount - windows * rule.max)
    if usage.used <= mayStay then return windows * rule.windowMs end
    local mustGo = select(2, lastPair(usage)) - mayStay
    local index = search(usage, function (_, total) return total >= mustGo end)
    return pairAt(usage, index) + (windows + 1) * rule.windowMs - now
  end,
  lifetime = function (usage, rule) return usage.used > 0 and lastPair(usage) + rule.windowMs - now or 0 end,
  spend = function (usage, charge)
    if usage.b == 0 then
      usage.since = now
      setPair(usage, 0, now, charge.cost)
    else
      local time, lastTime, total = stamp(usage.since, charge.rule), lastPair(usage)
      setPair(usage, time <= lastTime and usage.b - 1 or usage.b, max(time, lastTime), total + charge.cost)
    end
    usage.used = usage.used + charge.cost
  end,
  refund = function (usage, charge)
    if usage.b == 0 then return end
    local size, total, latest = usage.b, select(2, lastPair(usage)), charge.spentAt == LATEST
    local first = latest
      and search(usage, function (_, sum) return sum > total - charge.cost end)
      or search(usage, function (time) return time > charge.spentAt end) - 1
    if first < usage.a or first == size then return end

    local previous = first > usage.a and select(2, pairAt(usage, first - 1)) or total - usage.used
    local given = min(charge.cost, (latest and total or select(2, pairAt(usage, first))) - previous)
    usage.b = first
    for index = first, latest and first or size - 1 do
      local time, sum = pairAt(usage, index)
      local lowered = (latest and total or sum) - given
      if lowered > previous then setPair(usage, usage.b, time, lowered) end
      previous = lowered
    end
    usage.used = usage.used - given
  end
}`

/** Exact: never more than `max` in any span of one window's length. */
export const slidingLog: Algorithm<Journal> = {
  name: 'sliding-log',
  ...stampedLog((_since, _rule, now) => now),
  lua: `
local function stamp () return now end
${stampedLogLua}`
}
