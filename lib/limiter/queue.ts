import type { Rule } from '../algorithms/algorithm.ts'
import { toMilliseconds } from '../options/duration.ts'
import type { PolicyOptions } from '../options/policy-options.ts'

const SPARE_WAIT_MS = 30_000

/** How requests wait for a policy. */
export interface Queue {
  readonly newestFirst: boolean
  /** The total cost that may wait for one key. */
  capacity (rule: Rule): number
  maxWaitMs (rule: Rule): number
}

/** A leaky bucket is a pace with a queue, whose deadline allows for a full bucket behind the costliest request. */
const PACED: Queue = {
  newestFirst: false,
  capacity: rule => rule.capacity,
  maxWaitMs: ({ capacity, max, windowMs }) => (capacity + Math.max(capacity, max)) * windowMs / max + SPARE_WAIT_MS
}

export function compileQueue ({ algorithm, queue, dryRun, timeWindow }: PolicyOptions): Queue | undefined {
  if (dryRun) return undefined
  if (algorithm === 'leaky-bucket') return PACED
  if (queue === undefined || queue.max === 0) return undefined
  const { max, order, maxWait } = queue
  return {
    newestFirst: order === 'newest-first',
    capacity: () => max,
    maxWaitMs: rule => toMilliseconds(maxWait ?? (timeWindow === undefined ? 0 : rule.windowMs) + SPARE_WAIT_MS)
  }
}
