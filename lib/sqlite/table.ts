import type { StoreChange } from '../../types/store.ts'
import type { Reading } from '../stores/sql/database.ts'
import { checkColumns, indexOn, quoteName } from '../stores/sql/table.ts'
import { firstColumn, type Handle } from './source.ts'

const COLUMNS = ['key text', 'value text', 'expires_at integer']

export type Table = ReturnType<typeof openTable>

/** Finds or makes the table, and prepares its statements. The caller holds a transaction around this and each use. */
export function openTable (handle: Handle, name: string) {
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
  // One row for all keys, since a driver takes longer to make a row than SQLite takes to find it.
  const select = handle.prepare(`
    SELECT json_group_array(
      (SELECT CAST(value AS TEXT) FROM ${table} AS stored WHERE key = wanted.value))
    FROM json_each(?) AS wanted`)
  const setValue = handle.prepare(`UPDATE ${table} SET value = ? WHERE key = ? AND expires_at = ?`)
  const upsert = handle.prepare(`
    INSERT INTO ${table} (value, key, expires_at) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`)
  const remove = handle.prepare(`DELETE FROM ${table} WHERE key = ?`)
  const page = handle.prepare(`SELECT key FROM ${table} WHERE key > ? ORDER BY key LIMIT ?`)
  const sweep = handle.prepare(
    `DELETE FROM ${table} WHERE key IN (SELECT key FROM ${table} WHERE expires_at <= ? LIMIT ?)`)

  const read = (keys: string[]): Reading => [JSON.parse(firstColumn(select.get(JSON.stringify(keys))!)), Date.now()]

  return {
    read,
    update (keys: string[], change: StoreChange): void {
      for (const { key, value, expiresAt } of change(...read(keys))) {
        if (value === null) remove.run(key)
        // Setting an expiry rewrites a page of its index even if it stays the same, as it does within a fixed window.
        else if (!setValue.run(value, key, expiresAt).changes) upsert.run(value, key, expiresAt)
      }
    },
    keysAfter: (key: string, limit: number) => page.all(key, limit).map(firstColumn<string>),
    deleteExpired: (limit: number) => Number(sweep.run(Date.now(), limit).changes)
  }
}
