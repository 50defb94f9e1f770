import type { Calendar } from './calendar.ts'
import type { LockoutRule } from './lockout.ts'

/** The limits that apply to one request. They are never stored, so a new value applies at once. */
export interface Rule {
  readonly algorithm: Algorithm
  readonly max: number
  /** 0 for concurrency. */
  readonly windowMs: number
  readonly leaseMs: number
  readonly segments: number
  readonly refill: number
  readonly stepped: boolean
  readonly capacity: number
  readonly calendar: Calendar | undefined
  readonly lockout: LockoutRule | undefined
}

export interface Charge {
  readonly rule: Rule
  readonly cost: number
  /** Names the lease, or the place in line, that this charge holds. Empty where it holds neither. */
  readonly id: string
  /** The request has already waited its turn in this process. */
  readonly waited: boolean
  /** For a refund: when the charge was made, on the store's clock, or `LATEST`. */
  readonly spentAt: number
}

/** As `spentAt`: give back the most recent charges, whenever they were made. */
export const LATEST = Number.MAX_SAFE_INTEGER

/** A thousand years. A huge overdraft can take longer to clear than Redis or a `Date` can express. */
export const HORIZON_MS = 1000 * 365.25 * 86_400_000

/** What a key has spent. Most algorithms need two numbers, which the memory store keeps unboxed. */
export interface Usage<Detail = unknown> {
  readonly since: number
  readonly used: number
  /** Plain JSON data. */
  readonly detail: Detail | undefined
}

export const UNUSED: Usage<never> = { since: 0, used: 0, detail: undefined }

/**
 * A rule as functions of (usage, charge, now): no clock, no timer, no store. Every function but `advance`
 * takes a usage that was advanced to `now`. Those that give a changed usage may reuse the old one's
 * `detail`, since copying a long log for each request would cost too much.
 */
export interface Algorithm<Detail = unknown> {
  readonly name: string
  /** The same rule for Redis: a Lua chunk that returns a table of these functions. */
  readonly lua: string
  /** Charges are slots that return on `release`, not with time. */
  readonly leases?: true
  /** Applies the time that has passed. */
  advance (usage: Usage<Detail>, charge: Charge, now: number): Usage<Detail>
  /** Below 0 in an overdraft. */
  remaining (usage: Usage<Detail>, rule: Rule, now: number): number
  /**
   * Milliseconds until `amount` can have been admitted: 0 if it fits now, `Infinity` if only a release can
   * tell. An amount above `max` stands for several requests in a row.
   */
  wait (usage: Usage<Detail>, charge: Charge, amount: number, now: number): number
  /** Milliseconds until the key is as good as unused. */
  lifetime (usage: Usage<Detail>, rule: Rule, now: number): number
  /** Charges the cost, whether or not it fits. */
  spend (usage: Usage<Detail>, charge: Charge, now: number): Usage<Detail>
  /** Gives back what time has not yet given back. */
  refund? (usage: Usage<Detail>, charge: Charge, now: number): Usage<Detail>
  /** Gives up what `charge.id` holds, if anything. */
  release? (usage: Usage<Detail>, charge: Charge, now: number): Usage<Detail>
  /** For an algorithm that keeps its waiters in the store, so that they are one line across processes. */
  readonly line?: {
    /** Milliseconds until the line has room for the charge. */
    waitForPlace (usage: Usage<Detail>, charge: Charge): number
    join (usage: Usage<Detail>, charge: Charge): Usage<Detail>
  }
}

/** Whole windows that pass before the last `max` or less of `amount` gets its turn. */
export function windowsAhead (amount: number, max: number): number {
  return Math.max(0, Math.ceil(amount / max) - 1)
}
