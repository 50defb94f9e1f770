// What an algorithm is. Each has a twin in a .lua file beside it, which must give the same answers on Redis.
import type { Duration } from '../../types/policy.ts'
import type { Schema } from '../schema.ts'
import type { Line } from './line.ts'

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
  /** Where `max` bounds only this process's slots, as a learnt limit does: the slots of all processes together. */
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
  /** It holds a ticket in a leaky bucket's line. */
  readonly hasTicket: boolean
  /** What must fit before it is admitted, if that is not its cost. Else 0. */
  readonly demand: number
  /** Quota that returns within this time may be reserved now, which hides the round trip to the store. */
  readonly leadMs: number
}

/** The limiter that asks, as the owner of leases or tickets on one key. */
export interface Owner {
  readonly id: string
  /** New each time that it comes to the key with nothing held, so that a lease from before then does not count. */
  readonly serial: number
  /** The cost that it has been granted, and has not released. */
  readonly held: number
  /** A running total of the cost that it has released, so that each release counts once in any order of calls. */
  readonly released: number
  /** The part of `released` whose calls are still in flight. */
  readonly unconfirmed: number
  /** The cost of its calls in flight, this one's included. */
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
  line: Line | undefined
}

/** `ahead` is what had been charged before it, which a bucket gives back first. */
export type DatedCharge = readonly [at: number, amount: number, ahead?: number]

export const totalOf = (charges: readonly DatedCharge[]): number =>
  charges.reduce((sum, [, amount]) => sum + amount, 0)

/** What one process has charged while the store did not answer. */
export interface Backlog {
  /** They fill the key to its limit, and only `overdraft` of them may pass that. */
  readonly charges: readonly DatedCharge[]
  readonly overdraft: number
  /** Set by the store: when the key's last fixed window ended. */
  readonly endedAt?: number
}

/** Gives how much of `amount` may be added to a key that has `room` left. */
export type Fit = (amount: number, room: number) => number

/** A thousand years. A huge overdraft can take longer to clear than Redis or a `Date` can express. */
export const HORIZON_MS = 1000 * 365.25 * 86_400_000

/**
 * A limit as transitions of a usage. Time is an argument: there is no clock, timer or store here. Every function
 * but `advance` and `infer` takes a usage that was advanced to `now`.
 */
export interface Algorithm<Detail = unknown, Own = unknown> {
  readonly name: string
  /** The options of a policy that belong to this algorithm. */
  readonly fields: Readonly<Record<string, Schema>>
  /** The fields that set how fast quota returns. */
  readonly paceFields: readonly string[]
  /** What a request holds in the store until it releases it. */
  readonly holds?: 'leases' | 'tickets'
  /** Its whole count ends with its window, so a dry run can count what it would refuse too. */
  readonly endsAtOnce?: true

  limits (values: Values): Limits & Own
  /** Applies the time that has passed. Gives true if it has done more than that, so that even a refusal is stored. */
  advance (usage: Usage<Detail>, terms: Terms<Own>, now: number, pausedUntil: number): boolean | void
  /** Below 0 in an overdraft. */
  remaining (usage: Usage<Detail>, rule: Limits & Own, now: number): number
  /**
   * Milliseconds until `amount` can have been admitted: 0 if it fits now, `Infinity` if only a release can
   * tell. An amount above `max` stands for several requests in a row. `reserved` of it is other processes'.
   */
  wait (usage: Usage<Detail>, terms: Terms<Own>, amount: number, now: number, reserved?: number): number
  /** Milliseconds until the key is as good as unused. */
  lifetime (usage: Usage<Detail>, terms: Terms<Own>, now: number): number
  /** Charges `amount`, whether or not it fits. */
  spend (usage: Usage<Detail>, terms: Terms<Own>, amount: number, now: number): void

  /** The date by which a refund finds the latest charge, if not `now`. A clock that is set back must not lower it. */
  dateOf? (usage: Usage<Detail>, now: number): number
  /** Milliseconds until the whole quota is back, where that may come before the end of its lifetime. */
  resetIn? (usage: Usage<Detail>, terms: Terms<Own>, now: number): number | undefined
  /** For a bucket, whose quota can be reserved: milliseconds until the charge may start, if it is spent now. */
  startIn? (usage: Usage<Detail>, terms: Terms<Own>, now: number): number
}

/** An algorithm whose charges come back with time, as all but concurrency's do. */
export interface Rate<Detail = unknown, Own = unknown> extends Algorithm<Detail, Own> {
  /** Gives back what time has not yet given back of the latest charges up to `spentAt`. */
  refund (
    usage: Usage<Detail>, rule: Limits & Own, amount: number, spentAt: number, now: number, syncedAt?: number
  ): void
  /** What time has not given back of the last `amount` that was charged, the oldest first. */
  latestCharges (usage: Usage<Detail>, rule: Limits & Own, amount: number): DatedCharge[]
  /** Adds what `latestCharges` gave for another usage, so that it comes back when it would have there. */
  backdate (usage: Usage<Detail>, rule: Limits & Own, backlog: Backlog, fit: Fit, now: number): void
  /** Works out the limits in `paceFields` from when a stored usage expires, for a caller that cannot know them. */
  infer (usage: Usage<Detail>, expiresAt: number): Partial<Limits & Own>
}

export const isRate = (algorithm: Algorithm): algorithm is Rate => algorithm.holds !== 'leases'

export function clear (usage: Usage): void {
  usage.since = 0
  usage.used = 0
  usage.detail = undefined
}

/** `remaining` where `used` is all that counts. */
export const maxLessUsed = ({ used }: Usage, { max }: Limits): number => max - used

/** `spend` for a usage that is one sum. */
export function addToSum (usage: Usage, _terms: Terms, amount: number): void {
  usage.used += amount
}

/** `latestCharges` for a usage that is one sum, dated `since`. */
export const latestOfSum = ({ since, used }: Usage, _rule: Limits, amount: number): DatedCharge[] =>
  used > 0 ? [[since, Math.min(amount, used), Math.max(0, used - amount)]] : []

/** Whole windows that pass before the last `max` or less of `amount` is admitted. */
export const windowsAhead = (amount: number, max: number): number => Math.max(0, Math.ceil(amount / max) - 1)
