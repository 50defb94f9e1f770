import { clamp } from '../numbers.ts'
import { dynamic, oneOf, wholeNumber } from '../schema.ts'
import { latestOfSum, type Limits, type Rate, type Usage, type Values } from './algorithm.ts'
import { drained, scaled } from './drain.ts'
import { windowFields, windowLimits } from './fields.ts'

export interface Refill {
  readonly refill: number
  readonly stepped: boolean
}

/**
 * Refills repay the oldest charges first, and a refund must not repay them again. Two generations of charges tell
 * enough of that: the newer is closed once a refill has reached it, by which time all before it are repaid.
 */
export interface Bucket {
  /** When it was last full, or 0 once a sync has added charges from before then. */
  fullAt: number
  /** The `max` under which it was last used. */
  size: number
  /** A bucket that shrinks is empty at worst. This is missing beyond that, and counts again if the bucket grows. */
  excused: number
  olderFrom: number
  newerFrom: number
  /** What the charges since `newerFrom` come to. */
  newer: number
  /** What both generations came to at the last charge. Refills since then could have gone to what is not refunded. */
  owed: number
}

export const full = (at: number, size: number): Bucket =>
  ({ fullAt: at, size, excused: 0, olderFrom: at, newerFrom: at, newer: 0, owed: 0 })

function missing ({ used, detail }: Usage<Bucket>, { windowMs }: Limits): number {
  return detail?.excused ? scaled(used - detail.excused, windowMs) / windowMs : used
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

function spend (usage: Usage<Bucket>, _terms: unknown, amount: number): void {
  const bucket = usage.detail!
  if (usage.used < bucket.newer) {
    bucket.olderFrom = bucket.newerFrom
    bucket.newerFrom = usage.since
    bucket.newer = 0
  }
  bucket.newer += amount
  bucket.owed = usage.used += amount
}

/** `used` tokens were missing at `since`. */
export const tokenBucket: Rate<Bucket, Refill> = {
  name: 'token-bucket',
  fields: { ...windowFields, refill: dynamic(wholeNumber(1)), refillMode: oneOf('smooth', 'step') },
  paceFields: ['max', 'timeWindow', 'refill'],
  dateOf: usage => usage.since,

  limits: (values: Values & { refillMode?: string }) => ({
    ...windowLimits(values),
    refill: Math.max(1, values.refill ?? values.max),
    stepped: values.refillMode === 'step'
  }),

  advance (usage, { rule, rule: { max } }, now) {
    const [used, counted] = refilled(usage.used, now - usage.since, rule)
    usage.since = used > 0 ? usage.since + counted : now
    usage.used = Math.max(0, used)
    if (used <= 0) usage.detail = full(now, max)
    const bucket = usage.detail!
    const shrunkBy = max > 0 ? bucket.size - max : 0
    if (shrunkBy === 0 && bucket.excused === 0) return
    const excused = bucket.excused + Math.min(shrunkBy, Math.max(0, used - bucket.excused - max))
    usage.detail = { ...bucket, size: max || bucket.size, excused: clamp(excused, 0, used) }
    return shrunkBy !== 0
  },

  remaining: (usage, rule) => rule.max - Math.ceil(missing(usage, rule)),

  wait,

  startIn: (usage, terms, now) => wait(usage, terms, terms.cost, now),

  lifetime: ({ used, since }, { rule }, now) => timeToReach(0, used, since, rule, now),

  resetIn: (usage, terms, now) => wait(usage, terms, terms.rule.max, now),

  spend,

  refund (usage, rule, amount, spentAt) {
    const bucket = usage.detail!
    if (spentAt < bucket.olderFrom) return
    if (spentAt >= bucket.newerFrom) bucket.newer = Math.max(0, bucket.newer - amount)
    // What is not the newer generation's is all that the older one can get back.
    const given = Math.min(amount, bucket.owed - bucket.newer)
    bucket.owed -= given
    // A refill of no time rounds the fraction.
    usage.used = Math.max(0, refilled(usage.used - given, 0, rule)[0])
    bucket.excused = Math.min(bucket.excused, usage.used)
  },

  latestCharges: latestOfSum,

  // A full bucket takes over the time of the last refill, which keeps the steps where they were.
  backdate (usage, rule, { charges: [[at, amount, ahead = 0]] }, fit) {
    // The refills until the bucket was last full would have gone to the earlier charges, and then to these.
    const [left, counted] = refilled(amount + ahead, usage.detail!.fullAt - at, rule)
    if (left <= 0) return
    if (usage.used === 0) usage.detail = full(usage.since = at + counted, rule.max)
    usage.detail!.fullAt = 0
    spend(usage, rule, fit(Math.min(amount, left), rule.max - missing(usage, rule)))
  },

  infer: ({ since, used, detail }, expiresAt) =>
    ({ max: detail?.size ?? 0, windowMs: expiresAt - since, refill: used, stepped: false })
}
