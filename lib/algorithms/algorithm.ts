import type { Duration } from '../../types/policy.ts'
import type { Schema } from '../schema.ts'

/** A policy's fields for one request: its functions have been called, and its overrides applied. */
export interface Values {
  readonly max: number
  readonly timeWindow?: Duration
  readonly refill?: number
  /** The limit that an adaptive policy has learnt for the key in this process. */
  readonly learnt?: number
}

/** What every algorithm makes of its fields. */
export interface Limits {
  readonly max: number
  /** 0 for concurrency. */
  readonly windowMs: number
  /** The largest cost that can ever be admitted. Default `max`. */
  readonly largestCost?: number
  /** Only under a learnt limit: the slots of all processes together. `max` then bounds the owner's own. */
  readonly ceiling?: number
}

/** Where a request stands in its process's queue, which a store cannot see. */
export interface Place {
  /** If the cost does not fit, the request waits in place of being refused. */
  readonly mayWait: boolean
  /** Others wait in this process and go first, so even a cost that fits is not admitted. */
  readonly behind: boolean
  /** The request has waited, and this is a retry. */
  readonly waited: boolean
  /** It is a retry by this very key's queue, and not by that of another of the request's policies. */
  readonly isOwnQueue?: true
  /** It holds a ticket in the store's own queue. */
  readonly hasTicket: boolean
  /** What must fit before it is admitted, if that is not its cost. Else 0. */
  readonly demand: number
  /** A turn that comes within this time may be booked now, which hides the trip to the store. */
  readonly leadMs: number
}

/**
 * What one limiter holds of a key: leases or tickets. The store keeps one entry for the owner, however many
 * requests share it. A store reads these figures when it sends or runs a call, and mends its entry from them.
 */
export interface Owner {
  readonly id: string
  /** The cost that the store has granted, and that has not been given up. */
  readonly held: number
  /** The cost of the calls under way, which the store may or may not have run yet. */
  readonly pending: number
  /** How long the store keeps leases that are not renewed. */
  readonly leaseMs: number
}

/** What an algorithm needs to know of a claim. */
export interface Terms<Own = unknown> {
  readonly rule: Limits & Own
  readonly cost: number
  readonly place: Place
  readonly owner: Owner
}

/** What a key has spent. Most algorithms need two numbers, which the memory store keeps unboxed. */
export interface Usage<Detail = unknown> {
  since: number
  used: number
  /** Plain JSON data. `advance` must replace it and not alter it, since a peek works on a shallow copy. */
  detail: Detail | undefined
}

/** The figures that a shared store last gave for a key. */
export interface Heard {
  readonly used: number
  /** `used` without the charge that the answer itself made. */
  readonly usedBefore: number
  /** The part of `used` that is the owner's own leases. */
  readonly own: number
  readonly lifetimeMs: number
  /** After a plain refusal: when the charge fits. */
  readonly waitMs: number | undefined
}

/** A charge that was made `ageMs` ago. An age means the same on every clock. */
export type DatedCharge = readonly [ageMs: number, amount: number]

/** As `spentAt`: give back the most recent charges, whenever they were made. */
export const LATEST = Number.MAX_SAFE_INTEGER

/** A thousand years. A huge overdraft can take longer to clear than Redis or a `Date` can express. */
export const HORIZON_MS = 1000 * 365.25 * 86_400_000

/**
 * A rule as transitions of a usage. Time is an argument: there is no clock, timer or store here. Every function
 * but `advance` and `infer` takes a usage that was advanced to `now`.
 */
export interface Algorithm<Detail = unknown, Own = unknown> {
  readonly name: string
  /** The options of a policy that belong to this algorithm. */
  readonly fields: Readonly<Record<string, Schema>>
  /** The fields that set how fast quota returns. */
  readonly paceFields: readonly string[]
  /** The same transitions for Redis: a Lua chunk that returns a table of them. */
  readonly lua: string
  /**
   * A Lua function that does `advance`, `spend`, `remaining` and `lifetime` in one, for a charge that fits.
   * stores/redis/lua/shortcut.ts gives its parameters and results.
   */
  readonly luaShortcut?: string
  /** What a request holds in the store until it gives it up. */
  readonly holds?: 'leases' | 'tickets'
  /** Its `detail` is a journal, which can be long, so Redis reads it in parts. */
  readonly journal?: true

