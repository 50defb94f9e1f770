import type { Algorithm, Charge, Rule, Usage } from './algorithm.ts'
import { drainLua, scaled } from './drain.ts'

/** A waiter this late for its turn is taken for dead, and the line moves on. */
const NO_SHOW_MS = 1000
/** A waiter this late still counts as on time, so that late timers do not slow the pace. */
const TIMER_SLACK_MS = 1

export interface Line {
  /** The tickets' total cost. */
  readonly waiting: number
  readonly tickets: Array<{ readonly id: string, readonly cost: number }>
}

type Bucket = Usage<Line>

const rate = (rule: Rule): number => Math.max(1, rule.max)

/** The millisecond in which the turn comes of a request that has `ahead` of cost before it. */
function turnIn (ahead: number, { used }: Bucket, rule: Rule): number {
  return Math.floor((Math.max(0, scaled(used, rule.windowMs)) + ahead * rule.windowMs) / rate(rule))
}

function ticketIndex ({ detail: line }: Bucket, { id, waited }: Charge): number {
  return line !== undefined && waited ? line.tickets.findIndex(ticket => ticket.id === id) : -1
}

function wait (bucket: Bucket, charge: Charge): number {
  if (charge.cost === 0) return 0
  // One that has waited and holds no ticket comes from another policy's line, or lost it to a stall. It goes next.
  let ahead = charge.waited ? 0 : bucket.detail?.waiting ?? 0
  for (let index = ticketIndex(bucket, charge) - 1; index >= 0; index--) ahead += bucket.detail!.tickets[index].cost
  return Math.max(ahead > 0 ? 1 : 0, turnIn(ahead, bucket, charge.rule))
}

function withoutTicket (line: Line | undefined, id: string): Line | undefined {
  const index = line?.tickets.findIndex(ticket => ticket.id === id) ?? -1
  if (line === undefined || index < 0) return line
  const { cost } = index === 0 ? line.tickets.shift()! : line.tickets.splice(index, 1)[0]
  return line.tickets.length > 0 ? { waiting: line.waiting - cost, tickets: line.tickets } : undefined
}

/**
 * Starts one unit of cost each `windowMs / max`. `used` is what had yet to drain at `since`; below 0, the
 * first waiter is late. Waiters hold tickets, which spend nothing but keep their order across processes.
 */
