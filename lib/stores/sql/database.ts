// What SQLite and PostgreSQL each provide to `SqlStore`, and the little that their SQL has in common.
import type { StoreChange } from '../../../types/store.ts'
import { sharedStoreSchema } from '../../options/store-schemas.ts'
import { refined } from '../../schema.ts'
import type { BatchLimits } from '../backend/batches.ts'
import { misconfigured } from '../store-errors.ts'

export const DEFAULT_TABLE = 'rate_limits'
/** PostgreSQL cuts a name at 63 bytes, and that of the index is 11 longer than the table's. */
const LONGEST_TABLE_NAME = 52
/** A lock is awaited for this many timeouts. By then `onStoreError` has decided the requests that needed it. */
export const LOCK_TIMEOUTS = 2

/** The value of each key, and the database's time in whole milliseconds. */
export type Reading = [values: Array<string | null>, now: number]

/** One table of limits. Each call makes the table if it is missing, and settles in bounded time. */
export interface Database {
  readonly limits: BatchLimits
  /** As `StoreBackend.update`. A key may be written and then deleted. */
  update (keys: string[], change: StoreChange): Promise<void>
  /** Holds no lock while this process does other work. */
  read (keys: string[]): Promise<Reading>
  /** Up to `limit` keys that sort after `key`, in order. */
  keysAfter (key: string, limit: number): Promise<string[]>
  /** Deletes up to `limit` expired rows, and gives their number. */
  deleteExpired (limit: number): Promise<number>
  /** Closes what the store itself opened. A later call opens it again. */
  close (): void
}

/** The options that both stores take. */
export const sqlFields = {
  table: refined(
    `a name of 1 to ${LONGEST_TABLE_NAME} bytes, without control characters`,
    value => typeof value === 'string' && /^\P{Cc}+$/u.test(value) && Buffer.byteLength(value) <= LONGEST_TABLE_NAME
  ),
  ...sharedStoreSchema.properties
}

export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`

export const indexOn = (name: string, quotedTable: string): string =>
  `CREATE INDEX ${quoteName(`${name}_expires_at`)} ON ${quotedTable} (expires_at)`

export const USE_ANOTHER_TABLE = "Name another `table`, or make this one with the SQL on the manual's Stores page."

/** Throws unless the table has all `wanted` columns. Each is a name and a type, such as `key text`. */
export function checkColumns (table: string, found: string[], wanted: string[]): void {
  if (wanted.every(column => found.includes(column))) return
  const message = `table ${quoteName(table)} has the columns (${found.join(', ')}), but needs (${wanted.join(', ')})`
  throw misconfigured(message, USE_ANOTHER_TABLE)
}
