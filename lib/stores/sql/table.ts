// The table's name and shape, as far as SQLite and PostgreSQL agree.
import { refined } from '../../schema.ts'
import { misconfigured } from '../store-errors.ts'

export const DEFAULT_TABLE = 'rate_limits'
/** PostgreSQL cuts a name at 63 bytes, and that of the index is 11 longer than the table's. */
const LONGEST_TABLE_NAME = 52

export const tableName = refined(
  `a name of 1 to ${LONGEST_TABLE_NAME} bytes, without control characters`,
  value => typeof value === 'string' && /^\P{Cc}+$/u.test(value) && Buffer.byteLength(value) <= LONGEST_TABLE_NAME
)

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
