import type { LimiterPolicy } from '../../types/policy.ts'

export const HOUR_MS = 3_600_000
/** No check lasts this long, however slow the machine. */
export const DAY_MS = 24 * HOUR_MS

/** The algorithms that count over a window of any length, and take refunds. */
export const WINDOWED = ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket'] as const
export const REFUNDABLE = [...WINDOWED, 'calendar-window'] as const
/** The algorithms that admit `max` at once. A leaky bucket admits one. */
export const BURSTING = [...REFUNDABLE, 'concurrency'] as const

/** A policy under which no quota comes back by itself during a check. */
export function lasting (max: number, algorithm: LimiterPolicy['algorithm'] = 'fixed-window'): LimiterPolicy {
  if (algorithm === 'concurrency') return { algorithm, max, leaseTime: DAY_MS }
  if (algorithm === 'calendar-window') return { algorithm, max, period: 'week', anchor: Date.now() - 6 * DAY_MS }
  return { algorithm, max, timeWindow: DAY_MS }
}
