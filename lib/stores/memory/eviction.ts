import type { Entry } from '../decide.ts'
import type { Verdict } from '../verdict.ts'
import { Heap } from './heap.ts'
import type { Rows } from './rows.ts'

// A full store drops its lightest key. A key weighs the share of its quota that is spent, from 0 to 1, or:
export const REFUSED = 2
const STOPPED = 3
/** Added for waiters, and for leases. Such a key is never dropped. */
export const PINNED = 4

/** Keeping the rows in order is dear, so it begins when the store is this full, and ends below the second share. */
const [NEARLY_FULL, ROOMY_AGAIN] = [7 / 8, 1 / 2]
/** Enough that all rows are in order by the time that the store is full. */
const ORDERED_PER_KEY = 16
/** While there is no order, the search for an expired row goes round, this many rows at a time. */
const ROWS_SEARCHED = 3

export function weightOf ({ status, used, at, claim: { rule } }: Verdict, { expiresAt, lockout }: Entry): number {
  if (expiresAt === Infinity) return PINNED
  if (lockout !== undefined && Math.max(lockout.until, lockout.pausedUntil ?? 0) > at) return STOPPED
  if (status === 'refused') return REFUSED
  // Until a leaky bucket has drained, it admits nobody.
  return used < rule.max && rule.algorithm.queue === undefined ? used / rule.max : 1
}

/** Finds the rows that can go: those that have expired, and the one that matters least. */
export class Eviction {
  readonly #rows: Rows
  readonly #maxKeys: number
  #order: { readonly byExpiry: Heap, readonly byWeight: Heap } | undefined
  /** The rows below this are in the order. */
  #ordered = 0
  #searched = 0

  constructor (rows: Rows, maxKeys: number) {
    this.#rows = rows
    this.#maxKeys = maxKeys
  }

  /** To be called before new keys are added. */
  prepare (newKeys: number): void {
    const rows = this.#rows
    const fullness = (rows.size + newKeys) / this.#maxKeys
    if (fullness < (this.#order === undefined ? NEARLY_FULL : ROOMY_AGAIN)) {
      this.#order = undefined
      this.#ordered = 0
      return
    }
    this.#order ??= this.#emptyOrder()
    const end = Math.min(rows.end, fullness > 1 ? Infinity : this.#ordered + newKeys * ORDERED_PER_KEY)
    while (this.#ordered < end) if (!rows.isFree(this.#ordered++)) this.added(this.#ordered - 1)
  }

  expired (now: number): number | undefined {
    const rows = this.#rows
    const first = this.#order?.byExpiry.first
    if (first !== undefined && rows.expiryOf(first) <= now) return first
    for (let tries = 0; tries < ROWS_SEARCHED && this.#ordered < rows.end; tries++) {
      if (this.#searched >= rows.end) this.#searched = 0
      const row = this.#searched++
      if (!rows.isFree(row) && rows.expiryOf(row) <= now) return row
    }
  }

  /** The row to give up for `newKeys`, if there is no room. Pinned keys alone can take the store past its size. */
  victim (newKeys: number): number | undefined {
    if (this.#rows.size + newKeys <= this.#maxKeys) return undefined
    const lightest = this.#order!.byWeight.first
    return lightest !== undefined && this.#rows.weightOf(lightest) < PINNED ? lightest : undefined
  }

  added (row: number): void {
    if (row >= this.#ordered) return
    this.#order!.byExpiry.add(row)
    this.#order!.byWeight.add(row)
  }

  changed (row: number): void {
    if (row >= this.#ordered) return
    this.#order!.byExpiry.reorder(row)
    this.#order!.byWeight.reorder(row)
  }

  removed (row: number): void {
    if (row >= this.#ordered) return
    this.#order!.byExpiry.remove(row)
    this.#order!.byWeight.remove(row)
  }

  #emptyOrder (): { byExpiry: Heap, byWeight: Heap } {
    const rows = this.#rows
    const expiresFirst = (row: number, other: number): boolean => rows.expiryOf(row) < rows.expiryOf(other)
    const isLighter = (row: number, other: number): boolean =>
      rows.weightOf(row) === rows.weightOf(other) ? expiresFirst(row, other) : rows.weightOf(row) < rows.weightOf(other)
    return { byExpiry: new Heap(expiresFirst), byWeight: new Heap(isLighter) }
  }
}
