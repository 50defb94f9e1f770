import { clear, latestOfSum, windowsAhead, type Limits, type Rate } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'

type Counting<Own> = Omit<Rate<never, Own>, 'name' | 'fields' | 'paceFields' | 'limits' | 'infer'>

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

    // Dated back to the charge, a window could overlap the one before, unless nobody else can have had one meanwhile.
    backdate (usage, rule, { charges: [[at, amount]], isAlone }, fit, now) {
      if (now >= end(at, rule, now)) return
      if (usage.used === 0 && isAlone) usage.since = Math.min(now, at)
      usage.used += fit(amount, rule.max - usage.used)
    }
  }
}

/** The window opens at the key's first request. */
export const fixedWindow: Rate<never> = {
  name: 'fixed-window',
  fields: windowFields,
  paceFields: ['timeWindow'],
  limits: windowLimits,
  ...countingWindow((since, rule) => since + rule.windowMs),
  infer: ({ since }, expiresAt) => ({ windowMs: expiresAt - since })
}
