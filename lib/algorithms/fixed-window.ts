import type { Adjustment } from '../../types/limiter.ts'
import { addToSum, clear, latestOfSum, maxLessUsed, totalOf, windowsAhead } from './algorithm.ts'
import type { DatedCharge, Limits, Rate, Usage } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'

export interface WindowDetail extends Adjustment {
  /** The part of the count that syncs have brought from windows that opened earlier, the latest first. */
  readonly carried?: readonly DatedCharge[] | undefined
}

type Window = Usage<WindowDetail>
type Counting<Own> = Omit<Rate<WindowDetail, Own>, 'name' | 'fields' | 'paceFields' | 'limits' | 'infer'>

/** The detail of a window whose count was `before`, and has been changed by something other than a request. */
export function adjusted ({ used, detail }: Window, before: number): WindowDetail {
  // Only requests have raised the count since the last adjustment.
  return { ...detail, used, peak: Math.max(detail?.peak ?? 0, before > (detail?.used ?? 0) ? before : 0) }
}

/** The count, by the window that each part ends with. The first is the key's own. */
function partsOf ({ since, used, detail }: Window): DatedCharge[] {
  const carried = detail?.carried ?? []
  return [[since, used - totalOf(carried)], ...carried]
}

function giveBack (usage: Window, amountOf: (since: number, charged: number) => number): void {
  const parts = partsOf(usage).map(([since, charged]) => [since, charged - amountOf(since, charged)] as const)
  const carried = parts.slice(1).filter(([, charged]) => charged > 0)
  usage.used = totalOf(parts)
  usage.detail &&= { ...usage.detail, carried: carried.length > 0 ? carried : undefined }
}

/** A counter that starts again when its window ends. `since` is the window's first charge. */
export function countingWindow<Own> (end: (since: number, rule: Limits & Own, now: number) => number): Counting<Own> {
  return {
    endsAtOnce: true,
    dateOf: usage => usage.since,

    advance (usage, { rule }, now) {
      const before = usage.used
      if (usage.detail?.carried) giveBack(usage, (since, charged) => now < end(since, rule, now) ? 0 : charged)
      if (usage.used < before) usage.detail = adjusted(usage, before)
      if (usage.used > 0 && now < end(usage.since, rule, now)) return
      clear(usage)
      usage.since = now
    },

    remaining: maxLessUsed,

    wait (usage, { rule }, amount, now) {
      let left = rule.max
      if (amount <= left - usage.used) return 0
      const [since] = partsOf(usage).find(([, charged]) => (left -= charged) < amount)!
      return end(since, rule, now) - now + windowsAhead(amount - Math.max(0, left), rule.max) * rule.windowMs
    },

    lifetime: ({ since, used }, { rule }, now) => used > 0 ? end(since, rule, now) - now : 0,

    resetIn: (usage, { rule }, now) =>
      usage.detail?.carried && end(partsOf(usage).find(([, charged]) => charged > 0)![0], rule, now) - now,

    spend: addToSum,

    // The charge's own part goes first. `refund()` may have emptied that, so the rest comes off any part, provided
    // that the charge still counts in this window.
    refund (usage, rule, amount, spentAt, now, syncedAt = 0) {
      const isInWindow = spentAt >= usage.since || (syncedAt >= usage.since && now < end(spentAt, rule, now))
      for (const takesAny of [false, isInWindow]) {
        giveBack(usage, (since, charged) => {
          const taken = takesAny || spentAt === since ? Math.min(amount, charged) : 0
          amount -= taken
          return taken
        })
      }
    },

    latestCharges: latestOfSum,

    backdate (usage, rule, { charges: [[at, amount]], endedAt = 0 }, fit, now) {
      if (now >= end(at, rule, now)) return
      const before = usage.used
      // The charges bring their own window, unless that would overlap one of the store's.
      if (before === 0 && endedAt <= at) usage.since = Math.min(usage.since, at)
      const added = fit(amount, rule.max - before)
      usage.used += added
      if (added === 0 || at >= usage.since) return
      const carried = [...usage.detail?.carried ?? [], [at, added] as const].sort(([one], [other]) => other - one)
      usage.detail = { ...adjusted(usage, before), carried }
    }
  }
}

/** The window opens at the key's first request. */
export const fixedWindow: Rate<WindowDetail> = {
  name: 'fixed-window',
  fields: windowFields,
  paceFields: ['timeWindow'],
  limits: windowLimits,
  ...countingWindow((since, rule) => since + rule.windowMs),
  infer: ({ since }, expiresAt) => ({ windowMs: expiresAt - since })
}
