import { Heap } from './heap.ts'
import { ranksBelow } from './rank.ts'
import { RecentRows } from './recent-rows.ts'
import type { Rows } from './rows.ts'

/** The keys used last are never dropped. A new key ranks lowest, and would otherwise never reach its limit. */
const RECENT_SHARE = 1 / 10
/**
 * Tracking costs time and memory, so it begins only when the store is this full. More than `RECENT_SHARE` is left,
 * so the recent keys are known by the time that one has to go.
 */
const START_TRACKING_AT = 7 / 8
const STOP_TRACKING_BELOW = 1 / 2
/** Each new key brings this many older rows into tracking, which covers them all before the store is full. */
const ROWS_TRACKED_PER_KEY = 16
/** Until all rows are tracked, the search for an expired one goes round the store, this many rows at a time. */
const ROWS_SEARCHED = 3

interface Tracking {
  /** Every tracked row. */
  readonly byExpiry: Heap
  readonly recent: RecentRows
  /** The tracked rows that may be dropped: those that are not recent, and have neither leases nor waiters. */
  readonly byRank: Heap
}

/** Finds the rows that can go: those that have expired, and in a full store the one of the lowest rank. */
export class Eviction {
  readonly #rows: Rows
  readonly #maxKeys: number
  readonly #maxRecent: number
  readonly #waitedFor = new Set<number>()
  #tracking: Tracking | undefined
  /** All rows below this number are tracked. */
  #trackedUpTo = 0
  #nextToSearch = 0

  constructor (rows: Rows, maxKeys: number) {
    this.#rows = rows
    this.#maxKeys = maxKeys
    this.#maxRecent = Math.round(maxKeys * RECENT_SHARE)
  }

  /** Starts, extends or stops the tracking. Call it before new keys are added. */
  prepare (newKeys: number): void {
    const rows = this.#rows
    const fullness = (rows.size + newKeys) / this.#maxKeys
    if (fullness < (this.#tracking === undefined ? START_TRACKING_AT : STOP_TRACKING_BELOW)) {
      this.#tracking = undefined
      this.#trackedUpTo = 0
      return
    }
    const { byExpiry } = this.#tracking ??= emptyTracking(rows, this.#maxKeys)
    const end = Math.min(rows.end, fullness > 1 ? Infinity : this.#trackedUpTo + newKeys * ROWS_TRACKED_PER_KEY)
    for (; this.#trackedUpTo < end; this.#trackedUpTo++) {
      const row = this.#trackedUpTo
      if (rows.isFree(row) || byExpiry.has(row)) continue
      byExpiry.set(row)
      this.#addCandidate(row)
    }
  }

  /** A row that has expired, if one is found within a few steps. */
  expired (now: number): number | undefined {
    const rows = this.#rows
    const first = this.#tracking?.byExpiry.first
    if (first !== undefined && rows.expiryOf(first) <= now) return first
    for (let tries = 0; tries < ROWS_SEARCHED && this.#trackedUpTo < rows.end; tries++) {
      if (this.#nextToSearch >= rows.end) this.#nextToSearch = 0
      const row = this.#nextToSearch++
      if (!rows.isFree(row) && rows.expiryOf(row) <= now) return row
    }
  }

  /** The row to drop if `newKeys` do not fit. There is none if keys with leases or waiters fill the store. */
  victim (newKeys: number): number | undefined {
    return this.#rows.size + newKeys > this.#maxKeys ? this.#tracking!.byRank.first : undefined
  }

  /** Makes a row that was just written the newest, which may turn the oldest recent row into a candidate. */
  used (row: number, hasNewExpiry: boolean): void {
    if (this.#tracking === undefined) return
    const { byExpiry, recent, byRank } = this.#tracking
    if (hasNewExpiry || !byExpiry.has(row)) byExpiry.set(row)
    byRank.delete(row)
    recent.add(row)
    if (recent.size <= this.#maxRecent) return
    const { oldest } = recent
    recent.delete(oldest)
    this.#addCandidate(oldest)
  }

  waitersCame (row: number): void {
    this.#waitedFor.add(row)
    this.#tracking?.byRank.delete(row)
  }

  waitersLeft (row: number): void {
    this.#waitedFor.delete(row)
    if (this.#tracking?.byExpiry.has(row) && !this.#tracking.recent.has(row)) this.#addCandidate(row)
  }

  removed (row: number): void {
    if (this.#waitedFor.size > 0) this.#waitedFor.delete(row)
    if (this.#tracking === undefined) return
    this.#tracking.byExpiry.delete(row)
    this.#tracking.recent.delete(row)
    this.#tracking.byRank.delete(row)
  }

  /** Lets a row be dropped, unless it has waiters or leases. Only a row with leases never expires. */
  #addCandidate (row: number): void {
    if (this.#rows.expiryOf(row) < Infinity && !this.#waitedFor.has(row)) this.#tracking!.byRank.set(row)
  }
}

const emptyTracking = (rows: Rows, maxKeys: number): Tracking => ({
  byExpiry: new Heap(maxKeys, (row, other) => rows.expiryOf(row) < rows.expiryOf(other)),
  recent: new RecentRows(maxKeys),
  byRank: new Heap(maxKeys, (row, other) => ranksBelow(rows, row, other))
})