export const leakyBucket: Algorithm<Line> = {
  name: 'leaky-bucket',

  advance ({ since, used, detail: line }, { rule, id }, now) {
    let backlog = scaled(used, rule.windowMs) - Math.max(0, now - since) * rate(rule)
    if (line !== undefined) {
      let { waiting, tickets } = line
      let missed = 0
      for (; missed < tickets.length && tickets[missed].id !== id && backlog < -NO_SHOW_MS * rate(rule); missed++) {
        backlog += tickets[missed].cost * rule.windowMs
        waiting -= tickets[missed].cost
      }
      if (missed > 0) line = missed < tickets.length ? { waiting, tickets: tickets.slice(missed) } : undefined
    }
    return { since: now, used: (line === undefined ? Math.max(0, backlog) : backlog) / rule.windowMs, detail: line }
  },

  remaining (bucket, rule) {
    const idle = bucket.detail === undefined && turnIn(0, bucket, rule) === 0
    return Math.min(rule.max, rule.capacity - (bucket.detail?.waiting ?? 0) + (idle ? 1 : 0))
  },

  wait,

  lifetime ({ used, detail: line }, rule) {
    return Math.ceil((Math.max(0, scaled(used, rule.windowMs)) + (line?.waiting ?? 0) * rule.windowMs) / rate(rule))
  },

  spend ({ since, used, detail: line }, { rule, cost, id }) {
    const onTime = Math.max(used, -TIMER_SLACK_MS * rate(rule) / rule.windowMs)
    return { since, used: onTime + cost, detail: withoutTicket(line, id) }
  },

  // Only the part of its own turn that has not passed, since the rest of `used` is a later request's.
  refund (bucket, { rule, cost, spentAt }, now) {
    const unspent = Math.max(0, cost - Math.max(0, now - spentAt) * rate(rule) / rule.windowMs)
    return bucket.used > 0 ? { ...bucket, used: Math.max(0, bucket.used - unspent) } : bucket
  },

  release: (bucket, { id }) => ({ ...bucket, detail: withoutTicket(bucket.detail, id) }),

  line: {
    waitForPlace (bucket, charge) {
      const { rule, cost } = charge
      const excess = (bucket.detail?.waiting ?? 0) + cost - rule.capacity
      if (excess <= 0 || charge.waited) return 0
      if (cost > rule.capacity) return Math.max(1, wait(bucket, charge))
      let ahead = 0
      for (const ticket of bucket.detail!.tickets) {
        if (ahead + ticket.cost >= excess) break
        ahead += ticket.cost
      }
      return Math.max(1, turnIn(ahead, bucket, rule))
    },

    join (bucket, charge) {
      // A late ticket would be behind those of waiters who, in their process, are behind this one.
      if (charge.waited) return bucket
      const { waiting, tickets } = bucket.detail ?? { waiting: 0, tickets: [] }
      tickets.push({ id: charge.id, cost: charge.cost })
      return { ...bucket, detail: { waiting: waiting + charge.cost, tickets } }
    }
  },

  // `usage.a` is the waiting cost, and `usage.tail` the tickets, each as ",id:cost".
  lua: `
${drainLua}

local TICKET = ',([^:]*):(%d+)'

local function rate (rule) return max(1, rule.max) end

local function turnIn (ahead, usage, rule)
  return floor((max(0, scaled(usage.used, rule.windowMs)) + ahead * rule.windowMs) / rate(rule))
end

local function ticketAt (usage, charge) return string.find(usage.tail, ',' .. charge.id .. ':', 1, true) end

local function wait (usage, charge)
  if charge.cost == 0 then return 0 end
  local ahead, position = charge.waited and 0 or usage.a, charge.waited and ticketAt(usage, charge)
  if position then
    for _, cost in string.gmatch(string.sub(usage.tail, 1, position - 1), TICKET) do ahead = ahead + cost end
  end
  return max(ahead > 0 and 1 or 0, turnIn(ahead, usage, charge.rule))
end

local function release (usage, charge)
  local position = usage.tail ~= '' and ticketAt(usage, charge)
  if not position then return end
  local _, last, _, cost = string.find(usage.tail, TICKET, position)
  usage.a, usage.tail = usage.a - cost, string.sub(usage.tail, 1, position - 1) .. string.sub(usage.tail, last + 1)
end

return {
  advance = function (usage, charge)
    local rule, passed = charge.rule, 0
    local backlog = scaled(usage.used, rule.windowMs) - max(0, now - usage.since) * rate(rule)
    while passed < #usage.tail and backlog < -${NO_SHOW_MS} * rate(rule) do
      local _, last, id, cost = string.find(usage.tail, TICKET, passed + 1)
      if id == charge.id then break end
      backlog, usage.a, passed = backlog + cost * rule.windowMs, usage.a - cost, last
    end
    if passed > 0 then usage.tail = string.sub(usage.tail, passed + 1) end
    usage.since, usage.used = now, (usage.tail == '' and max(0, backlog) or backlog) / rule.windowMs
  end,
  remaining = function (usage, rule)
    local idle = usage.tail == '' and turnIn(0, usage, rule) == 0
    return min(rule.max, rule.capacity - usage.a + (idle and 1 or 0))
  end,
  wait = wait,
  lifetime = function (usage, rule)
    return ceil((max(0, scaled(usage.used, rule.windowMs)) + usage.a * rule.windowMs) / rate(rule))
  end,
  spend = function (usage, charge)
    usage.used = max(usage.used, -${TIMER_SLACK_MS} * rate(charge.rule) / charge.rule.windowMs) + charge.cost
    release(usage, charge)
  end,
  refund = function (usage, charge)
    local unspent = max(0, charge.cost - max(0, now - charge.spentAt) * rate(charge.rule) / charge.rule.windowMs)
    if usage.used > 0 then usage.used = max(0, usage.used - unspent) end
  end,
  release = release,
  -- A client may send a call again after a lost reply, so a ticket that is already there is no newcomer.
  line = {
    waitForPlace = function (usage, charge)
      local excess, ahead = usage.a + charge.cost - charge.rule.capacity, 0
      if excess <= 0 or charge.waited or ticketAt(usage, charge) then return 0 end
      if charge.cost > charge.rule.capacity then return max(1, wait(usage, charge)) end
      for _, cost in string.gmatch(usage.tail, TICKET) do
        if ahead + cost >= excess then break end
        ahead = ahead + cost
      end
      return max(1, turnIn(ahead, usage, charge.rule))
    end,
    join = function (usage, charge)
      if charge.waited or ticketAt(usage, charge) then return end
      usage.a, usage.tail = usage.a + charge.cost, usage.tail .. string.format(',%s:%d', charge.id, charge.cost)
    end
  }
}`
}
