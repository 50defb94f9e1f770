import type { Rule } from './algorithm.ts'

export interface LockoutRule {
  readonly durationMs: number
  readonly after: number
  readonly extend: boolean
  readonly factor: number
  readonly maxDurationMs: number
}

/** A key's record of refusals. */
export interface Lockout {
  readonly strikes: number
  /** How long the last lockout was, or 0. */
  readonly lengthMs: number
  readonly until: number
  readonly forgetAt: number
}

const CLEAN: Lockout = { strikes: 0, lengthMs: 0, until: 0, forgetAt: 0 }

/** Counts a refusal. Strikes are remembered until the key's quota is back, in `lifetimeMs`. */
export function strike (lockout: Lockout = CLEAN, rule: Rule, lifetimeMs: number, now: number): Lockout {
  const { durationMs, after, extend, factor, maxDurationMs } = rule.lockout!
  const locked = now < lockout.until
  if (locked && !extend) return lockout
  if (!locked && lockout.strikes + 1 < after) {
    return { ...lockout, strikes: lockout.strikes + 1, forgetAt: Math.max(lockout.forgetAt, now + (lifetimeMs || durationMs)) }
  }
  const lengthMs = Math.min(maxDurationMs, Math.max(durationMs, Math.floor(lockout.lengthMs * (locked ? 1 : factor))))
  const until = Math.max(lockout.until, now + lengthMs)
  // The next lockout is longer only if this one is remembered for long enough to offend again.
  const probationMs = factor > 1 ? Math.max(rule.windowMs, Math.min(maxDurationMs, Math.floor(lengthMs * factor))) : 0
  return { strikes: 0, lengthMs, until, forgetAt: until + probationMs }
}

export function lockOut (lockout: Lockout = CLEAN, durationMs: number, now: number): Lockout {
  return { ...lockout, until: now + durationMs, forgetAt: Math.max(lockout.forgetAt, now + durationMs) }
}

/** In Lua `until` is a keyword, so that field is `lockedUntil`. */
export const lockoutLua = `
local function strike (record, rule, lifetimeMs)
  local lockout, locked = rule.lockout, now < record.lockedUntil
  if locked and not lockout.extend then return false end
  if not locked and record.strikes + 1 < lockout.after then
    record.strikes = record.strikes + 1
    record.forgetAt = max(record.forgetAt, now + (lifetimeMs > 0 and lifetimeMs or lockout.durationMs))
    return true
  end
  local lengthMs = min(lockout.maxDurationMs, max(lockout.durationMs, floor(record.lengthMs * (locked and 1 or lockout.factor))))
  local probationMs = lockout.factor > 1 and max(rule.windowMs, min(lockout.maxDurationMs, floor(lengthMs * lockout.factor))) or 0
  record.strikes, record.lengthMs, record.lockedUntil = 0, lengthMs, max(record.lockedUntil, now + lengthMs)
  record.forgetAt = record.lockedUntil + probationMs
  return true
end

local function lockOut (record, durationMs)
  record.lockedUntil, record.forgetAt = now + durationMs, max(record.forgetAt, now + durationMs)
end`
