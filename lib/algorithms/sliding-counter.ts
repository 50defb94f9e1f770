import { addToSum, type DatedCharge, type Limits, type Rate, type Usage } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'

/** What still counts of the last window. */
function carried ({ since, detail: previous = 0 }: Usage<number>, windowMs: number, now: number): number {
  return Math.ceil(previous * Math.min(windowMs, since + windowMs - now) / windowMs)
}

const remaining = (usage: Usage<number>, { max, windowMs }: Limits, now: number) =>
  max - usage.used - carried(usage, windowMs, now)

/** How far into a window the last one's `count` has faded to `room` or less. */
const fadeTime = (count: number, room: number, windowMs: number) =>
  count <= room ? 0 : windowMs - Math.floor(room * windowMs / count)

/** What a queue gets in each window. The last window never fades quite to nothing, and so keeps one unit back. */
const steadyRate = (max: number) => Math.max(0.5, max - 1)

/** This window's count (`used`) plus the last one's (`detail`), weighted by how much of it still overlaps. */
export const slidingCounter: Rate<number> = {
  name: 'sliding-counter',
  fields: windowFields,
  paceFields: ['timeWindow'],
  dateOf: usage => usage.since,
  limits: windowLimits,

  advance (usage, { rule: { windowMs } }, now) {
    const { since, used, detail: previous = 0 } = usage
    if (now < since + windowMs && used + previous > 0) return
    const follows = now < since + 2 * windowMs && used > 0
    usage.since = follows ? since + windowMs : now
    usage.used = 0
    usage.detail = follows ? used : undefined
  },

  remaining,

  wait (usage, { rule }, amount, now) {
    if (amount <= remaining(usage, rule, now)) return 0
    const { since, used, detail: previous = 0 } = usage
    const windows = Math.ceil(Math.max(0, amount - rule.max) / steadyRate(rule.max))
    const room = Math.max(0, rule.max - amount)
    const fitsAt = used <= room
      ? since + fadeTime(previous, room - used, rule.windowMs)
      : since + rule.windowMs + fadeTime(used, room, rule.windowMs)
    return Math.max(0, fitsAt - now) + windows * rule.windowMs
  },

  lifetime ({ since, used, detail: previous = 0 }, { rule: { windowMs } }, now) {
    if (used > 0) return since + 2 * windowMs - now
    return previous > 0 ? since + windowMs - now : 0
  },

  spend: addToSum,

  refund (usage, { windowMs }, amount, spentAt) {
    const { since, used, detail: previous = 0 } = usage
    const fromThis = spentAt >= since ? Math.min(amount, used) : 0
    usage.used = used - fromThis
    if (spentAt >= since - windowMs) usage.detail = Math.max(0, previous - (amount - fromThis))
  },

  // Always two: the last window's part, and this one's.
  latestCharges ({ since, used, detail: previous = 0 }, { windowMs }, amount): DatedCharge[] {
    if (used + previous === 0) return []
    const ofThis = Math.min(amount, used)
    return [[since - windowMs, Math.min(amount - ofThis, previous)], [since, ofThis]]
  },

  // A window that follows no other moves back to the charges, which would have opened it. But its own
  // charges must not move into one that is over.
  backdate (usage, rule, { charges }, fit, now) {
    const [, [since]] = charges
    if (!usage.detail && (!usage.used || now < since + rule.windowMs)) usage.since = Math.min(usage.since, since)
    for (const [at, amount] of charges) {
      const added = at < usage.since - rule.windowMs ? 0 : fit(amount, remaining(usage, rule, now))
      if (at >= usage.since) usage.used += added
      else usage.detail = (usage.detail ?? 0) + added
    }
  },

  infer: ({ since, used }, expiresAt) => ({ windowMs: (expiresAt - since) / (used > 0 ? 2 : 1) })
}
