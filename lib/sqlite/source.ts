// Where the handle comes from: a file that the store opens, or the user.
import { resolve } from 'node:path'
import { LimiterError } from '../errors.ts'

export interface Statement {
  get (...parameters: unknown[]): object | undefined
  all (...parameters: unknown[]): object[]
  run (...parameters: unknown[]): { changes: number | bigint }
}

/** What node:sqlite and better-sqlite3 have in common. */
export interface Handle {
  exec (sql: string): unknown
  prepare (sql: string): Statement
  close (): unknown
}

export interface Source {
  /** Runs `work` on a handle that throws at a lock. Waiting for it would stop the event loop. */
  use<Result> (work: (handle: Handle) => Result): Result
  close (): void
}

/** A handle's settings may make a row an object or an array. */
export const firstColumn = <Value>(row: object): Value => Object.values(row)[0]

export function pathSource (path: string): Source {
  const sqlite = process.getBuiltinModule('node:sqlite') as { DatabaseSync: new (path: string) => Handle } | undefined
  if (sqlite === undefined) {
    throw new LimiterError('NO_SQLITE', 'SqliteStore opens a path with node:sqlite, which needs Node 22.13, but this ' +
      `is Node ${process.versions.node}. Install better-sqlite3 12, and write ` +
      "new SqliteStore({ database: new Database('limits.db') }).")
  }
  // Closing a database in memory would erase it.
  if (path === ':memory:') return handleSource(new sqlite.DatabaseSync(path))
  // The file may be opened again later, after the working directory has changed.
  const file = resolve(path)
  return fileSource(() => new sqlite.DatabaseSync(file))
}

function fileSource (open: () => Handle): Source {
  let handle: Handle | undefined
  let isConfigured = false
  return {
    use (work) {
      handle ??= open()
      // A commit then reaches the operating system without waiting for the disk. Switching can meet a lock.
      if (!isConfigured) handle.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
      isConfigured = true
      return work(handle)
    },
    close () {
      handle?.close()
      handle = undefined
      isConfigured = false
    }
  }
}

export function handleSource (handle: Handle): Source {
  return {
    use (work) {
      // `work` is synchronous, so none of the user's statements runs with the changed setting.
      const busyTimeout = firstColumn<number>(handle.prepare('PRAGMA busy_timeout').get()!)
      handle.exec('PRAGMA busy_timeout = 0')
      try {
        return work(handle)
      } finally {
        handle.exec(`PRAGMA busy_timeout = ${busyTimeout}`)
      }
    },
    close () {}
  }
}
