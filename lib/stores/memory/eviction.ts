import type { Entry } from '../decide.ts'
import type { Decision } from '../decision.ts'
import { withRoomFor } from './columns.ts'
import { Heap } from './heap.ts'
import type { Rows } from './rows.ts'

/** The tenth that was used last is never dropped. A new key ranks lowest, and would else never reach its limit. */
const KEYS_PER_RECENT = 10
/** Each new key brings this many older rows into the heaps, which covers them all before the store is full. */
const ROWS_TRACKED_PER_KEY = 16

export const REFUSED = 2
const LOCKED_OR_PAUSED = 3

/** How much it matters to keep a key. Below `REFUSED`, it is the share of its quota that is spent, from 0 to 1. */
export function rankOf ({ status, at, used, claim: { rule } }: Decision, { lockout }: Entry): number {
  if (lockout !== undefined && Math.max(lockout.lockedUntil, lockout.pausedUntil) > at) return LOCKED_OR_PAUSED
  if (status === 'refused') return REFUSED
  // A leaky bucket admits nobody until it has drained, so it counts as spent.
  return used < rule.max && rule.algorithm.holds !== 'tickets' ? used / rule.max : 1
}

/** Keeps the rows of a nearly full store in the order in which they are to go. */
export class Eviction {
  readonly #rows
  readonly #maxKeys
  readonly #hasWaiters
  /** Every tracked row. */
  readonly #byExpiry
  /** The candidates: tracked rows that are not recent and hold no leases. Ties go by expiry. */
  readonly #byRank
  readonly #recent = new Heap((row, other) => this.#usedAt[row] < this.#usedAt[other])
  /** For each row, the value of `#uses` at its last use. */
  #usedAt = new Float64Array()
  #uses = 0
  /** All rows below this number are tracked. */
  #trackedUpTo = 0

  constructor (rows: Rows, maxKeys: number, hasWaiters: (row: number) => boolean) {
    const expiresSooner = (row: number, other: number) => rows.expiryOf(row) < rows.expiryOf(other)
    this.#rows = rows
    this.#maxKeys = maxKeys
    this.#hasWaiters = hasWaiters
    this.#byExpiry = new Heap(expiresSooner)
    this.#byRank = new Heap((row, other) =>
      rows.ranks[row] === rows.ranks[other] ? expiresSooner(row, other) : rows.ranks[row] < rows.ranks[other])
  }

  /** If there are too many rows: one that has expired, or else the lowest candidate. There may be neither. */
  victim (now: number): number | undefined {
    const rows = this.#rows
    const isFull = rows.size > this.#maxKeys
    const end = Math.min(rows.keys.length, isFull ? Infinity : this.#trackedUpTo + ROWS_TRACKED_PER_KEY)
    while (this.#trackedUpTo < end) this.#track(this.#trackedUpTo++)
    if (!isFull) return undefined
    const soonest = this.#byExpiry.first!
    if (rows.expiryOf(soonest) <= now) return soonest
    const byRank = this.#byRank
    while (byRank.first !== undefined && this.#hasWaiters(byRank.first)) byRank.delete(byRank.first)
    return byRank.first
  }

  /** Makes a row that was just written the newest. */
  used (row: number, hasNewExpiry: boolean): void {
    if (hasNewExpiry || !this.#byExpiry.has(row)) this.#byExpiry.set(row)
    this.#byRank.delete(row)
    this.#usedAt = withRoomFor(row, this.#usedAt)
    this.#usedAt[row] = ++this.#uses
    // A row with leases is safe anyway, and would push out another each time that it came and went.
    if (this.#rows.expiryOf(row) < Infinity) this.#recent.set(row)
  }

  /** Turns the oldest recent rows into candidates. Call it after `victim`, or new keys would push out recent ones. */
  age (): void {
    const recent = this.#recent
    while (recent.size > Math.round(this.#maxKeys / KEYS_PER_RECENT)) {
      this.#addCandidate(recent.first!)
      recent.delete(recent.first!)
    }
  }

  /** `victim` may have struck the row off the candidates while it had waiters. */
  waiterLeft (row: number): void {
    if (this.#byExpiry.has(row) && !this.#recent.has(row)) this.#addCandidate(row)
  }

  removed (row: number): void {
    this.#byExpiry.delete(row)
    this.#byRank.delete(row)
    this.#recent.delete(row)
  }

  #track (row: number): void {
    if (this.#rows.expiryOf(row) === 0 || this.#byExpiry.has(row)) return
    this.#byExpiry.set(row)
    this.#addCandidate(row)
  }

  /** Only a row with leases never expires. */
  #addCandidate (row: number): void {
    if (this.#rows.expiryOf(row) < Infinity) this.#byRank.set(row)
  }
}
