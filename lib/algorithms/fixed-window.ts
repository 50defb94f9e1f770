import type { Adjustment } from '../../types/limiter.ts'
import { clear, latestOfSum, windowsAhead, type Limits, type Rate } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'

type Counting<Own> = Omit<Rate<Adjustment, Own>, 'name' | 'fields' | 'paceFields' | 'limits' | 'infer'>

/** A counter that starts again when its window ends. `since` is the window's first charge. */
export function countingWindow<Own> (end: (since: number, rule: Limits & Own, now: number) => number): Counting<Own> {
  return {
    endsAtOnce: true,

    advance (usage, { rule }, now) {
      if (usage.used > 0 && now < end(usage.since, rule, now)) return
      clear(usage)
      usage.since = now
    },

    remaining: ({ used }, { max }) => max - used,

    wait ({ since, used }, { rule }, amount, now) {
      const left = rule.max - used
      if (amount <= left) return 0
      return end(since, rule, now) - now + windowsAhead(amount - Math.max(0, left), rule.max) * rule.windowMs
    },

    lifetime: ({ since, used }, { rule }, now) => used > 0 ? end(since, rule, now) - now : 0,

    spend (usage, _terms, amount) {
      usage.used += amount
    },

    refund (usage, _rule, amount, spentAt) {
      if (spentAt >= usage.since) usage.used = Math.max(0, usage.used - amount)
    },

    latestCharges: latestOfSum,

    backdate (usage, rule, { charges: [[at, amount]], isAlone }, fit, now) {
      const { used, detail } = usage
      const hadNoRequest = used === 0 || (detail?.peak === 0 && detail.used === used)
      const added = fit(amount, now < end(at, rule, now) ? rule.max - used : undefined)
      usage.used += added
      // Dated back, the window ends when its client was told. In a fleet it may then overlap one that another process
      // had in the store, so it must admit nothing more.
      const mayMove = isAlone ? used === 0 : hadNoRequest && usage.used >= rule.max
      if (added > 0 && mayMove) usage.since = Math.min(usage.since, at)
    }
  }
}

/** The window opens at the key's first request. */
export const fixedWindow: Rate<Adjustment> = {
  name: 'fixed-window',
  fields: windowFields,
  paceFields: ['timeWindow'],
  limits: windowLimits,
  ...countingWindow((since, rule) => since + rule.windowMs),
  infer: ({ since }, expiresAt) => ({ windowMs: expiresAt - since })
}
