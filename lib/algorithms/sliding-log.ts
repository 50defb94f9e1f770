import { clamp } from '../numbers.ts'
import {
  clear, maxLessUsed, totalOf, windowsAhead, type DatedCharge, type Limits, type Rate, type Usage
} from './algorithm.ts'
import { maxUpTo, windowFields, windowLimits } from './fields.ts'

const MAX_LENGTH = 100_000

/**
 * Charges in time order, as pairs of (time, running total). Running totals make the sum of any span one
 * subtraction, so no question about the log has to walk it. Pairs before `head` have expired.
 */
export interface Log {
  readonly head: number
  readonly pairs: number[]
}

const sizeOf = ({ pairs }: Log) => pairs.length / 2
const timeAt = ({ pairs }: Log, index: number) => pairs[2 * index]
const totalAt = ({ pairs }: Log, index: number) => pairs[2 * index + 1]
const lastTime = ({ pairs }: Log) => pairs[pairs.length - 2]
const lastTotal = ({ pairs }: Log) => pairs[pairs.length - 1]

/** The first live index whose time or total is above `bound`. Near the head it takes a step or two. */
function firstAbove (log: Log, valueAt: typeof timeAt, bound: number): number {
  let low = log.head
  let high = sizeOf(log)
  for (let stride = 1; low < high; stride *= 2) {
    const probe = Math.min(low + stride - 1, Math.floor((low + high) / 2))
    if (valueAt(log, probe) > bound) high = probe
    else low = probe + 1
  }
  return low
}

/** Adds a charge at the end. One that is not later than the last joins that. */
function append (usage: Usage<Log>, time: number, amount: number): void {
  const log = usage.detail!
  if (usage.used === 0) usage.detail = { head: 0, pairs: [time, amount] }
  else if (time <= lastTime(log)) log.pairs[log.pairs.length - 1] += amount
  else log.pairs.push(time, lastTotal(log) + amount)
  usage.used += amount
}

/** The charges of the pairs from `first` on. */
function chargesFrom ({ used, detail: log }: Usage<Log>, first: number): DatedCharge[] {
  const totalBefore = (index: number) => index > log!.head ? totalAt(log!, index - 1) : lastTotal(log!) - used
  return Array.from({ length: sizeOf(log!) - first }, (_, offset) =>
    [timeAt(log!, first + offset), totalAt(log!, first + offset) - totalBefore(first + offset)])
}

/** Takes the charges from `first` on out of the log, for the caller to alter and append again. */
function cut (usage: Usage<Log>, first: number): DatedCharge[] {
  const charges = chargesFrom(usage, first)
  usage.used -= totalOf(charges)
  usage.detail!.pairs.length = 2 * first
  return charges
}

/** The time under which a charge made `now` is logged. `since` is the key's first charge. */
type Stamp<Own> = (since: number, rule: Limits & Own, now: number) => number

/** Each charge comes back one window after its stamp. */
export function stampedLog<Own> (stamp: Stamp<Own>): Omit<Rate<Log, Own>, 'name' | 'fields' | 'limits'> {
  return {
    paceFields: ['timeWindow'],
    dateOf: ({ used, detail: log }, now) => used > 0 ? Math.max(now, lastTime(log!)) : now,

    advance (usage, { rule }, now) {
      const log = usage.detail
      const expired = now - rule.windowMs
      if (log === undefined || usage.used === 0 || lastTime(log) <= expired) return clear(usage)
      if (timeAt(log, log.head) > expired) return
      const head = firstAbove(log, timeAt, expired)
      usage.used = lastTotal(log) - totalAt(log, head - 1)
      // Expired pairs go once they are half of all, which spreads the copying thinly.
      usage.detail = head * 2 > sizeOf(log) ? { head: 0, pairs: log.pairs.slice(2 * head) } : { head, pairs: log.pairs }
    },

    remaining: maxLessUsed,

    wait ({ used, detail: log }, { rule }, amount, now) {
      if (used + amount <= rule.max) return 0
      const windows = windowsAhead(amount, rule.max)
      const mayStay = rule.max - (amount - windows * rule.max)
      if (log === undefined || used <= mayStay) return windows * rule.windowMs
      const lastToGo = firstAbove(log, totalAt, Math.ceil(lastTotal(log) - mayStay) - 1)
      return timeAt(log, lastToGo) + (windows + 1) * rule.windowMs - now
    },

    lifetime: ({ used, detail: log }, { rule }, now) => used > 0 ? lastTime(log!) + rule.windowMs - now : 0,

    spend (usage, { rule }, amount, now) {
      if (usage.used === 0) usage.since = now
      append(usage, stamp(usage.since, rule, now), amount)
    },

    refund (usage, _rule, amount, spentAt) {
      const log = usage.detail
      if (log === undefined) return
      const end = firstAbove(log, timeAt, spentAt)
      if (end === log.head) return
      const first = firstAbove(log, totalAt, totalAt(log, end - 1) - amount)
      const charges = cut(usage, first)
      // Only the earliest of the refunded charges can keep a part.
      const refunded = charges.splice(0, end - first)
      const kept = totalOf(refunded) - amount
      if (kept > 0) append(usage, refunded[0][0], kept)
      for (const [at, each] of charges) append(usage, at, each)
    },

    latestCharges (usage, _rule, amount) {
      const log = usage.detail
      if (log === undefined) return []
      const first = firstAbove(log, totalAt, lastTotal(log) - amount)
      const charges = chargesFrom(usage, first)
      return charges.with(0, [charges[0][0], Math.min(charges[0][1], amount - lastTotal(log) + totalAt(log, first))])
    },

    // Where not all fit, the oldest are kept: a `Retry-After` was given by them.
    backdate (usage, rule, { charges, overdraft }, fit, now) {
      const live = charges.filter(([at]) => at > now - rule.windowMs)
      if (live.length === 0) return
      const total = totalOf(live)
      const added = fit(total, rule.max - usage.used)
      // What has no room is cut from the latest, but for as many as may overdraw: those must not expire early.
      let [room, excess] = [added - overdraft, total - added]
      if (usage.used === 0) usage.since = live[0][0]
      const merged = usage.used === 0 ? [] : cut(usage, firstAbove(usage.detail!, timeAt, live[0][0]))
      for (const [at, amount] of live) {
        const dropped = clamp(amount - room, 0, Math.min(excess, amount))
        if (dropped < amount) merged.push([at, amount - dropped])
        excess -= dropped
        room -= amount
      }
      for (const [at, amount] of merged.sort(([one], [other]) => one - other)) append(usage, at, amount)
    },

    infer: ({ detail: log }, expiresAt) => (log ? { windowMs: expiresAt - lastTime(log) } : {}) as Partial<Limits & Own>
  }
}

/** Exact: never more than `max` in any span of one window's length. */
export const slidingLog: Rate<Log> = {
  name: 'sliding-log',
  fields: { ...windowFields, max: maxUpTo(MAX_LENGTH) },
  limits: windowLimits,
  ...stampedLog((_since, _rule, now) => now)
}
