// The order in which processes that wait for one key are served. Without it, a process with a backlog would take each
// freed unit before another has heard of it. A ticket spends nothing.
//
// In a leaky bucket every waiter has a ticket, and those that one process takes in a row are one entry. With any other
// algorithm a process has one ticket, for its first waiter, and those behind it leave room for that.

interface Ticket {
  /** Names the process. */
  readonly id: string
  readonly cost: number
  /** Only for a first waiter: from when room is left for it, and when its process is taken for dead. */
  readonly dueAt?: number
  readonly expiresAt?: number
}

/** Never empty. */
export type Line = readonly Ticket[]

interface Key {
  line: Line | undefined
}

/** A process with a first waiter in line asks at least this often. */
export const RENEW_MS = 1000
const GRACE_MS = 500
/** Up to this many waiters, a leaky bucket's order between processes is exact. */
const EXACT_UP_TO = 64
/** In a longer line a ticket joins its process's last entry, if that passes no more than this part of the line. */
const MAY_PASS = 1 / 16

const NOBODY: Line = []

export const costOf = (line = NOBODY): number => line.reduce((sum, { cost }) => sum + cost, 0)

export const ticketsOf = ({ line }: Key, id: string): number => costOf(line?.filter(ticket => ticket.id === id))

export function setLine (key: Key, line: Line): void {
  key.line = line.length > 0 ? line : undefined
}

/** The tickets before the process's first: all, if it has none. */
export function ticketsAhead ({ line = NOBODY }: Key, id: string): Line {
  const first = line.findIndex(ticket => ticket.id === id)
  return first < 0 ? line : line.slice(0, first)
}

export function addTicket (key: Key, id: string, cost: number): void {
  const { line = NOBODY } = key
  const last = line.findLastIndex(ticket => ticket.id === id)
  const passed = last < 0 ? Infinity : costOf(line.slice(last + 1))
  const joins = passed === 0 || (costOf(line) > EXACT_UP_TO * cost && passed <= costOf(line) * MAY_PASS)
  key.line = joins ? line.with(last, { id, cost: line[last].cost + cost }) : [...line, { id, cost }]
}

/** Removes up to `amount` of the process's tickets, from its first or from its last. */
export function removeTickets (key: Key, id: string, amount: number, from: 'first' | 'last' = 'first'): void {
  while (key.line !== undefined && amount > 0) {
    const { line } = key
    const index = line[from === 'first' ? 'findIndex' : 'findLastIndex'](ticket => ticket.id === id)
    if (index < 0) return
    const cost = line[index].cost - amount
    setLine(key, cost > 0 ? line.with(index, { id, cost }) : line.toSpliced(index, 1))
    amount = -cost
  }
}

/** Puts the process's first waiter at the back, or renews its ticket. It expects to fit in `waitMs`. */
export function standInLine (key: Key, id: string, cost: number, dueAt: number, waitMs: number, now: number): void {
  const { line = NOBODY } = key
  const index = ticketsAhead(key, id).length
  const expiresAt = now + Math.min(waitMs, RENEW_MS) + GRACE_MS
  key.line = line.toSpliced(index, 1, { id, cost, dueAt: line[index]?.dueAt ?? dueAt, expiresAt })
}
