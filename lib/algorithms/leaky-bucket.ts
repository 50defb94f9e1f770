import { wholeNumber } from '../schema.ts'
import { fitting, latestOfSum, type Algorithm, type Terms, type Limits, type Usage, type Values } from './algorithm.ts'
import { drainLua, scaled } from './drain.ts'
import { max, timeWindow, windowLimits } from './fields.ts'
import { costAhead, costOf, ticketsLua, withoutTickets, withTicket, type Tickets } from './tickets.ts'

/** A waiter this late for its turn is taken for dead, and the queue moves on. */
const NO_SHOW_MS = 1000
/** Waiters that are no later than this catch up, so that late timers do not slow the pace. */
const CATCH_UP_MS = 100
/** After a longer stall the pace begins anew, and makes up only for what the clock's rounding loses. */
const ROUNDING_MS = 1

export interface Capacity {
  /** The total cost that may wait. */
  readonly capacity: number
}

type Bucket = Usage<Tickets>

const rate = (rule: Limits): number => rule.max || 1
const waitingIn = ({ detail: queue }: Bucket): number => queue?.waiting ?? 0

/** What has yet to drain before a request that has `ahead` of cost before it, in milliseconds. */
function drainTime (ahead: number, { since, used }: Bucket, rule: Limits, now: number): number {
  return since - now + (Math.max(0, scaled(used, rule.windowMs)) + ahead * rule.windowMs) / rate(rule)
}

const turnIn = (ahead: number, bucket: Bucket, rule: Limits, now: number): number =>
  Math.floor(drainTime(ahead, bucket, rule, now))

function wait (bucket: Bucket, { rule, cost, place, owner }: Terms, _amount: number, now: number): number {
  if (cost === 0) return 0
  // One that has waited and holds no ticket comes from another policy's queue, or lost it to a stall. It goes next.
  const ahead = place.hasTicket ? costAhead(bucket.detail, owner.id) : place.waited ? 0 : waitingIn(bucket)
  return Math.max(ahead > 0 ? 1 : 0, turnIn(ahead, bucket, rule, now))
}

/**
 * Starts one unit of cost each `windowMs / max`. `used` is what had yet to drain at `since`; below 0, the
 * first waiter is late. During a pause, `since` is its end.
 */
