import type { Duration } from '../../types/policy.ts'
import { toMilliseconds } from '../duration.ts'
import { boolean, duration, either, fieldsOf, wholeNumber } from '../schema.ts'
import type { Algorithm, Owner, Usage, Values } from './algorithm.ts'
import { max, queue } from './fields.ts'

/** By the owner's id. */
type Leases = Readonly<Record<string, readonly [cost: number, expiresAt: number]>>

export interface LeaseLimits {
  readonly leaseMs: number
}

interface LeaseValues extends Values {
  readonly leaseTime?: Duration
}

const DEFAULT_LEASE_MS = 30_000
/** The id under which `resume` keeps the leases of all other holders. */
const OTHERS = '(others)'

const heldBy = ({ id }: Owner, { detail: leases }: Usage<Leases>): number => leases?.[id]?.[0] ?? 0

/** The most that the owner's entry can rightly be. Capping it there makes a resent call count once. */
const mostFor = ({ held, pending }: Owner): number => held + pending

function replaceAll (usage: Usage<Leases>, leases: Array<[string, Leases[string]]>): void {
  usage.since = leases.reduce((soonest, [, [, expiresAt]]) => Math.min(soonest, expiresAt), Infinity)
  usage.used = leases.reduce((sum, [, [cost]]) => sum + cost, 0)
  usage.detail = leases.length > 0 ? Object.fromEntries(leases) : undefined
}

/** Sets the owner's entry, and renews it. */
function hold (usage: Usage<Leases>, owner: Owner, cost: number, now: number): void {
  const lease = [cost, now + owner.leaseMs] as const
  if (usage.used > heldBy(owner, usage)) {
    const others = Object.entries(usage.detail!).filter(([id]) => id !== owner.id)
    return replaceAll(usage, cost > 0 ? [...others, [owner.id, lease]] : others)
  }
  usage.since = lease[1]
  usage.used = cost
  usage.detail = cost > 0 ? alone(owner.id, lease) : undefined
}

/** `{ [id]: lease }`, which as a literal takes V8 several times as long. */
function alone (id: string, lease: Leases[string]): Leases {
  const leases: Record<string, Leases[string]> = {}
  leases[id] = lease
  return leases
}

/** `used` is the cost in flight. No lease expires before `since`, so until then none needs to be checked. */
export const concurrency: Algorithm<Leases, LeaseLimits> = {
  name: 'concurrency',
  holds: 'leases',
  fields: { max, queue, leaseTime: duration, adaptive: either(boolean, fieldsOf({ min: wholeNumber(1) })) },
  paceFields: [],

  limits ({ max, learnt = max, leaseTime = DEFAULT_LEASE_MS }: LeaseValues) {
    const limits = { max, windowMs: 0, leaseMs: toMilliseconds(leaseTime) }
    return learnt < max ? { ...limits, max: learnt, largestCost: max, ceiling: max } : limits
  },

  // Each call of a owner renews its entry, restores one that the store has lost, and drops what it has given up.
  advance (usage, { owner }, now) {
    if (usage.detail !== undefined && now >= usage.since) {
      replaceAll(usage, Object.entries(usage.detail).filter(([, [, expiresAt]]) => expiresAt > now))
    }
    const stored = heldBy(owner, usage)
    const own = Math.max(owner.held, Math.min(stored, mostFor(owner)))
    if (own !== stored || (own > 0 && owner.leaseMs < Infinity)) hold(usage, owner, own, now)
  },

  remaining: ({ used }, { max }) => max - used,

  own: (usage, owner) => heldBy(owner, usage),

  wait (usage, { rule, cost, owner }, amount, _now, reserved = 0) {
    const alreadyCounted = owner.pending > 0 ? Math.max(0, heldBy(owner, usage) + cost - mostFor(owner)) : 0
    if (usage.used - alreadyCounted + amount > (rule.ceiling ?? rule.max)) return Infinity
    if (rule.ceiling === undefined || amount === 0) return 0
    // A cost above the learnt limit runs alone.
    const own = heldBy(owner, usage) - alreadyCounted
    return own <= 0 || own + amount - reserved <= rule.max ? 0 : Infinity
  },

  lifetime: ({ used }, { owner }) => used > 0 ? owner.leaseMs : 0,

  spend (usage, { owner }, amount, now) {
    hold(usage, owner, Math.min(heldBy(owner, usage) + amount, mostFor(owner)), now)
  },

  release (usage, { owner }, amount, now) {
    hold(usage, owner, Math.max(heldBy(owner, usage) - amount, owner.held), now)
  },

  resume (usage, { owner }, { used, own }, now) {
    const others = used - own
    replaceAll(usage, others > 0 ? [[OTHERS, [others, now + owner.leaseMs]]] : [])
    hold(usage, owner, own, now)
  },

  // `usage.tail` holds the entries, each as ",id:cost:expiresAt". While a owner's entry is being worked on it is
  // kept apart, in `usage.owner` and `usage.own`, so that a batch rewrites the text once, in `usage.finish`.
  lua: `
local LEASE = '(,[^:]*:(%d+):(%d+))'

local function putBack (usage)
  local owner = usage.owner
  usage.owner = false
  if usage.own == 0 then return end
  local expiresAt = now + owner.leaseMs
  usage.since = usage.tail ~= '' and min(usage.since, expiresAt) or expiresAt
  usage.tail = format(',%s:%d:%d', owner.id, usage.own, expiresAt) .. usage.tail
end

local function takeOut (usage, terms)
  if usage.owner then putBack(usage) end
  if usage.tail ~= '' and now >= usage.since then
    local live, used, soonest = {}, 0, math.huge
    for lease, cost, expiresAt in string.gmatch(usage.tail, LEASE) do
      expiresAt = tonumber(expiresAt)
      if expiresAt > now then live[#live + 1], used, soonest = lease, used + cost, min(soonest, expiresAt) end
    end
    usage.since, usage.used, usage.tail = used > 0 and soonest or 0, used, table.concat(live)
  end
  usage.owner, usage.own, usage.finish = terms, 0, putBack
  local first = usage.tail ~= '' and find(usage.tail, ',' .. terms.id .. ':', 1, true)
  if not first then return end
  local _, last, _, cost = find(usage.tail, LEASE, first)
  usage.own, usage.tail = tonumber(cost), sub(usage.tail, 1, first - 1) .. sub(usage.tail, last + 1)
end

local function hold (usage, cost) usage.used, usage.own = usage.used - usage.own + cost, cost end

return {
  leases = true,
  advance = function (usage, terms)
    if not usage.owner or usage.owner.id ~= terms.id then takeOut(usage, terms) end
    hold(usage, max(terms.held, min(usage.own, terms.held + terms.pending)))
  end,
  remaining = function (usage, terms) return terms.max - usage.used end,
  wait = function (usage, terms, amount, reserved)
    local alreadyCounted = terms.pending > 0 and max(0, usage.own + terms.cost - terms.held - terms.pending) or 0
    if usage.used - alreadyCounted + amount > (terms.ceiling or terms.max) then return math.huge end
    if not terms.ceiling or amount == 0 then return 0 end
    local own = usage.own - alreadyCounted
    return (own <= 0 or own + amount - (reserved or 0) <= terms.max) and 0 or math.huge
  end,
  lifetime = function (usage, terms) return usage.used > 0 and terms.leaseMs or 0 end,
  spend = function (usage, terms, amount) hold(usage, min(usage.own + amount, terms.held + terms.pending)) end,
  release = function (usage, terms, amount) hold(usage, max(usage.own - amount, terms.held)) end
}`
}
