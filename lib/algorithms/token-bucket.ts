import { dynamic, oneOf, wholeNumber } from '../schema.ts'
import { fitting, latestOfSum, type Limits, type Rate, type Usage, type Values } from './algorithm.ts'
import { drained, scaled } from './drain.ts'
import { windowFields, windowLimits } from './fields.ts'

interface Refill {
  readonly refill: number
  readonly stepped: boolean
}

/** When the bucket was last full, and the `max` that it had when it was last used. */
type Bucket = readonly [fullAt: number, size: number]
const NEVER_USED: Bucket = [0, 0]

/** Milliseconds until no more than `level` tokens are missing. */
function timeToReach (level: number, { since, used }: Usage, rule: Limits & Refill, now: number): number {
  if (used <= level) return 0
  // A level below 0 is that of several waiters in a row, and each step gives them a full bucket at most.
  const fromSince = rule.stepped
    ? Math.ceil((used - level) / (level < 0 ? Math.min(rule.refill, rule.max) : rule.refill)) * rule.windowMs
    : Math.ceil(scaled(used - level, rule.windowMs) / rule.refill)
  return Math.max(1, since + fromSince - now)
}

/** `used` tokens were missing at `since`. */
export const tokenBucket: Rate<Bucket, Refill> = {
  name: 'token-bucket',
  fields: { ...windowFields, refill: dynamic(wholeNumber(1)), refillMode: oneOf('smooth', 'step') },
  paceFields: ['max', 'timeWindow', 'refill'],

  limits: (values: Values & { refillMode?: string }) => ({
    ...windowLimits(values),
    refill: Math.max(1, values.refill ?? values.max),
    stepped: values.refillMode === 'step'
  }),

  advance (usage, { rule: { max, windowMs, refill, stepped } }, now) {
    const [fullAt, size] = usage.detail ?? NEVER_USED
    // A bucket that shrinks is empty at worst. Only an overdraft is carried over.
    const missing = max > 0 && max < size ? Math.min(usage.used, max + Math.max(0, usage.used - size)) : usage.used
    const elapsed = Math.max(0, now - usage.since)
    const counted = stepped ? Math.floor(elapsed / windowMs) * windowMs : elapsed
    const used = stepped ? missing - counted / windowMs * refill : drained(missing, counted * refill, windowMs)
    usage.since = used > 0 ? usage.since + counted : now
    usage.used = Math.max(0, used)
    if (used <= 0 || max !== size) usage.detail = [used > 0 ? fullAt : now, max || size]
  },

  remaining: ({ used }, { max }) => max - Math.ceil(used),

  wait: (usage, { rule }, amount, now) => timeToReach(rule.max - amount, usage, rule, now),

  startIn: (usage, { rule, cost }, now) => timeToReach(rule.max - cost, usage, rule, now),

  lifetime: (usage, { rule }, now) => timeToReach(0, usage, rule, now),

  spend (usage, _terms, amount) {
    usage.used += amount
  },

  // A bucket that has been full since the charge has already given it back.
  refund (usage, _rule, amount, spentAt) {
    if (spentAt >= usage.detail![0]) usage.used = Math.max(0, usage.used - amount)
  },

  latestCharges: latestOfSum,

  // A full bucket takes over the time of the last refill, which keeps the steps where they were.
  backdate (usage, { max }, [[at, amount]], overdraft) {
    if (usage.used === 0) usage.since = at
    usage.detail = [0, usage.detail![1]]
    usage.used += fitting(amount, max - usage.used, overdraft)
  },

  infer: ({ since, used, detail = NEVER_USED }, expiresAt) =>
    ({ max: detail[1], windowMs: expiresAt - since, refill: used, stepped: false })
}
