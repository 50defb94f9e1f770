import { full } from '../../algorithms/token-bucket.ts'
import { Entry } from '../decide.ts'
import { Details, withRoomFor } from './columns.ts'
import { NO_ROW, type PackedKey } from './key-index.ts'

// The numbers of a row lie side by side, so that a decision finds them together in the CPU's cache.
const [SINCE, USED, EXPIRES_AT, WIDTH] = [0, 1, 2, 3]
/** How many rows one call of `findExpired` looks at. */
const ROWS_SEARCHED = 3
const EMPTY = new Entry()

/** An entry, and the row that it was loaded from. */
export class Cursor extends Entry {
  row = NO_ROW
  /** Its `detail` for a token bucket, until it is loaded again. */
  readonly bucket = full(0, 0)
}

/** Entries by row number, in columns: an object for each would take three times the memory. */
export class Rows {
  readonly keys: PackedKey[] = []
  /** The number of each row's policy. */
  tables = new Int32Array()
  /** As `rankOf` gave them. */
  ranks = new Float32Array()
  #numbers = new Float64Array()
  // Each of these stays empty until a row has something for it.
  readonly #details = new Details()
  readonly #lockouts: Array<Entry['lockout']> = []
  readonly #lines: Array<Entry['line']> = []
  readonly #free: number[] = []
  #searched = 0

  /** The rows in use. */
  get size (): number {
    return this.keys.length - this.#free.length
  }

  /** 0 for a row that is not in use. */
  expiryOf (row: number): number {
    return this.#numbers[row * WIDTH + EXPIRES_AT]
  }

  read (row: number, entry: Cursor): void {
    entry.since = this.#numbers[row * WIDTH + SINCE]
    entry.used = this.#numbers[row * WIDTH + USED]
    entry.expiresAt = this.expiryOf(row)
    entry.detail = this.#details.get(row, entry.bucket)
    entry.lockout = this.#lockouts[row]
    entry.line = this.#lines[row]
  }

  write (row: number, { since, used, expiresAt, detail, lockout, line }: Entry): void {
    this.#numbers[row * WIDTH + SINCE] = since
    this.#numbers[row * WIDTH + USED] = used
    this.#numbers[row * WIDTH + EXPIRES_AT] = expiresAt
    this.#details.set(row, detail)
    if (this.#lockouts[row] !== lockout) this.#lockouts[row] = lockout
    if (this.#lines[row] !== line) this.#lines[row] = line
  }

  /** Gives a row for the caller to write. */
  add (table: number, key: PackedKey): number {
    const row = this.#free.pop() ?? this.keys.length
    if (row === this.keys.length) {
      this.tables = withRoomFor(row, this.tables)
      this.ranks = withRoomFor(row, this.ranks)
      this.#numbers = withRoomFor((row + 1) * WIDTH, this.#numbers)
    }
    this.keys[row] = key
    this.tables[row] = table
    return row
  }

  remove (row: number): void {
    this.keys[row] = 0
    this.write(row, EMPTY)
    this.#free.push(row)
  }

  /** An expired row among the next few. Each call goes on where the last one stopped. */
  findExpired (now: number): number | undefined {
    for (let tries = Math.min(ROWS_SEARCHED, this.size); tries > 0; tries--) {
      const row = this.#searched = (this.#searched + 1) % this.keys.length
      if (this.expiryOf(row) > 0 && this.expiryOf(row) <= now) return row
    }
  }
}
