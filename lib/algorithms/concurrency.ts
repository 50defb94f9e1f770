import { UNUSED, type Algorithm, type Usage } from './algorithm.ts'

type Leases = Record<string, readonly [cost: number, expiresAt: number]>

const heldBy = (id: string, { detail: leases }: Usage<Leases>): number => leases?.[id]?.[0] ?? 0

/**
 * `used` is the cost in flight, held as leases by id, so that a command which arrives twice counts once.
 * No lease expires before `since`, which spares most requests a look at each of them.
 */
export const concurrency: Algorithm<Leases> = {
  name: 'concurrency',
  leases: true,

  advance (usage, _charge, now) {
    if (usage.detail === undefined || now < usage.since) return usage
    const live = Object.entries(usage.detail).filter(([, [, expiresAt]]) => expiresAt > now)
    if (live.length === 0) return UNUSED
    return {
      since: live.reduce((soonest, [, [, expiresAt]]) => Math.min(soonest, expiresAt), Infinity),
      used: live.reduce((sum, [, [cost]]) => sum + cost, 0),
      detail: Object.fromEntries(live)
    }
  },

  remaining: ({ used }, { max }) => max - used,

  wait: (usage, { rule, id }, amount) => usage.used - heldBy(id, usage) + amount <= rule.max ? 0 : Infinity,

  lifetime: ({ used }, { leaseMs }) => used > 0 ? leaseMs : 0,

  // Spending again under the same id renews the lease, or restores one that the store has lost.
  spend (usage, { rule, cost, id }, now) {
    const expiresAt = now + rule.leaseMs
    const used = usage.used - heldBy(id, usage) + cost
    const leases: Leases = usage.detail ?? Object.create(null)
    leases[id] = [cost, expiresAt]
    return { since: usage.used > 0 ? Math.min(usage.since, expiresAt) : expiresAt, used, detail: leases }
  },

  release (usage, { id }) {
    const used = usage.used - heldBy(id, usage)
    delete usage.detail?.[id]
    return { since: usage.since, used, detail: usage.detail }
  },

  // `usage.tail` holds the leases, each as ",id:cost:expiresAt".
  lua: `
local LEASE = '(,[^:]*:(%d+):(%d+))'

local function find (usage, charge)
  local position = string.find(usage.tail, ',' .. charge.id .. ':', 1, true)
  if not position then return 0 end
  local _, last, _, cost = string.find(usage.tail, LEASE, position)
  return tonumber(cost), position, last
end

local function release (usage, charge)
  local cost, first, last = find(usage, charge)
  if not first then return end
  usage.used, usage.tail = usage.used - cost, string.sub(usage.tail, 1, first - 1) .. string.sub(usage.tail, last + 1)
end

return {
  leases = true,
  advance = function (usage)
    if usage.tail == '' or now < usage.since then return end
    local live, used, soonest = {}, 0, math.huge
    for lease, cost, expiresAt in string.gmatch(usage.tail, LEASE) do
      expiresAt = tonumber(expiresAt)
      if expiresAt > now then live[#live + 1], used, soonest = lease, used + cost, min(soonest, expiresAt) end
    end
    usage.since, usage.used, usage.tail = used > 0 and soonest or 0, used, table.concat(live)
  end,
  remaining = function (usage, rule) return rule.max - usage.used end,
  wait = function (usage, charge, amount)
    local over = usage.used + amount - charge.rule.max
    return (over <= 0 or over <= find(usage, charge)) and 0 or math.huge
  end,
  lifetime = function (usage, rule) return usage.used > 0 and rule.leaseMs or 0 end,
  spend = function (usage, charge)
    local expiresAt = now + charge.rule.leaseMs
    usage.since = usage.used > 0 and min(usage.since, expiresAt) or expiresAt
    release(usage, charge)
    usage.used = usage.used + charge.cost
    usage.tail = usage.tail .. string.format(',%s:%d:%d', charge.id, charge.cost, expiresAt)
  end,
  release = release
}`
}
