// Reads what releases before 0.2.0 stored in a backend. redis/lua/format-1.lua does the same for Redis.

interface Format1 {
  readonly expiresAt: number
  readonly detail?: { readonly tickets?: unknown }
  readonly lockout?: { readonly until: number }
}

/** Gives the same value in format 2. */
export function upgrade (name: string, { expiresAt, detail, lockout, ...counts }: Format1): object {
  const value = { ...counts, format: 2, keptUntil: expiresAt, marks: [], detail, lockout }
  if (lockout !== undefined) {
    const { until, ...rest } = lockout
    Object.assign(value, { lockout: { earned: false, pausedUntil: 0, lockedUntil: until, ...rest } })
  }
  if (detail === undefined) return value
  if (name.endsWith(':token-bucket')) return { ...value, detail: [detail, 0, 0] }
  if (name.endsWith(':leaky-bucket')) return { ...value, detail: undefined, line: detail.tickets }
  if (!name.endsWith(':concurrency')) return value
  const leases = Object.entries(detail as object).map(([id, [cost, expiresAt]]) => ({ id, cost, expiresAt }))
  return { ...value, detail: leases }
}
