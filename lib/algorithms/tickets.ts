// The queue that a leaky bucket keeps in its store. A ticket spends nothing, but holds a waiter's place among all
// processes. The tickets that one owner takes in a row are one entry, so the cost of a call does not grow with them.

/** Up to this many waiters, the order between processes is exact. */
const EXACT_UP_TO = 64
/** In a longer queue a ticket joins its owner's last entry, if that passes no more than this part of the queue. */
const MAY_PASS = 1 / 16

export interface Tickets {
  /** Their total cost. */
  readonly waiting: number
  readonly tickets: ReadonlyArray<{ readonly id: string, readonly cost: number }>
}

export const costOf = (tickets: Tickets['tickets']): number => tickets.reduce((sum, { cost }) => sum + cost, 0)

/** The cost ahead of the owner's first ticket, or 0 if it has none. */
export function costAhead (queue: Tickets | undefined, id: string): number {
  const first = queue?.tickets.findIndex(ticket => ticket.id === id) ?? 0
  return first > 0 ? costOf(queue!.tickets.slice(0, first)) : 0
}

export function withTicket (queue: Tickets | undefined, id: string, cost: number): Tickets {
  const { waiting, tickets } = queue ?? { waiting: 0, tickets: [] }
  const last = tickets.findLastIndex(ticket => ticket.id === id)
  const passed = last < 0 ? Infinity : costOf(tickets.slice(last + 1))
  const joins = passed === 0 || (waiting > EXACT_UP_TO * cost && passed <= waiting * MAY_PASS)
  return {
    waiting: waiting + cost,
    tickets: joins ? tickets.with(last, { id, cost: tickets[last].cost + cost }) : [...tickets, { id, cost }]
  }
}

/** Takes up to `amount` of the owner's tickets, from its first or from its last. */
export function withoutTickets (
  queue: Tickets | undefined, id: string, amount: number, from: 'first' | 'last'
): Tickets | undefined {
  while (queue !== undefined && amount > 0) {
    const { waiting, tickets } = queue
    const index = tickets[from === 'first' ? 'findIndex' : 'findLastIndex'](ticket => ticket.id === id)
    if (index < 0) break
    const taken = Math.min(amount, tickets[index].cost)
    const cost = tickets[index].cost - taken
    const rest = cost > 0 ? tickets.with(index, { id, cost }) : tickets.toSpliced(index, 1)
    queue = rest.length > 0 ? { waiting: waiting - taken, tickets: rest } : undefined
    amount -= taken
  }
  return queue
}

/** `usage.a` is the waiting cost, and `usage.tail` the entries, each as ",id:cost". */
export const ticketsLua = `
local TICKET = ',([^:]*):(%d+)'

local function costOf (tickets, id)
  local sum = 0
  for owner, cost in string.gmatch(tickets, TICKET) do
    if not id or owner == id then sum = sum + cost end
  end
  return sum
end

local function entryOf (usage, id, last)
  local start, found = ',' .. id .. ':', nil
  repeat
    local position = find(usage.tail, start, (found or 0) + 1, true)
    found = position or found
  until not (position and last)
  return found
end

-- Adds to the entry at a position, or takes from it. Gives the change that was made.
local function alter (usage, position, change)
  local _, last, id, cost = find(usage.tail, TICKET, position)
  change = max(change, -cost)
  local entry = cost + change > 0 and format(',%s:%d', id, cost + change) or ''
  usage.a, usage.tail = usage.a + change, sub(usage.tail, 1, position - 1) .. entry .. sub(usage.tail, last + 1)
  return change
end

local function costAhead (usage, id)
  local first = entryOf(usage, id)
  return first and first > 1 and costOf(sub(usage.tail, 1, first - 1)) or 0
end

local function addTicket (usage, id, cost)
  local last = entryOf(usage, id, true)
  local passed = last and costOf(sub(usage.tail, select(2, find(usage.tail, TICKET, last)) + 1)) or math.huge
  if passed == 0 or (usage.a > ${EXACT_UP_TO} * cost and passed <= usage.a * ${MAY_PASS}) then
    alter(usage, last, cost)
  else
    usage.a, usage.tail = usage.a + cost, usage.tail .. format(',%s:%d', id, cost)
  end
end

local function takeTickets (usage, id, amount, fromLast)
  while amount > 0 do
    local position = entryOf(usage, id, fromLast)
    if not position then return end
    amount = amount + alter(usage, position, -amount)
  end
end`
