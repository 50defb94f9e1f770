import type { LimiterPolicy } from '../../types/policy.ts'

/** No check lasts this long, however slow the machine. */
export const LONG = '1 day'
export const LONG_MS = 86_400_000

/** The algorithms that count over a window of any length, and take refunds. */
export const WINDOWED = ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket'] as const
export const REFUNDABLE = [...WINDOWED, 'calendar-window'] as const
/** The algorithms that admit `max` at once. A leaky bucket admits one. */
export const BURSTING = [...REFUNDABLE, 'concurrency'] as const

/** A policy under which no quota comes back by itself during a check. */
export function lasting (algorithm: typeof BURSTING[number] | 'leaky-bucket', max: number): LimiterPolicy {
  if (algorithm === 'concurrency') return { algorithm, max, leaseTime: LONG }
  if (algorithm === 'calendar-window') return { algorithm, max, period: 'day', timeZone: zoneFarFromMidnight() }
  return { algorithm, max, timeWindow: LONG }
}

function zoneFarFromMidnight (): string {
  const hour = new Date().getUTCHours()
  return hour >= 6 && hour < 18 ? 'UTC' : 'Etc/GMT+12'
}
