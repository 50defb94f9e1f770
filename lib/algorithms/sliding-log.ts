import { dynamic, wholeNumber } from '../schema.ts'
import {
  clear, fitting, LATEST, windowsAhead,
  type Algorithm, type DatedCharge, type Terms, type Heard, type Limits, type Usage
} from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'
import { compact, journalLua, lastTime, lastTotal, search, sizeOf, timeAt, totalAt, type Journal } from './journal.ts'

const MAX_LENGTH = 100_000
/** `resume` keeps about this many pairs for each window, which bounds the fallback's memory. */
const RESUMED_PARTS = 16

/** The time under which a charge made `now` is written down. `since` is the key's first charge. */
type Stamp<Own> = (since: number, rule: Limits & Own, now: number) => number
type Logging<Own> = Omit<Algorithm<Journal, Own>, 'name' | 'fields' | 'limits' | 'lua' | 'luaShortcut'>

/** Each charge comes back one window after its stamp. */
export function stampedLog<Own> (stamp: Stamp<Own>): Logging<Own> {
  return {
    journal: true,
    paceFields: ['timeWindow'],

    advance (usage, { rule }, now) {
      const journal = usage.detail
      if (journal === undefined || journal.head === sizeOf(journal)) return clear(usage)
      if (timeAt(journal, journal.head) + rule.windowMs <= now) dropUntil(usage, journal, now - rule.windowMs)
    },

    remaining: ({ used }, { max }) => max - used,

    wait ({ used, detail: journal }, { rule }, amount, now) {
      if (used + amount <= rule.max) return 0
      const windows = windowsAhead(amount, rule.max)
      const mayStay = rule.max - (amount - windows * rule.max)
      if (journal === undefined || used <= mayStay) return windows * rule.windowMs
      return timeOfTotal(journal, lastTotal(journal) - mayStay) + (windows + 1) * rule.windowMs - now
    },

    lifetime ({ used, detail: journal }, { rule }, now) {
      return journal === undefined || used === 0 ? 0 : lastTime(journal) + rule.windowMs - now
    },

    spend (usage, { rule }, amount, now) {
      usage.used += amount
      if (usage.detail === undefined) {
        usage.since = now
        usage.detail = { head: 0, pairs: [now, amount] }
        return
      }
      const journal = usage.detail = compact(usage.detail)
      const time = stamp(usage.since, rule, now)
      if (time <= lastTime(journal)) journal.pairs[journal.pairs.length - 1] += amount
      else journal.pairs.push(time, lastTotal(journal) + amount)
    },

    refund,
    latestCharges,
    backdate,
    resume,
    infer: ({ detail }, rule, expiresAt) => detail ? { ...rule, windowMs: expiresAt - lastTime(detail) } : rule
  }
}

function dropUntil (usage: Usage<Journal>, journal: Journal, expired: number): void {
  const head = search(journal, index => timeAt(journal, index) > expired)
  if (head === sizeOf(journal)) return clear(usage)
  usage.used = lastTotal(journal) - totalAt(journal, head - 1)
  usage.detail = { head, pairs: journal.pairs }
}

const timeOfTotal = (journal: Journal, total: number): number =>
  timeAt(journal, search(journal, index => totalAt(journal, index) >= total))

function refund (usage: Usage<Journal>, _rule: Limits, amount: number, spentAt: number): void {
  const journal = usage.detail
  if (journal === undefined) return
  const total = lastTotal(journal)
  const first = spentAt === LATEST
    ? search(journal, index => totalAt(journal, index) > total - amount)
    : search(journal, index => timeAt(journal, index) > spentAt) - 1
  if (first < journal.head || first === sizeOf(journal)) return

  let previous = first > journal.head ? totalAt(journal, first - 1) : total - usage.used
  const given = Math.min(amount, (spentAt === LATEST ? total : totalAt(journal, first)) - previous)
  const later = journal.pairs.splice(2 * first)
  for (let at = 0; at < later.length; at += 2) {
    const lowered = spentAt === LATEST ? total - given : later[at + 1] - given
    if (lowered > previous) journal.pairs.push(later[at], lowered)
    previous = lowered
  }
  usage.used -= given
}

