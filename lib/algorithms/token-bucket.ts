import { clamp } from '../numbers.ts'
import { dynamic, oneOf, wholeNumber } from '../schema.ts'
import { addToSum, latestOfSum, type Limits, type Rate, type Usage, type Values } from './algorithm.ts'
import { drained, scaled } from './drain.ts'
import { windowFields, windowLimits } from './fields.ts'

interface Refill {
  readonly refill: number
  readonly stepped: boolean
}

/** At `at`, refills had brought `used` down to `level`. Earlier charges can get back no more than that. */
type Low = readonly [at: number, level: number]
const MAX_LOWS = 8

/**
 * `size` is the `max` under which it was last used. A bucket that shrinks is empty at worst, so what is missing beyond
 * that is `excused`. It counts again if the bucket grows, or two limits on one key would mint tokens.
 */
type Bucket = readonly [fullAt: number, size: number, excused: number, lows?: Low[]]
const NEVER_USED: Bucket = [0, 0, 0]

function missing ({ used, detail = NEVER_USED }: Usage<Bucket>, { windowMs }: Limits): number {
  return detail[2] > 0 ? scaled(used - detail[2], windowMs) / windowMs : used
}

/** Gives what is left of `used` after a span, and the part of that span which has brought tokens. */
function refilled (used: number, elapsedMs: number, { stepped, windowMs, refill }: Limits & Refill): [number, number] {
  const counted = Math.max(0, stepped ? elapsedMs - elapsedMs % windowMs : elapsedMs)
  return [stepped ? used - counted / windowMs * refill : drained(used, counted * refill, windowMs), counted]
}

/**
 * A new low makes the higher ones needless. To keep a key small, one too many leaves where its neighbours are nearest.
 * Refunds then stop at the next one, which is higher by a quarter of `used` at most.
 */
function withLow (lows: Low[], at: number, level: number): Low[] {
  const kept = lows.filter(low => low[1] < level)
  if (kept.push([at, level]) <= MAX_LOWS) return kept
  const gapAt = (index: number) => kept[index + 1][1] - (index && kept[index - 1][1])
  let nearest = 0
  for (let index = 1; index < MAX_LOWS; index++) if (gapAt(index) < gapAt(nearest)) nearest = index
  return kept.toSpliced(nearest, 1)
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
  datesByWindow: true,

  limits: (values: Values & { refillMode?: string }) => ({
    ...windowLimits(values),
    refill: Math.max(1, values.refill ?? values.max),
    stepped: values.refillMode === 'step'
  }),

  advance (usage, { rule, rule: { max } }, now) {
    const [fullAt, size, wasExcused, lows = []] = usage.detail ?? NEVER_USED
    const [used, counted] = refilled(usage.used, now - usage.since, rule)
    usage.since = used > 0 ? usage.since + counted : now
    usage.used = Math.max(0, used)
    if (used > 0 && counted === 0 && max === size && wasExcused === 0) return
    const shrunkBy = max > 0 ? size - max : 0
    const excused = wasExcused + Math.min(shrunkBy, Math.max(0, used - wasExcused - max))
    usage.detail = used > 0
      ? [fullAt, max || size, clamp(excused, 0, used), counted > 0 ? withLow(lows, usage.since, used) : lows]
      : [now, max || size, 0]
    return used > 0 && shrunkBy !== 0
  },

  remaining: (usage, rule) => rule.max - Math.ceil(missing(usage, rule)),

  wait,

  startIn: (usage, terms, now) => wait(usage, terms, terms.cost, now),

  lifetime: ({ used, since }, { rule }, now) => timeToReach(0, used, since, rule, now),

  resetIn: (usage, terms, now) => wait(usage, terms, terms.rule.max, now),

  spend: addToSum,

  // Gives back no more than the lowest of the lows since the charge. Refills have already given back the rest.
  refund (usage, rule, amount, spentAt) {
    const [fullAt, size, excused, lows = []] = usage.detail!
    if (spentAt < fullAt) return
    const lowered = lows.map(([at, level]): Low => {
      if (at <= spentAt) return [at, level]
      amount = Math.min(amount, level)
      return [at, level - amount]
    })
    // A refill of no time rounds the fraction.
    usage.used = Math.max(0, refilled(usage.used - amount, 0, rule)[0])
    usage.detail = [fullAt, size, Math.min(excused, usage.used), lowered]
  },

  latestCharges: latestOfSum,

  // A full bucket takes over the time of the last refill, which keeps the steps where they were.
  backdate (usage, rule, { charges: [[at, amount, ahead = 0]] }, fit) {
    const [fullAt, size, excused, lows = []] = usage.detail!
    // The refills until the bucket was last full would have gone to the earlier charges, and then to these.
    const [left, counted] = refilled(amount + ahead, fullAt - at, rule)
    if (left <= 0) return
    if (usage.used === 0) usage.since = at + counted
    const added = fit(Math.min(amount, left), rule.max - missing(usage, rule))
    usage.used += added
    usage.detail = [0, size, excused, lows.map(([at, level]) => [at, level + added])]
  },

  infer: ({ since, used, detail = NEVER_USED }, expiresAt) =>
    ({ max: detail[1], windowMs: expiresAt - since, refill: used, stepped: false })
}
