import { clamp } from '../numbers.ts'
import { dynamic, oneOf, wholeNumber } from '../schema.ts'
import type { Limits, Rate, Usage, Values } from './algorithm.ts'
import { drained, scaled } from './drain.ts'
import { windowFields, windowLimits } from './fields.ts'

interface Refill {
  readonly refill: number
  readonly stepped: boolean
}

/**
 * `size` is the `max` under which it was last used. A bucket that shrinks is empty at worst, so what is missing beyond
 * that is `excused`. It counts again if the bucket grows, or two limits on one key would mint tokens.
 *
 * Refills repay the oldest charges first, and a refund must not repay them again. Two generations tell enough of that:
 * the charges since `newerFrom` come to `newer` and are untouched, those since `olderFrom` share the rest of `used`,
 * and earlier ones are repaid.
 */
type Bucket = [fullAt: number, size: number, excused: number, olderFrom: number, newerFrom: number, newer: number]
const NEVER_USED: Bucket = [0, 0, 0, 0, 0, 0]

function missing ({ used, detail = NEVER_USED }: Usage<Bucket>, { windowMs }: Limits): number {
  return detail[2] > 0 ? scaled(used - detail[2], windowMs) / windowMs : used
}

/** Gives what is left of `used` after a span, and the part of that span which has brought tokens. */
function refilled (used: number, elapsedMs: number, { stepped, windowMs, refill }: Limits & Refill): [number, number] {
  const counted = Math.max(0, stepped ? elapsedMs - elapsedMs % windowMs : elapsedMs)
  return [stepped ? used - counted / windowMs * refill : drained(used, counted * refill, windowMs), counted]
}

/** Milliseconds until `used` has fallen to `level`. */
function timeToReach (level: number, used: number, since: number, rule: Limits & Refill, now: number): number {
  if (used <= level) return 0
  // A level below 0 is that of several waiters in a row, and each step gives them a full bucket at most.
  const fromSince = rule.stepped
    ? Math.ceil((used - level) / (level < 0 ? Math.min(rule.refill, rule.max) : rule.refill)) * rule.windowMs
    : Math.ceil(scaled(used - level, rule.windowMs) / rule.refill)
  return Math.max(1, since + fromSince - now)
}

const wait: Rate<Bucket, Refill>['wait'] = (usage, { rule }, amount, now) =>
  timeToReach(rule.max - amount, missing(usage, rule), usage.since, rule, now)

/** `used` tokens were missing at `since`. */
export const tokenBucket: Rate<Bucket, Refill> = {
  name: 'token-bucket',
  fields: { ...windowFields, refill: dynamic(wholeNumber(1)), refillMode: oneOf('smooth', 'step') },
  paceFields: ['max', 'timeWindow', 'refill'],
  datesBySince: true,

  limits: (values: Values & { refillMode?: string }) => ({
    ...windowLimits(values),
    refill: Math.max(1, values.refill ?? values.max),
    stepped: values.refillMode === 'step'
  }),

  advance (usage, { rule, rule: { max } }, now) {
    let [fullAt, size, excused, olderFrom, newerFrom, newer] = usage.detail ?? NEVER_USED
    const [used, counted] = refilled(usage.used, now - usage.since, rule)
    usage.since = used > 0 ? usage.since + counted : now
    usage.used = Math.max(0, used)
    if (used > 0 && used >= newer && max === size && excused === 0) return
    if (used <= 0) fullAt = newerFrom = now
    if (used <= 0 || used < newer) [olderFrom, newerFrom, newer] = [newerFrom, usage.since, 0]
    const shrunkBy = max > 0 ? size - max : 0
    excused += Math.min(shrunkBy, Math.max(0, used - excused - max))
    usage.detail = [fullAt, max || size, clamp(excused, 0, usage.used), olderFrom, newerFrom, newer]
    return used > 0 && shrunkBy !== 0
  },

  remaining: (usage, rule) => rule.max - Math.ceil(missing(usage, rule)),

  wait,

  startIn: (usage, terms, now) => wait(usage, terms, terms.cost, now),

  lifetime: ({ used, since }, { rule }, now) => timeToReach(0, used, since, rule, now),

  resetIn: (usage, terms, now) => wait(usage, terms, terms.rule.max, now),

  spend (usage, _terms, amount) {
    usage.used += amount
    usage.detail![5] += amount
  },

  refund (usage, rule, amount, spentAt) {
    let [fullAt, size, excused, olderFrom, newerFrom, newer] = usage.detail!
    if (spentAt < olderFrom) return
    if (spentAt >= newerFrom) newer = Math.max(0, newer - amount)
    // A refill of no time rounds the fraction.
    usage.used = Math.max(newer, refilled(usage.used - amount, 0, rule)[0])
    usage.detail = [fullAt, size, Math.min(excused, usage.used), olderFrom, newerFrom, newer]
  },

  // One charge for each generation, and an empty one that dates the last refill.
  latestCharges ({ since, used, detail }, _rule, amount) {
    const [, , , olderFrom, newerFrom, newer] = detail!
    const left = Math.min(amount, used)
    const older = Math.max(0, left - newer)
    return used > 0 ? [[olderFrom, older, used - left], [newerFrom, left - older], [since, 0]] : []
  },

  // A full bucket takes over the time of the last refill, which keeps the steps where they were. Each generation
  // begins with the earlier of its two parts, so that no charge loses its refund.
  backdate (usage, rule, { charges: [[olderAt, older, ahead = 0], [newerAt, untouched], [at]] }, fit) {
    const [fullAt, size, excused, olderFrom, newerFrom, newer] = usage.detail!
    // The refills until the bucket was last full would have gone to the earlier charges, and then to these.
    const [left, counted] = refilled(ahead + older + untouched, fullAt - at, rule)
    if (left <= 0) return
    if (usage.used === 0) usage.since = at + counted
    const owed = Math.min(older + untouched, left)
    const added = fit(owed, rule.max - missing(usage, rule))
    usage.used += added
    usage.detail = [
      0, size, excused, Math.min(olderFrom, olderAt), Math.min(newerFrom, newerAt),
      newer + Math.max(0, untouched - owed + added)
    ]
  },

  infer: ({ since, used, detail = NEVER_USED }, expiresAt) =>
    ({ max: detail[1], windowMs: expiresAt - since, refill: used, stepped: false })
}
