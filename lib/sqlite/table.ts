import type { StoreChange } from '../../types/store.ts'
import type { Reading } from '../stores/sql/database.ts'
import { checkColumns, indexOn, quoteName } from '../stores/sql/table.ts'
import { firstColumn, type Handle, type Statement } from './source.ts'

const COLUMNS = ['key text', 'value text', 'expires_at integer']

/** The table's prepared statements. The caller holds a transaction around each use, the constructor included. */
export class Table {
  readonly #read: Statement
  readonly #writeValue: Statement
  readonly #writeRow: Statement
  readonly #delete: Statement
  readonly #keysAfter: Statement
  readonly #deleteExpired: Statement

  constructor (handle: Handle, name: string) {
    const table = quoteName(name)
    const columns = handle.prepare("SELECT lower(name || ' ' || type) FROM pragma_table_info(?)").all(name)
    if (columns.length > 0) {
      checkColumns(name, columns.map(firstColumn<string>), COLUMNS)
    } else {
      // Not WITHOUT ROWID: in the order of their insertion, the rows in use share few pages however large the table is.
      handle.exec(`
        CREATE TABLE ${table} (key TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL, expires_at INTEGER NOT NULL);
        ${indexOn(name, table)}`)
    }
    this.#read = handle.prepare(`SELECT value FROM ${table} WHERE key = ?`)
    this.#writeValue = handle.prepare(`UPDATE ${table} SET value = ? WHERE key = ? AND expires_at = ?`)
    this.#writeRow = handle.prepare(`
      INSERT INTO ${table} (value, key, expires_at) VALUES (?, ?, ?)
      ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`)
    this.#delete = handle.prepare(`DELETE FROM ${table} WHERE key = ?`)
    this.#keysAfter = handle.prepare(`SELECT key FROM ${table} WHERE key > ? ORDER BY key LIMIT ?`)
    this.#deleteExpired = handle.prepare(
      `DELETE FROM ${table} WHERE key IN (SELECT key FROM ${table} WHERE expires_at <= ? LIMIT ?)`)
  }

  read (keys: string[]): Reading {
    const rows = keys.map(key => this.#read.get(key))
    return [rows.map(row => row === undefined ? null : String(firstColumn(row))), Date.now()]
  }

  update (keys: string[], change: StoreChange): void {
    for (const { key, value, expiresAt } of change(...this.read(keys))) {
      if (value === null) this.#delete.run(key)
      else this.#write(key, value, expiresAt)
    }
  }

  keysAfter (key: string, limit: number): string[] {
    return this.#keysAfter.all(key, limit).map(firstColumn<string>)
  }

  deleteExpired (limit: number): number {
    return Number(this.#deleteExpired.run(Date.now(), limit).changes)
  }

  /** Setting an expiry rewrites a page of its index even if it stays the same, as it does within a fixed window. */
  #write (key: string, value: string, expiresAt: number): void {
    const { changes } = this.#writeValue.run(value, key, expiresAt)
    if (Number(changes) === 0) this.#writeRow.run(value, key, expiresAt)
  }
}
