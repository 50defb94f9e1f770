import type { Capacity } from '../../algorithms/leaky-bucket.ts'
import type { Algorithm } from '../../algorithms/algorithm.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { toMilliseconds } from '../../duration.ts'
import type { PolicyOptions } from '../../options/policy-options.ts'

const SPARE_WAIT_MS = 30_000

/** How requests wait for a policy. */
export interface QueueSettings {
  readonly newestFirst: boolean
  /** The total cost that may wait for one key. */
  capacity (rule: Rule): number
  /** `pausedMs` is how much of the wait the key is paused for. A `maxWait` that the user has set holds even then. */
  maxWaitMs (rule: Rule, pausedMs: number): number
}

const capacityOf = (rule: Rule): number => (rule as Rule & Capacity).capacity

/** A leaky bucket is a pace with a queue, whose deadline allows for a full bucket behind the costliest request. */
const PACED: QueueSettings = {
  newestFirst: false,
  capacity: capacityOf,
  maxWaitMs: (rule, pausedMs) =>
    (capacityOf(rule) + rule.largestCost) * rule.windowMs / Math.max(1, rule.max) + SPARE_WAIT_MS + pausedMs
}

export function queueSettingsOf (algorithm: Algorithm, options: PolicyOptions): QueueSettings | undefined {
  const { queue, timeWindow } = options
  if (algorithm.queue !== undefined) return PACED
  if (queue === undefined || queue.max === 0) return undefined
  const { max, order, maxWait } = queue
  return {
    newestFirst: order === 'newest-first',
    capacity: () => max,
    maxWaitMs: ({ windowMs }, pausedMs) => maxWait === undefined
      ? (timeWindow === undefined ? 0 : windowMs) + SPARE_WAIT_MS + pausedMs
      : toMilliseconds(maxWait)
  }
}
