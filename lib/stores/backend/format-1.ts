// Reads what releases before 0.2.0 stored in a backend. redis/lua/format-1.lua does the same for Redis.
import type { Ticket } from '../../algorithms/line.ts'

interface Format1 {
  readonly expiresAt: number
  readonly detail?: object
  readonly lockout?: { readonly until: number }
}

/** Gives the same value in format 2. */
export function fromFormat1 (name: string, { expiresAt, detail, lockout, ...counts }: Format1): object {
  const value = { ...counts, format: 2, keptUntil: expiresAt, marks: [], detail, lockout }
  if (lockout !== undefined) {
    const { until, ...rest } = lockout
    Object.assign(value, { lockout: { earned: false, pausedUntil: 0, lockedUntil: until, ...rest } })
  }
  if (detail === undefined) return value
  if (name.endsWith(':token-bucket')) return { ...value, detail: [detail, 0] }
  if (name.endsWith(':leaky-bucket')) return { ...value, detail: undefined, line: (detail as { tickets: Ticket[] }).tickets }
  if (!name.endsWith(':concurrency')) return value
  return { ...value, detail: Object.entries(detail).map(([id, [cost, expiresAt]]) => ({ id, cost, expiresAt })) }
}