  limits (values: Values): Limits & Own
  /** The algorithm's own limits as its Lua twin reads them, where they are not plain JSON. */
  limitsForLua? (rule: Limits & Own, now: number): object

  /** Applies the time that has passed. */
  advance (usage: Usage<Detail>, terms: Terms<Own>, now: number, pausedUntil: number): void
  /** Below 0 in an overdraft. */
  remaining (usage: Usage<Detail>, rule: Limits & Own, now: number): number
  /** Default: `max` less what remains. */
  used? (usage: Usage<Detail>): number
  /** The cost of the owner's own leases. */
  own? (usage: Usage<Detail>, owner: Owner): number
  /**
   * Milliseconds until `amount` can have been admitted: 0 if it fits now, `Infinity` if only a release can
   * tell. An amount above `max` stands for several requests in a row. `reserved` of it is other processes'.
   */
  wait (usage: Usage<Detail>, terms: Terms<Own>, amount: number, now: number, reserved?: number): number
  /** Where a turn can be spent ahead of its time: milliseconds until the charge may start, if it is spent now. */
  startIn? (usage: Usage<Detail>, terms: Terms<Own>, now: number): number
  /** Milliseconds until the key is as good as unused. */
  lifetime (usage: Usage<Detail>, terms: Terms<Own>, now: number): number
  /** Charges `amount`, whether or not it fits. */
  spend (usage: Usage<Detail>, terms: Terms<Own>, amount: number, now: number): void
  /** Gives back what time has not yet given back of a charge that was made at `spentAt`. */
  refund? (usage: Usage<Detail>, rule: Limits & Own, amount: number, spentAt: number, now: number): void
  /** What time has not given back of the last `amount` that was charged, the oldest first. */
  latestCharges? (usage: Usage<Detail>, rule: Limits & Own, amount: number, now: number): DatedCharge[]
  /**
   * Adds what `latestCharges` gave for another usage, so that it comes back when it would have there. It fills the
   * key to its limit, and goes beyond by `overdraft` at most.
   */
  backdate? (
    usage: Usage<Detail>, rule: Limits & Own, charges: readonly DatedCharge[], overdraft: number, now: number
  ): void
  /** Gives up `amount` of the owner's leases or tickets. */
  release? (usage: Usage<Detail>, terms: Terms<Own>, amount: number, now: number): void
  /** For an algorithm that keeps its waiters in the store, so that all processes have one queue. */
  readonly queue?: {
    /** Milliseconds until the queue has room for the charge. */
    waitForRoom (usage: Usage<Detail>, terms: Terms<Own>, now: number): number
    join (usage: Usage<Detail>, terms: Terms<Own>): void
    /** Makes the owner's tickets agree with what it says that it holds. */
    mend (usage: Usage<Detail>, terms: Terms<Own>): void
  }

  /** Works out the limits in `paceFields` from when a stored usage expires, for a caller that cannot know them. */
  infer? (usage: Usage<Detail>, rule: Limits & Own, expiresAt: number): Partial<Limits & Own>
  /** Makes a usage agree with a shared store's figures. A charge of unknown age is taken to be as recent as can be. */
  resume (usage: Usage<Detail>, terms: Terms<Own>, heard: Heard, now: number): void
}

export function clear (usage: Usage): void {
  usage.since = 0
  usage.used = 0
  usage.detail = undefined
}

/** `latestCharges` for a usage that is one sum, dated `since`. */
export function latestOfSum ({ since, used }: Usage, _rule: Limits, amount: number, now: number): DatedCharge[] {
  return used > 0 ? [[Math.max(0, now - since), Math.min(amount, used)]] : []
}

/** How much of `amount` may be backdated to a key that has `room` left. */
export const fitting = (amount: number, room: number, overdraft: number): number =>
  Math.min(amount, Math.max(0, room) + overdraft)

/** Whole windows that pass before the last `max` or less of `amount` gets its turn. */
export function windowsAhead (amount: number, max: number): number {
  return Math.max(0, Math.ceil(amount / max) - 1)
}
