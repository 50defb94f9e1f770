// The order in which processes get their turn on a key that they all wait for. Without it, a process with a backlog
// takes each freed unit at once, before another has heard of it. It is stored beside the key, under a name of its own.
import type { Algorithm, Limits, Terms, Usage } from './algorithm.ts'

/** A process that is this late for its turn is taken for dead. */
const GRACE_MS = 500
/** A process that is in line asks at least this often, so that a dead one's turn lapses soon. */
export const RENEW_MS = 1000
/** The process whose turn it is may book as far ahead as any other can, or those would always be there first. */
const LONGEST_LEAD_MS = 250

/** A process's first waiter. From `dueAt` on, the processes behind it leave room for its cost. */
type Turn = readonly [id: string, cost: number, dueAt: number, expiresAt: number]
export type Line = Usage<readonly Turn[]>

export interface TurnLimits {
  /** Names the process that asks. */
  readonly id: string
  /** How long after joining its turn is due. */
  readonly patienceMs: number
}

/** What the other processes' turns mean for a claim. */
export interface Precedence {
  /** The cost that it must leave room for. */
  readonly reserved: number
  /** Until the first of those turns lapses. */
  readonly lapsesInMs: number
  readonly leadMs: number
}

function replaceAll (line: Line, turns: readonly Turn[]): void {
  line.detail = turns.length > 0 ? turns : undefined
  line.since = turns.reduce((last, [,,, expiresAt]) => Math.max(last, expiresAt), 0)
}

export function precedenceOf ({ detail: turns = [] }: Line, terms: Terms<TurnLimits>, now: number): Precedence {
  const { rule: { id }, place: { waited: isFirstWaiter } } = terms
  const position = turns.findIndex(([other]) => other === id)
  const ahead = (position < 0 ? turns : turns.slice(0, position)).filter(([,, dueAt]) => dueAt <= now)
  return {
    reserved: ahead.reduce((sum, [, cost]) => sum + cost, 0),
    lapsesInMs: ahead.reduce((first, [,,, expiresAt]) => Math.min(first, expiresAt - now), Infinity),
    // A newcomer has no queue in which to wait for a booked turn.
    leadMs: isFirstWaiter && position === 0 && turns.length > 1 ? LONGEST_LEAD_MS : 0
  }
}

/** Joins at the back, or renews the process's turn. Its waiter expects to fit in `waitMs`. */
export function awaitTurn (line: Line, rule: TurnLimits, cost: number, waitMs: number, now: number): void {
  const { id, patienceMs } = rule
  const turns = line.detail ?? []
  const position = turns.findIndex(([other]) => other === id)
  const expiresAt = now + Math.min(waitMs, RENEW_MS) + GRACE_MS
  const turn = [id, cost, turns[position]?.[2] ?? now + patienceMs, expiresAt] as const
  replaceAll(line, position < 0 ? [...turns, turn] : turns.with(position, turn))
}

/** Gives whether the process had a turn. */
export function endTurn (line: Line, { id }: TurnLimits): boolean {
  const turns = line.detail ?? []
  replaceAll(line, turns.filter(([other]) => other !== id))
  return turns.length !== (line.detail?.length ?? 0)
}

/** No policy has it. Its claim costs nothing and always fits, and stands just ahead of the claim that it orders. */
export const turns: Algorithm<readonly Turn[], TurnLimits> = {
  name: 'turns',
  fields: {},
  paceFields: [],

  limits: values => ({ ...values as Limits & TurnLimits, windowMs: 0 }),

  advance (line, _terms, now) {
    replaceAll(line, line.detail?.filter(([,,, expiresAt]) => expiresAt > now) ?? [])
  },

  remaining: () => 0,
  wait: () => 0,
  lifetime: ({ since }, _terms, now) => Math.max(0, since - now),
  spend () {},
  resume () {},

  release (line, { rule }: Terms<TurnLimits>) {
    endTurn(line, rule)
  },

  // `usage.tail` holds the turns, each as ",id:cost:dueAt:expiresAt".
  lua: `
local TURN = '(,([^:]*):(%d+):(%d+):(%d+))'

-- Drops the lapsed turns, and puts 'own' in place of the process's. Gives whether it had one.
local function rewrite (usage, id, own)
  local live, last, hadTurn = {}, 0, false
  for turn, other, _, dueAt, expiresAt in string.gmatch(usage.tail, TURN) do
    if other == id then hadTurn, turn, expiresAt = true, own(tonumber(dueAt)) end
    if turn and tonumber(expiresAt) > now then live[#live + 1], last = turn, max(last, tonumber(expiresAt)) end
  end
  usage.tail, usage.since = table.concat(live), last
  return hadTurn
end

local function endTurn (usage, terms) return usage.tail ~= '' and rewrite(usage, terms.id, function () end) end

return {
  advance = function (usage) if usage.tail ~= '' then rewrite(usage) end end,
  remaining = function () return 0 end,
  wait = function () return 0 end,
  lifetime = function (usage) return max(0, usage.since - now) end,
  release = endTurn,
  endTurn = endTurn,
  precedence = function (usage, terms)
    local reserved, lapsesInMs, count, position = 0, math.huge, 0, nil
    for _, id, cost, dueAt, expiresAt in string.gmatch(usage.tail, TURN) do
      count = count + 1
      if id == terms.id then position = count end
      if not position and tonumber(dueAt) <= now then
        reserved, lapsesInMs = reserved + cost, min(lapsesInMs, expiresAt - now)
      end
    end
    return reserved, lapsesInMs, terms.waited and position == 1 and count > 1 and ${LONGEST_LEAD_MS} or 0
  end,
  awaitTurn = function (usage, terms, cost, waitMs)
    local expiresAt = now + min(waitMs, ${RENEW_MS}) + ${GRACE_MS}
    local function own (dueAt) return format(',%s:%d:%d:%d', terms.id, cost, dueAt, expiresAt), expiresAt end
    if rewrite(usage, terms.id, own) then return end
    usage.tail, usage.since = usage.tail .. own(now + terms.patienceMs), max(usage.since, expiresAt)
  end
}`
}
