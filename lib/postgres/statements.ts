// The SQL. Each `table` is a quoted name, with or without its schema. Each answer is one JSON value.
import type { StoreWrite } from '../../types/store.ts'
import { indexOn } from '../stores/sql/table.ts'
import type { Statement } from './round-trip.ts'

export const COLUMNS = ['key text', 'value text', 'expires_at double precision']

const NOW = 'floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint'
const KEYS = 'json_array_elements_text($1)'

/**
 * At this isolation level, a read sees what the last holder of its locks wrote. The idle timeout frees the locks of a
 * process that has stalled. The settings end with the transaction, as PgBouncer needs.
 */
export const begin = (waitMs: number, ownLock: number): Statement[] => [
  ['BEGIN ISOLATION LEVEL READ COMMITTED'],
  [`SELECT pg_advisory_xact_lock($2) FROM set_config('lock_timeout', $1, true) AS lock,
    set_config('idle_in_transaction_session_timeout', $1, true) AS idle`, String(waitMs), String(ownLock)]
]

export const COMMIT: Statement = ['COMMIT']

/** Locks in the order given. FOR UPDATE would not do: it locks nothing for a key that has no row yet. */
export const lock = (keys: string[]): Statement =>
  [`SELECT count(pg_advisory_xact_lock(hashtextextended(key, 0))) FROM ${KEYS} AS wanted (key)`, JSON.stringify(keys)]

export const read = (table: string, keys: string[]): Statement => [`
  SELECT json_build_array(ARRAY(
    SELECT (SELECT value FROM ${table} AS stored WHERE stored.key = wanted.key)
    FROM ${KEYS} WITH ORDINALITY AS wanted (key, place) ORDER BY place
  ), ${NOW})`, JSON.stringify(keys)]

export function write (table: string, writes: StoreWrite[]): Statement[] {
  const kept = writes.filter(({ value }) => value !== null)
  const deleted = writes.filter(({ value }) => value === null).map(({ key }) => key)
  const statements: Statement[] = [[`
    INSERT INTO ${table} (key, value, expires_at)
    SELECT * FROM json_to_recordset($1) AS writes (key text, value text, "expiresAt" float8)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`, JSON.stringify(kept)
  ], [`DELETE FROM ${table} WHERE key = ANY (ARRAY(SELECT ${KEYS}))`, JSON.stringify(deleted)]]
  return statements.filter(([, rows]) => rows !== '[]')
}

export const keysAfter = (table: string, key: string, limit: number): Statement =>
  [`SELECT to_json(ARRAY(SELECT key FROM ${table} WHERE key > $1 ORDER BY key LIMIT $2))`, key, String(limit)]

/** It skips the rows in use, so it neither waits for a request nor deadlocks with one. */
export const deleteExpired = (table: string, limit: number): Statement => [`
  WITH deleted AS (DELETE FROM ${table} WHERE key = ANY (ARRAY(
    SELECT key FROM ${table} WHERE expires_at <= (SELECT ${NOW}) ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
  )) RETURNING 1) SELECT count(*) FROM deleted`, String(limit)]

/** A table's quoted schema, its columns, and the other roles that have rights on it, quoted too. */
export type Description = [schema: string, columns: string[], grantees: string[]]

/** Null for a missing table. It takes no lock, and needs no right. `quote_all_identifiers` puts quotes around types. */
export const describe = (table: string): Statement => [`
  SELECT (SELECT json_build_array(relnamespace::regnamespace, ARRAY(
    SELECT attname || ' ' || replace(format_type(atttypid, atttypmod), '"', '') FROM pg_attribute
    WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
  ), ARRAY(
    SELECT grantee::regrole FROM aclexplode(relacl) WHERE grantee NOT IN (0, relowner)
  )) FROM pg_class WHERE oid = to_regclass($1))`, table]

export const create = (table: string, name: string): Statement[] => [
  [`CREATE TABLE ${table} (key text COLLATE "C" PRIMARY KEY, value text NOT NULL, expires_at float8 NOT NULL)`],
  [indexOn(name, table)]
]

export const revoke = (table: string, roles: string[]): Statement =>
  [`REVOKE ALL ON ${table} FROM ${['PUBLIC', ...roles].join()}`]
