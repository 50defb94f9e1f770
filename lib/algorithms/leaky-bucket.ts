import { wholeNumber } from '../schema.ts'
import { latestOfSum, type Limits, type Rate, type Terms, type Usage, type Values } from './algorithm.ts'
import { scaled } from './drain.ts'
import { max, timeWindow, windowLimits } from './fields.ts'
import { costOf, removeTickets, ticketsAhead } from './line.ts'

/** A waiter this late for its start is taken for dead, and the line moves on. */
const NO_SHOW_MS = 1000
/** Waiters that are no later than this catch up, so that late timers do not slow the pace. */
const CATCH_UP_MS = 100
/** After a longer stall the pace begins anew, and makes up only for what the clock's rounding loses. */
const ROUNDING_MS = 1

export interface Capacity {
  /** The total cost that may wait. */
  readonly capacity: number
}

const rate = (rule: Limits) => rule.max || 1

/** Milliseconds until the bucket, and then `ahead` of cost, have drained. */
const drainTime = (ahead: number, { since, used }: Usage, rule: Limits, now: number) =>
  since - now + (Math.max(0, scaled(used, rule.windowMs)) + ahead * rule.windowMs) / rate(rule)

const startBehind = (ahead: number, bucket: Usage, rule: Limits, now: number) =>
  Math.floor(drainTime(ahead, bucket, rule, now))

/** What is left at `now` of `amount` that began to drain at `since`. */
const undrained = (amount: number, since: number, rule: Limits, now: number) =>
  Math.max(0, amount - Math.max(0, now - since) * rate(rule) / rule.windowMs)

function wait (bucket: Usage, { rule, cost, place, owner }: Terms, _amount: number, now: number): number {
  if (cost === 0) return 0
  const tickets = place.waited ? ticketsAhead(bucket, owner.id) : bucket.line
  // A retry without a ticket comes from another policy's queue, or lost its ticket to a stall. It goes next.
  const ahead = place.waited && (!place.hasTicket || tickets === bucket.line) ? 0 : costOf(tickets)
  return Math.max(ahead > 0 ? 1 : 0, startBehind(ahead, bucket, rule, now))
}

/** Milliseconds until the line has room for a newcomer. */
export function waitForRoom (bucket: Usage, terms: Terms, now: number): number {
  const { rule, cost, place } = terms as Terms<Capacity>
  const excess = costOf(bucket.line) + cost - rule.capacity
  if (excess <= 0 || place.waited) return 0
  return Math.max(1, cost > rule.capacity ? wait(bucket, terms, cost, now) : startBehind(excess - 1, bucket, rule, now))
}

/** What has yet to drain, and what waits. `max` less `remaining` would not say, since that is room to wait. */
export const levelOf = ({ used, line }: Usage): number => Math.max(0, Math.ceil(used)) + costOf(line)

/**
 * Starts one unit of cost each `windowMs / max`. `used` is what had yet to drain at `since`; below 0, the
 * first waiter is late. During a pause, `since` is its end.
 */
export const leakyBucket: Rate<never, Capacity> = {
  name: 'leaky-bucket',
  holds: 'tickets',
  fields: { max, timeWindow, capacity: wholeNumber(0) },
  paceFields: ['max', 'timeWindow'],

  limits (values: Values & Partial<Capacity>) {
    const { max, capacity = max } = values
    return { ...windowLimits(values), capacity, largestCost: Math.max(max, capacity) }
  },

  advance (bucket, { rule, owner }, now, pausedUntil) {
    const { line } = bucket
    const since = Math.max(now, pausedUntil)
    let backlog = scaled(bucket.used, rule.windowMs) - Math.max(0, since - bucket.since) * rate(rule)
    if (since > now) backlog = Math.max(0, backlog)
    while (bucket.line !== undefined && backlog < -NO_SHOW_MS * rate(rule) && bucket.line[0].id !== owner.id) {
      const [{ id, cost }] = bucket.line
      const missed = Math.min(cost, Math.ceil((-NO_SHOW_MS * rate(rule) - backlog) / rule.windowMs))
      removeTickets(bucket, id, missed)
      backlog += missed * rule.windowMs
    }
    bucket.since = since
    bucket.used = (bucket.line === undefined ? Math.max(0, backlog) : backlog) / rule.windowMs
    return bucket.line !== line
  },

  remaining (bucket, rule, now) {
    const isIdle = bucket.line === undefined && startBehind(0, bucket, rule, now) === 0
    return Math.min(rule.max, rule.capacity - costOf(bucket.line) + (isIdle ? 1 : 0))
  },

  wait,

  startIn: (bucket, { rule }, now) => startBehind(0, bucket, rule, now),

  lifetime: (bucket, { rule }, now) => Math.ceil(drainTime(costOf(bucket.line), bucket, rule, now)),

  spend (bucket, { rule }, amount) {
    const perMs = rate(rule) / rule.windowMs
    bucket.used = (bucket.used < -CATCH_UP_MS * perMs ? -ROUNDING_MS * perMs : bucket.used) + amount
  },

  // Only the part of its own time that has not passed, since the rest of `used` is a later request's.
  refund (bucket, rule, amount, spentAt, now) {
    if (bucket.used > 0) bucket.used = Math.max(0, bucket.used - undrained(amount, spentAt, rule, now))
  },

  latestCharges: latestOfSum,

  backdate (bucket, rule, { charges: [[at, amount, ahead = 0]] }, fit, now) {
    const backlog = Math.max(0, bucket.used)
    const room = Math.max(rule.max, rule.capacity) - backlog
    bucket.used = backlog + fit(Math.min(amount, undrained(amount + ahead, at, rule, now)), room)
  },

  infer: ({ since, used, line }, expiresAt) =>
    ({ windowMs: Math.max(1, expiresAt - since), max: Math.max(0, used) + costOf(line) || 1 })
}
