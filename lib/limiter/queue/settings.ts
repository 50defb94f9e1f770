import type { Algorithm } from '../../algorithms/algorithm.ts'
import type { Capacity } from '../../algorithms/leaky-bucket.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { toMilliseconds } from '../../duration.ts'
import type { PolicyOptions } from '../../options/policy-options.ts'

const SPARE_WAIT_MS = 30_000

/** How requests wait for a policy. */
export interface QueueSettings {
  readonly newestFirst: boolean
  /** The store keeps one queue for all processes, in order of arrival, and says when it is full. */
  readonly isInStore: boolean
  /** Tenants share slots by the time that they hold them, and a rate by cost. */
  readonly sharesTime: boolean
  /** The total cost that may wait for one key. */
  capacity (rule: Rule): number
  /** `pausedMs` is how much of the wait the key is paused for. A `maxWait` that the user has set holds even then. */
  maxWaitMs (rule: Rule, pausedMs: number): number
}

const capacityOf = (rule: Rule): number => (rule as Rule & Capacity).capacity

/** Its deadline allows for a full bucket to drain behind the costliest request. */
const LEAKY_BUCKET: QueueSettings = {
  newestFirst: false,
  isInStore: true,
  sharesTime: false,
  capacity: capacityOf,
  maxWaitMs: (rule, pausedMs) =>
    (capacityOf(rule) + rule.largestCost) * rule.windowMs / Math.max(1, rule.max) + SPARE_WAIT_MS + pausedMs
}

export function queueSettingsOf (algorithm: Algorithm, options: PolicyOptions): QueueSettings | undefined {
  const { queue, timeWindow } = options
  if (algorithm.holds === 'tickets') return LEAKY_BUCKET
  if (queue === undefined || queue.max === 0) return undefined
  const { max, order, maxWait } = queue
  const ownMaxWaitMs = maxWait === undefined ? undefined : toMilliseconds(maxWait)
  return {
    newestFirst: order === 'newest-first',
    isInStore: false,
    sharesTime: algorithm.holds === 'leases',
    capacity: () => max,
    maxWaitMs: ({ windowMs }, pausedMs) =>
      ownMaxWaitMs ?? (timeWindow === undefined ? 0 : windowMs) + SPARE_WAIT_MS + pausedMs
  }
}
