// The SQL. A message of several statements saves round trips but takes no parameters, so values go in as literals.
// Each list is one JSON literal, which leaves pg_stat_statements one entry for a statement however many keys it has.
// Each `table` is a quoted name, with or without its schema.
import type { StoreWrite } from '../../types/store.ts'
import { indexOn } from '../stores/sql/table.ts'

export const COLUMNS = ['key text', 'value text', 'expires_at double precision']

const NOW = 'extract(epoch FROM clock_timestamp())::float8 * 1000'

/** An escape string reads the same whatever `standard_conforming_strings` is set to. */
const literal = (text: string): string => `E'${text.replaceAll('\\', '\\\\').replaceAll("'", "''")}'`

const json = (value: unknown): string => literal(JSON.stringify(value))

const rowsOf = (keys: string[]): string => `json_array_elements_text(${json(keys)})`

/**
 * For each transaction. At this isolation level, a read sees what the last holder of its locks wrote. The idle timeout
 * frees the locks of a process that has stalled. `SET LOCAL` ends with the transaction, as PgBouncer needs.
 */
export const settings = (lockWaitMs: number, idleMs: number): string => `
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  SET LOCAL lock_timeout = ${lockWaitMs};
  SET LOCAL idle_in_transaction_session_timeout = ${idleMs}`

/** Locks in the order given. FOR UPDATE would not do: it locks nothing for a key that has no row yet. */
export const lock = (keys: string[]): string =>
  `SELECT count(pg_advisory_xact_lock(hashtextextended(key, 0))) FROM ${rowsOf(keys)} AS wanted (key)`

/** One row: the time, and a JSON list of the values. Both are text, which the app's type parsers leave alone. */
export const read = (table: string, keys: string[]): string => `
  SELECT (${NOW})::numeric::text, to_json(ARRAY(
    SELECT (SELECT value FROM ${table} AS stored WHERE stored.key = wanted.key)
    FROM ${rowsOf(keys)} WITH ORDINALITY AS wanted (key, place) ORDER BY place
  ))::text`

export function write (table: string, writes: StoreWrite[]): string[] {
  const kept = writes.filter(({ value }) => value !== null)
  const deleted = writes.filter(({ value }) => value === null).map(({ key }) => key)
  return [...kept.length > 0 ? [upsert(table, kept)] : [], ...deleted.length > 0 ? [remove(table, deleted)] : []]
}

const upsert = (table: string, writes: StoreWrite[]): string => `
  INSERT INTO ${table} (key, value, expires_at)
  SELECT * FROM json_to_recordset(${json(writes)}) AS writes (key text, value text, "expiresAt" float8)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`

const remove = (table: string, keys: string[]): string =>
  `DELETE FROM ${table} WHERE key = ANY (ARRAY(SELECT ${rowsOf(keys)}))`

export const keysAfter = (table: string, key: string, limit: number): string =>
  `SELECT key FROM ${table} WHERE key > ${literal(key)} ORDER BY key LIMIT ${limit}`

/** It skips the rows in use, so it neither waits for a request nor deadlocks with one. */
export const deleteExpired = (table: string, limit: number): string => `
  DELETE FROM ${table} WHERE key = ANY (ARRAY(
    SELECT key FROM ${table} WHERE expires_at <= (SELECT ${NOW})
    ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED
  ))`

/** A row for each column, with the table's quoted schema. It takes no lock on the table, and needs no right. */
export const columns = (table: string): string => `
  SELECT attname || ' ' || format_type(atttypid, atttypmod), relnamespace::regnamespace::text
  FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
  WHERE attrelid = to_regclass(${literal(table)}) AND attnum > 0 AND NOT attisdropped ORDER BY attnum`

export const create = (table: string, name: string): string => `
  CREATE TABLE ${table} (key text COLLATE "C" PRIMARY KEY, value text NOT NULL, expires_at float8 NOT NULL);
  ${indexOn(name, table)}`