export const leakyBucket: Algorithm<Tickets, Capacity> = {
  name: 'leaky-bucket',
  holds: 'tickets',
  fields: { max, timeWindow, capacity: wholeNumber(0) },
  paceFields: ['max', 'timeWindow'],

  limits (values: Values & Partial<Capacity>) {
    const { max, capacity = max } = values
    return { ...windowLimits(values), capacity, largestCost: Math.max(max, capacity) }
  },

  advance (bucket, { rule, owner }, now, pausedUntil) {
    const since = Math.max(now, pausedUntil)
    let backlog = scaled(bucket.used, rule.windowMs) - Math.max(0, since - bucket.since) * rate(rule)
    if (since > now) backlog = Math.max(0, backlog)
    while (bucket.detail !== undefined && backlog < -NO_SHOW_MS * rate(rule)) {
      const [{ id, cost }] = bucket.detail.tickets
      if (id === owner.id) break
      const missed = Math.min(cost, Math.ceil((-NO_SHOW_MS * rate(rule) - backlog) / rule.windowMs))
      bucket.detail = withoutTickets(bucket.detail, id, missed, 'first')
      backlog += missed * rule.windowMs
    }
    bucket.since = since
    bucket.used = (bucket.detail === undefined ? Math.max(0, backlog) : backlog) / rule.windowMs
  },

  remaining (bucket, rule, now) {
    const idle = bucket.detail === undefined && turnIn(0, bucket, rule, now) === 0
    return Math.min(rule.max, rule.capacity - waitingIn(bucket) + (idle ? 1 : 0))
  },

  used: bucket => Math.max(0, Math.ceil(bucket.used)) + waitingIn(bucket),

  wait,

  startIn: (bucket, { rule }, now) => turnIn(0, bucket, rule, now),

  lifetime: (bucket, { rule }, now) => Math.ceil(drainTime(waitingIn(bucket), bucket, rule, now)),

  spend (bucket, { rule, place, owner }, amount) {
    const perMs = rate(rule) / rule.windowMs
    bucket.used = (bucket.used < -CATCH_UP_MS * perMs ? -ROUNDING_MS * perMs : bucket.used) + amount
    if (place.hasTicket) bucket.detail = withoutTickets(bucket.detail, owner.id, amount, 'first')
  },

  // Only the part of its own turn that has not passed, since the rest of `used` is a later request's.
  refund (bucket, rule, amount, spentAt, now) {
    const unspent = Math.max(0, amount - Math.max(0, now - spentAt) * rate(rule) / rule.windowMs)
    if (bucket.used > 0) bucket.used = Math.max(0, bucket.used - unspent)
  },

  latestCharges: latestOfSum,

  backdate (bucket, { max, capacity }, [[, amount]], overdraft) {
    const backlog = Math.max(0, bucket.used)
    bucket.used = backlog + fitting(amount, Math.max(max, capacity) - backlog, overdraft)
  },

  // It takes the owner's last tickets, so that its other waiters keep the earlier ones.
  release (bucket, { owner }, amount) {
    bucket.detail = withoutTickets(bucket.detail, owner.id, amount, 'last')
  },

  queue: {
    waitForRoom (bucket, terms, now) {
      const { rule, cost, place } = terms
      const excess = waitingIn(bucket) + cost - rule.capacity
      if (excess <= 0 || place.waited) return 0
      return Math.max(1, cost > rule.capacity ? wait(bucket, terms, cost, now) : turnIn(excess - 1, bucket, rule, now))
    },

    join (bucket, { owner, cost }) {
      bucket.detail = withTicket(bucket.detail, owner.id, cost)
    },

    mend (bucket, { owner: { id, held, pending } }) {
      const own = costOf(bucket.detail?.tickets.filter(ticket => ticket.id === id) ?? [])
      if (own < held && pending === 0) bucket.detail = withTicket(bucket.detail, id, held - own)
      else bucket.detail = withoutTickets(bucket.detail, id, own - held - pending, 'last')
    }
  },

  infer: (bucket, _rule, expiresAt) =>
    ({ windowMs: Math.max(1, expiresAt - bucket.since), max: Math.max(0, bucket.used) + waitingIn(bucket) || 1 }),

  // Only this owner's turns and tickets are taken over, since other processes' waiters have their own share.
  resume (bucket, { rule, cost, owner }, { lifetimeMs }, now) {
    bucket.since = now
    bucket.used = Math.min(lifetimeMs * rate(rule) / rule.windowMs, Math.max(1, cost, bucket.used))
    bucket.detail = owner.held > 0 ? withTicket(undefined, owner.id, owner.held) : undefined
  },

  lua: `
${drainLua}
${ticketsLua}

local function rate (terms) return terms.max > 0 and terms.max or 1 end

local function drainTime (ahead, usage, terms)
  local backlog = usage.used > 0 and scaled(usage.used, terms.windowMs) or 0
  return usage.since - now + (backlog + ahead * terms.windowMs) / rate(terms)
end

local function wait (usage, terms)
  if terms.cost == 0 then return 0 end
  local ahead = terms.hasTicket and costAhead(usage, terms.id) or terms.waited and 0 or usage.a
  return max(ahead > 0 and 1 or 0, floor(drainTime(ahead, usage, terms)))
end

return {
  advance = function (usage, terms, pausedUntil)
    local since, perWindow, windowMs = pausedUntil > now and pausedUntil or now, rate(terms), terms.windowMs
    local backlog = scaled(usage.used, windowMs) - (since > usage.since and since - usage.since or 0) * perWindow
    if since > now then backlog = max(0, backlog) end
    while usage.tail ~= '' and backlog < -${NO_SHOW_MS} * perWindow and entryOf(usage, terms.id) ~= 1 do
      backlog = backlog - alter(usage, 1, -ceil((-${NO_SHOW_MS} * perWindow - backlog) / windowMs)) * windowMs
    end
    usage.since, usage.used = since, (usage.tail == '' and backlog < 0) and 0 or backlog / windowMs
  end,
  remaining = function (usage, terms)
    local idle = usage.tail == '' and drainTime(0, usage, terms) < 1
    return min(terms.max, terms.capacity - usage.a + (idle and 1 or 0))
  end,
  used = function (usage) return max(0, ceil(usage.used)) + usage.a end,
  wait = wait,
  startIn = function (usage, terms) return floor(drainTime(0, usage, terms)) end,
  lifetime = function (usage, terms) return ceil(drainTime(usage.a, usage, terms)) end,
  spend = function (usage, terms, amount)
    local perMs = rate(terms) / terms.windowMs
    usage.used = (usage.used < -${CATCH_UP_MS} * perMs and -${ROUNDING_MS} * perMs or usage.used) + amount
    if terms.hasTicket then takeTickets(usage, terms.id, amount) end
  end,
  refund = function (usage, terms, amount, spentAt)
    local unspent = max(0, amount - max(0, now - spentAt) * rate(terms) / terms.windowMs)
    if usage.used > 0 then usage.used = max(0, usage.used - unspent) end
  end,
  backdate = function (usage, terms)
    local backlog = max(0, usage.used)
    usage.used = backlog + fitting(terms.charges[1][2], max(terms.max, terms.capacity) - backlog, terms.overdraft)
  end,
  release = function (usage, terms, amount) takeTickets(usage, terms.id, amount, true) end,
  waitForRoom = function (usage, terms)
    local excess = usage.a + terms.cost - terms.capacity
    if excess <= 0 or terms.waited then return 0 end
    return max(1, terms.cost > terms.capacity and wait(usage, terms) or floor(drainTime(excess - 1, usage, terms)))
  end,
  join = function (usage, terms) addTicket(usage, terms.id, terms.cost) end,
  mend = function (usage, terms)
    local own = costOf(usage.tail, terms.id)
    if own < terms.held and terms.pending == 0 then return addTicket(usage, terms.id, terms.held - own) end
    takeTickets(usage, terms.id, own - terms.held - terms.pending, true)
  end,
  infer = function (usage, terms)
    local level = max(0, usage.used) + usage.a
    terms.windowMs, terms.max = max(1, usage.expiresAt - usage.since), level > 0 and level or 1
  end
}`,

  luaShortcut: `
function (now, since, used, waiting, cost, limit, windowMs, terms)
  local backlog = floor(used * windowMs + 0.5) - (now > since and now - since or 0) * limit
  used = (backlog > 0 and backlog / windowMs or 0) + cost
  local drainMs = floor(used * windowMs + 0.5) / limit
  local room = drainMs < 1 and terms.capacity + 1 or terms.capacity
  return now, used, waiting, backlog >= limit and -1 or room < limit and room or limit, ceil(drainMs)
end`
}
