// What keeps a key from starting anything, whatever its quota: a lockout, or a pause.

export interface LockoutRule {
  readonly durationMs: number
  readonly after: number
  readonly extend: boolean
  readonly factor: number
  readonly maxDurationMs: number
}

/** A key's record of refusals and pauses. */
export interface Lockout {
  readonly strikes: number
  /** How long the last lockout was, or 0. */
  readonly lengthMs: number
  readonly until: number
  readonly forgetAt: number
  /** Refusals began this lockout, and not a call of `block`. */
  readonly earned?: boolean
  readonly pausedUntil?: number
}

const CLEAN: Lockout = { strikes: 0, lengthMs: 0, until: 0, forgetAt: 0 }

/** Counts a refusal. Strikes are remembered until the key's quota is back, in `lifetimeMs`. */
export function strike (
  lockout: Lockout = CLEAN, rule: LockoutRule, windowMs: number, lifetimeMs: number, now: number
): Lockout {
  const { durationMs, after, extend, factor, maxDurationMs } = rule
  const locked = now < lockout.until
  if (locked && !extend) return lockout
  if (!locked && lockout.strikes + 1 < after) {
    const forgetAt = Math.max(lockout.forgetAt, now + (lifetimeMs || durationMs))
    return { ...lockout, strikes: lockout.strikes + 1, forgetAt }
  }
  const lengthMs = Math.min(maxDurationMs, Math.max(durationMs, Math.floor(lockout.lengthMs * (locked ? 1 : factor))))
  const until = Math.max(lockout.until, now + lengthMs)
  // The next lockout is longer only if this one is remembered for long enough to offend again.
  const probationMs = factor > 1 ? Math.max(windowMs, Math.min(maxDurationMs, Math.floor(lengthMs * factor))) : 0
  const forgetAt = Math.max(until + probationMs, lockout.pausedUntil ?? 0)
  return { ...lockout, strikes: 0, lengthMs, until, forgetAt, earned: !locked || lockout.earned }
}

/** Ends an earned lockout as if it had not begun, since a charge that caused it did not count after all. */
export function pardon (lockout: Lockout, { durationMs, factor }: LockoutRule): Lockout {
  const lengthMs = lockout.lengthMs > durationMs ? Math.floor(lockout.lengthMs / factor) : 0
  const forgetAt = lengthMs > 0 ? lockout.forgetAt : lockout.pausedUntil ?? 0
  return { ...lockout, lengthMs, until: 0, forgetAt, earned: false }
}

export function lockOut (lockout: Lockout = CLEAN, until: number): Lockout {
  return { ...lockout, until, forgetAt: Math.max(lockout.forgetAt, until), earned: false }
}

/** Strikes are dropped, since Redis keeps the pause in their place. */
export function pause (lockout: Lockout = CLEAN, until: number): Lockout {
  const pausedUntil = Math.max(lockout.pausedUntil ?? 0, until)
  return { ...lockout, strikes: 0, pausedUntil, forgetAt: Math.max(lockout.forgetAt, until) }
}

/** In Lua `until` is a keyword, so that field is `lockedUntil`. */
export const lockoutLua = `
local function strike (record, rule, windowMs, lifetimeMs)
  local locked = now < record.lockedUntil
  if locked and not rule.extend then return false end
  if not locked and record.strikes + 1 < rule.after then
    record.strikes = record.strikes + 1
    record.forgetAt = max(record.forgetAt, now + (lifetimeMs > 0 and lifetimeMs or rule.durationMs))
    return true
  end
  local lengthMs = min(rule.maxDurationMs, max(rule.durationMs, floor(record.lengthMs * (locked and 1 or rule.factor))))
  local probationMs = rule.factor > 1 and max(windowMs, min(rule.maxDurationMs, floor(lengthMs * rule.factor))) or 0
  record.strikes, record.lengthMs, record.lockedUntil = 0, lengthMs, max(record.lockedUntil, now + lengthMs)
  record.forgetAt = max(record.lockedUntil + probationMs, record.pausedUntil)
  record.earned = not locked or record.earned
  return true
end

local function pardon (record, rule)
  record.lengthMs = record.lengthMs > rule.durationMs and floor(record.lengthMs / rule.factor) or 0
  record.forgetAt = record.lengthMs > 0 and record.forgetAt or record.pausedUntil
  record.lockedUntil, record.earned = 0, false
end

local function lockOut (record, ending)
  record.lockedUntil, record.forgetAt, record.earned = ending, max(record.forgetAt, ending), false
end

local function pause (record, ending)
  record.strikes, record.pausedUntil, record.forgetAt = 0, max(record.pausedUntil, ending), max(record.forgetAt, ending)
end`
