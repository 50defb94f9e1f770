import type { Entry } from '../decide.ts'
import { lengthFor, resized } from './columns.ts'
import type { PackedKey } from './packed-key.ts'

// The numbers of a row lie side by side, so that a decision finds them together in the cache.
const [SINCE, USED, EXPIRES_AT, WIDTH] = [0, 1, 2, 3]

/** Entries by row number, in columns: an object for each would take three times the memory. */
export class Rows {
  readonly #keys: PackedKey[] = []
  readonly #details: unknown[] = []
  /** Few rows have either of these. */
  readonly #rare = new Map<number, Pick<Entry, 'lockout' | 'line'>>()
  readonly #free: number[] = []
  #tables = new Int32Array()
  #tiers = new Uint8Array()
  #spentShares = new Float32Array()
  #numbers = new Float64Array()

  /** The rows in use. */
  get size (): number {
    return this.#keys.length - this.#free.length
  }

  /** All row numbers are below this. */
  get end (): number {
    return this.#keys.length
  }

  isFree (row: number): boolean {
    return this.expiryOf(row) === 0
  }

  keyOf (row: number): PackedKey {
    return this.#keys[row]
  }

  tableOf (row: number): number {
    return this.#tables[row]
  }

  expiryOf (row: number): number {
    return this.#numbers[row * WIDTH + EXPIRES_AT]
  }

  tierOf (row: number): number {
    return this.#tiers[row]
  }

  spentShareOf (row: number): number {
    return this.#spentShares[row]
  }

  setRank (row: number, tier: number, spentShare: number): void {
    this.#tiers[row] = tier
    this.#spentShares[row] = spentShare
  }

  read (row: number, entry: Entry): void {
    const numbers = this.#numbers
    entry.since = numbers[row * WIDTH + SINCE]
    entry.used = numbers[row * WIDTH + USED]
    entry.expiresAt = numbers[row * WIDTH + EXPIRES_AT]
    entry.detail = row < this.#details.length ? this.#details[row] : undefined
    const rare = this.#rare.size > 0 ? this.#rare.get(row) : undefined
    entry.lockout = rare?.lockout
    entry.line = rare?.line
  }

  write (row: number, { since, used, expiresAt, detail, lockout, line }: Entry): void {
    const numbers = this.#numbers
    numbers[row * WIDTH + SINCE] = since
    numbers[row * WIDTH + USED] = used
    numbers[row * WIDTH + EXPIRES_AT] = expiresAt
    if (row < this.#details.length ? this.#details[row] !== detail : detail !== undefined) this.#details[row] = detail
    if (lockout !== undefined || line !== undefined) this.#rare.set(row, { lockout, line })
    else if (this.#rare.size > 0) this.#rare.delete(row)
  }

  /** Gives a row for the caller to write. */
  add (table: number, key: PackedKey): number {
    const row = this.#free.pop() ?? this.#keys.length
    if (row >= this.#tables.length) this.#grow(lengthFor(row))
    this.#keys[row] = key
    this.#tables[row] = table
    return row
  }

  remove (row: number): void {
    this.#keys[row] = 0
    this.#numbers[row * WIDTH + EXPIRES_AT] = 0
    if (row < this.#details.length) this.#details[row] = undefined
    if (this.#rare.size > 0) this.#rare.delete(row)
    this.#free.push(row)
  }

  #grow (length: number): void {
    this.#tables = resized(this.#tables, length)
    this.#tiers = resized(this.#tiers, length)
    this.#spentShares = resized(this.#spentShares, length)
    this.#numbers = resized(this.#numbers, length * WIDTH)
  }
}