function latestCharges (usage: Usage<Journal>, _rule: Limits, amount: number, now: number): DatedCharge[] {
  const journal = usage.detail
  if (journal === undefined) return []
  const charges: DatedCharge[] = []
  let previous = lastTotal(journal) - Math.min(amount, usage.used)
  for (let index = search(journal, index => totalAt(journal, index) > previous); index < sizeOf(journal); index++) {
    charges.push([Math.max(0, now - timeAt(journal, index)), totalAt(journal, index) - previous])
    previous = totalAt(journal, index)
  }
  return charges
}

/** Merges the charges into the journal. Where not all fit, the oldest are kept: a `Retry-After` was given by them. */
function backdate (
  usage: Usage<Journal>, rule: Limits, charges: readonly DatedCharge[], overdraft: number, now: number
): void {
  const live = charges.filter(([ageMs]) => ageMs < rule.windowMs)
  let room = fitting(Infinity, rule.max - usage.used, overdraft)
  if (live.length === 0 || room === 0) return
  const oldest = now - live[0][0]
  if (usage.detail === undefined) usage.since = oldest
  const journal = usage.detail ??= { head: 0, pairs: [] }

  const first = search(journal, index => timeAt(journal, index) >= oldest)
  let total = first > journal.head ? totalAt(journal, first - 1) : (lastTotal(journal) ?? 0) - usage.used
  const entries = journal.pairs.splice(2 * first).flatMap((time, at, pairs) =>
    at % 2 === 0 ? [[time, pairs[at + 1] - (pairs[at - 1] ?? total)]] : [])
  for (const [ageMs, amount] of live) {
    const added = Math.min(amount, room)
    if (added > 0) entries.push([now - ageMs, added])
    room -= added
    usage.used += added
  }
  for (const [time, amount] of entries.sort(([one], [other]) => one - other)) {
    total += amount
    if (sizeOf(journal) > first && time === lastTime(journal)) journal.pairs[journal.pairs.length - 1] = total
    else journal.pairs.push(time, total)
  }
}

/** Charges that were already known keep their times. The rest get the time of the store's latest charge. */
function resume (usage: Usage<Journal>, { rule, cost }: Terms, heard: Heard, now: number): void {
  const { used, usedBefore, lifetimeMs, waitMs } = heard
  const latest = now + lifetimeMs - rule.windowMs
  const partOf = (time: number): number => Math.floor(time * RESUMED_PARTS / rule.windowMs)
  const pairs: number[] = []
  const add = (time: number, total: number): void => {
    const follows = pairs.length === 0 || (time > pairs.at(-2)! && total > pairs.at(-1)!)
    if (follows && total > 0 && total < used && time < latest) pairs.push(time, total)
  }

  if (waitMs !== undefined) add(now + waitMs - rule.windowMs, used + cost - rule.max)
  const known = usage.detail
  if (known !== undefined) {
    // A charge is heard of late, so the oldest known ones may have expired in the store already.
    const gone = lastTotal(known) - Math.min(usedBefore, usage.used)
    for (let index = known.head; index < sizeOf(known); index++) {
      if (partOf(timeAt(known, index)) < partOf(latest)) add(timeAt(known, index), totalAt(known, index) - gone)
    }
  }
  pairs.push(latest, used)
  usage.since = latest
  usage.used = used
  usage.detail = { head: 0, pairs }
}

