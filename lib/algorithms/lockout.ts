// What keeps a key from starting anything, whatever its quota: a lockout, or a pause.
import { clamp } from '../numbers.ts'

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
  readonly lockedUntil: number
  readonly forgetAt: number
  /** Refusals began this lockout, and not a call of `block`. */
  readonly earned: boolean
  readonly pausedUntil: number
}

const CLEAN: Lockout = { strikes: 0, lengthMs: 0, lockedUntil: 0, forgetAt: 0, earned: false, pausedUntil: 0 }

/** Counts a refusal. Strikes are remembered until the key's quota is back, in `lifetimeMs`. */
export function strike (
  lockout: Lockout = CLEAN, rule: LockoutRule, windowMs: number, lifetimeMs: number, now: number
): Lockout {
  const { durationMs, after, extend, factor, maxDurationMs } = rule
  const locked = now < lockout.lockedUntil
  if (locked && !extend) return lockout
  if (!locked && lockout.strikes + 1 < after) {
    const forgetAt = Math.max(lockout.forgetAt, now + (lifetimeMs || durationMs))
    return { ...lockout, strikes: lockout.strikes + 1, forgetAt }
  }
  const lengthMs = clamp(Math.floor(lockout.lengthMs * (locked ? 1 : factor)), durationMs, maxDurationMs)
  const lockedUntil = Math.max(lockout.lockedUntil, now + lengthMs)
  // The next lockout is longer only if this one is remembered for long enough to offend again.
  const probationMs = factor > 1 ? clamp(Math.floor(lengthMs * factor), windowMs, maxDurationMs) : 0
  const forgetAt = Math.max(lockedUntil + probationMs, lockout.pausedUntil)
  return { ...lockout, strikes: 0, lengthMs, lockedUntil, forgetAt, earned: !locked || lockout.earned }
}

/** Ends an earned lockout as if it had not begun, since a charge that caused it did not count after all. */
export function pardon (lockout: Lockout, { durationMs, factor }: LockoutRule): Lockout {
  const lengthMs = lockout.lengthMs > durationMs ? Math.floor(lockout.lengthMs / factor) : 0
  const forgetAt = lengthMs > 0 ? lockout.forgetAt : lockout.pausedUntil
  return { ...lockout, lengthMs, lockedUntil: 0, forgetAt, earned: false }
}

export function lockOut (lockout: Lockout = CLEAN, until: number): Lockout {
  return { ...lockout, lockedUntil: until, forgetAt: Math.max(lockout.forgetAt, until), earned: false }
}

export const pause = (lockout: Lockout | undefined, until: number): Lockout =>
  merged(lockout, { ...CLEAN, pausedUntil: until, forgetAt: until })

/** Joins the records that the store and a replica have kept of one key. Doing it twice changes nothing. */
export function merged (one: Lockout = CLEAN, other: Lockout): Lockout {
  const isLater = (other.lockedUntil - one.lockedUntil || other.strikes - one.strikes) > 0
  const pausedUntil = Math.max(one.pausedUntil, other.pausedUntil)
  return { ...isLater ? other : one, pausedUntil, forgetAt: Math.max(one.forgetAt, other.forgetAt) }
}
