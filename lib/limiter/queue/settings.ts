import type { Algorithm } from '../../algorithms/algorithm.ts'
import type { Capacity } from '../../algorithms/leaky-bucket.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { toMilliseconds } from '../../duration.ts'
import type { PolicyOptions } from '../../options/policy-options.ts'

const SPARE_WAIT_MS = 30_000

/** How requests wait for a policy. `undefined` if they never do. */
export function queueSettingsOf ({ holds }: Algorithm, { queue, timeWindow }: PolicyOptions) {
  const isInStore = holds === 'tickets'
  if (!isInStore && !queue?.max) return undefined
  const ownMaxWaitMs = queue?.maxWait && toMilliseconds(queue.maxWait)
  const capacity = (rule: Rule) => queue?.max ?? (rule as Rule & Capacity).capacity

  return {
    /** A leaky bucket's store keeps one queue for all processes, in order of arrival, and says when it is full. */
    isInStore,
    newestFirst: queue?.order === 'newest-first',
    /** The total cost that may wait for one key. */
    capacity,

    /** `pausedMs` is how much of the wait the key is paused for. A `maxWait` that the user has set holds even then. */
    maxWaitMs (rule: Rule, pausedMs: number): number {
      const windowMs = timeWindow === undefined ? 0 : rule.windowMs
      // A full leaky bucket has to drain behind the costliest request.
      const usualMs = isInStore ? (capacity(rule) + rule.largestCost) * windowMs / Math.max(1, rule.max) : windowMs
      return ownMaxWaitMs || usualMs + SPARE_WAIT_MS + pausedMs
    }
  }
}
