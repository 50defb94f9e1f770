// Reads what releases before 0.2.0 stored in a backend. redis/lua/format-1.lua does the same for Redis.
import { full } from '../../algorithms/token-bucket.ts'

interface Format1 {
  readonly expiresAt: number
  readonly since: number
  readonly used: number
  readonly detail?: { readonly tickets?: unknown }
  readonly lockout?: { readonly until: number }
}

/** Gives the same value in format 2. */
export function upgrade (name: string, { expiresAt, since, used, detail, lockout }: Format1): unknown[] {
  const rest: Record<string, unknown> = { detail }
  if (lockout !== undefined) {
    const { until, ...others } = lockout
    rest.lockout = { earned: false, pausedUntil: 0, lockedUntil: until, ...others }
  }
  if (detail !== undefined) {
    if (name.endsWith(':token-bucket')) rest.detail = { ...full(Number(detail), 0), owed: used }
    if (name.endsWith(':leaky-bucket')) [rest.detail, rest.line] = [undefined, detail.tickets]
    if (name.endsWith(':concurrency')) {
      rest.detail = Object.entries(detail as object).map(([id, [cost, expiresAt]]) => ({ id, cost, expiresAt }))
    }
  }
  return [2, expiresAt, since, used, 0, [], rest]
}
