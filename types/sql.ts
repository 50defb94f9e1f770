// Only the parts of each driver that the stores call, so that no driver's types are needed.
import type { SharedStoreOptions } from './store.ts'

export interface SqlStoreOptions extends SharedStoreOptions {
  /** Taken as one name, exactly as it is written. The table is made if it is missing. Default `'rate_limits'`. */
  table?: string
}

/** A `DatabaseSync` of node:sqlite, or a `Database` of better-sqlite3. */
export interface SqliteDatabase {
  exec (sql: string): unknown
  prepare (sql: string): unknown
}

export type SqliteStoreOptions = SqlStoreOptions & ({
  /** The file, which is made if it is missing. It needs node:sqlite, from Node 22.13. */
  path: string
  database?: undefined
} | {
  /** A handle of your own. The store never closes it, and leaves its pragmas as they are. */
  database: SqliteDatabase
  path?: undefined
})

/** A `Pool` of pg. */
export interface PostgresPool {
  readonly idleCount: number
  connect (): Promise<unknown>
}

export interface PostgresStoreOptions extends SqlStoreOptions {
  /** The store never ends it. */
  pool: PostgresPool
}