/** `stampedLog` in Lua, for a chunk that has defined `stamp(since, terms)`. */
export const stampedLogLua = `
${journalLua}

return {
  journal = true,
  advance = function (usage, terms)
    if usage.a == usage.b then return clear(usage) end
    if not usage.lastTime then usage.lastTime, usage.lastTotal = pairAt(usage, usage.b - 1) end
    local expired = now - terms.windowMs
    if usage.lastTime <= expired then return clear(usage) end
    if usage.a == usage.b - 1 or pairAt(usage, usage.a) > expired then return end
    usage.a = search(usage, function (time) return time > expired end)
    usage.used = usage.lastTotal - select(2, pairAt(usage, usage.a - 1))
  end,
  remaining = function (usage, terms) return terms.max - usage.used end,
  wait = function (usage, terms, amount)
    if usage.used + amount <= terms.max then return 0 end
    local windows = windowsAhead(amount, terms.max)
    local mayStay = terms.max - (amount - windows * terms.max)
    if usage.used <= mayStay then return windows * terms.windowMs end
    local mustGo = usage.lastTotal - mayStay
    local index = search(usage, function (_, total) return total >= mustGo end)
    return pairAt(usage, index) + (windows + 1) * terms.windowMs - now
  end,
  lifetime = function (usage, terms) return usage.used > 0 and usage.lastTime + terms.windowMs - now or 0 end,
  spend = function (usage, terms, amount)
    usage.used = usage.used + amount
    if usage.b == 0 then
      usage.since = now
      return append(usage, now, amount)
    end
    local time = stamp(usage.since, terms)
    if time <= usage.lastTime then addToLast(usage, amount) else append(usage, time, usage.lastTotal + amount) end
  end,
  refund = function (usage, _, amount, spentAt)
    if usage.b == 0 then return end
    local size, total, latest = usage.b, usage.lastTotal, spentAt == LATEST
    local first = latest
      and search(usage, function (_, sum) return sum > total - amount end)
      or search(usage, function (time) return time > spentAt end) - 1
    if first < usage.a or first == size then return end

    local previous = first > usage.a and select(2, pairAt(usage, first - 1)) or total - usage.used
    local given = min(amount, (latest and total or select(2, pairAt(usage, first))) - previous)
    local packed, lastTime, lastTotal = {}, false, 0
    for index = first, latest and first or size - 1 do
      local time, sum = pairAt(usage, index)
      local lowered = (latest and total or sum) - given
      if lowered > previous then
        if lastTime then packed[#packed + 1] = toBytes('<dd', lastTime, lastTotal) end
        lastTime, lastTotal = time, lowered
      end
      previous = lowered
    end
    replaceFrom(usage, first, packed, lastTime, lastTotal)
    usage.used = usage.used - given
  end,
  backdate = function (usage, terms)
    local charges, at, room = terms.charges, 1, fitting(math.huge, terms.max - usage.used, terms.overdraft)
    while charges[at] and charges[at][1] >= terms.windowMs do at = at + 1 end
    if not charges[at] or room == 0 then return end
    local oldest, size = now - charges[at][1], usage.b
    if size == 0 then usage.since, usage.lastTotal = oldest, 0 end

    local first = search(usage, function (time) return time >= oldest end)
    local stored = first > usage.a and select(2, pairAt(usage, first - 1)) or usage.lastTotal - usage.used
    local index, added, merged, lastTime, lastTotal = first, 0, {}, false, 0
    while index < size or (charges[at] and added < room) do
      local time, total = math.huge, 0
      if index < size then time, total = pairAt(usage, index) end
      if charges[at] and added < room and now - charges[at][1] < time then
        time, added, at = now - charges[at][1], min(room, added + charges[at][2]), at + 1
      else
        stored, index = total, index + 1
      end
      if lastTime and lastTime ~= time then merged[#merged + 1] = toBytes('<dd', lastTime, lastTotal) end
      lastTime, lastTotal = time, stored + added
    end
    replaceFrom(usage, first, merged, lastTime, lastTotal)
    usage.used = usage.used + added
  end,
  infer = function (usage, terms)
    if usage.b > 0 then terms.windowMs = usage.expiresAt - pairAt(usage, usage.b - 1) end
  end
}`

/** Exact: never more than `max` in any span of one window's length. */
export const slidingLog: Algorithm<Journal> = {
  name: 'sliding-log',
  fields: { ...windowFields, max: dynamic(wholeNumber(0, MAX_LENGTH)) },
  limits: windowLimits,
  ...stampedLog((_since, _rule, now) => now),
  lua: `
local function stamp () return now end
${stampedLogLua}`,
  luaShortcut: 'function (now) return now end'
}
