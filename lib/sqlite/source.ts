// Where the handle comes from: a file that the store opens, or the app.
import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { LimiterError } from '../errors.ts'
import { attempt, ignore } from '../maybe-async.ts'
import { misconfigured } from '../stores/store-errors.ts'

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

/** SQLite keeps its WAL near 4 MB by itself, unless writers follow each other so closely that it is never idle. */
const LARGEST_WAL_BYTES = 16 * 2 ** 20

/** A handle's settings may make a row an object or an array. */
export const firstColumn = <Value>(row: object): Value => Object.values(row)[0]

const valueOf = <Value>(handle: Handle, sql: string): Value => firstColumn(handle.prepare(sql).get()!)

const stat = (file: string) => statSync(file, { throwIfNoEntry: false })

export function handleSource (handle: Handle): Source {
  /** Empty for a database in memory. */
  let file: string | undefined
  let inode: number | undefined

  function tendFile (): void {
    file ??= valueOf<string>(handle, 'SELECT file FROM pragma_database_list')
    if (file === '') return
    // SQLite would go on writing to a deleted file, which no other process can open.
    const found = stat(file)?.ino
    inode ??= found
    if (found === undefined || found !== inode) {
      throw misconfigured(`SQLite: ${file} was deleted or replaced`, 'A `path` is opened again, but not a `database`.')
    }
    // If another connection is in the way, this does what it can, and the next transaction tries again.
    if (stat(`${file}-wal`)?.size! > LARGEST_WAL_BYTES) handle.exec('PRAGMA main.wal_checkpoint(TRUNCATE)')
  }

  return {
    use (work) {
      // `work` is synchronous, so none of the app's statements runs with the changed setting.
      const busyTimeout = valueOf(handle, 'PRAGMA busy_timeout')
      handle.exec('PRAGMA busy_timeout = 0')
      try {
        tendFile()
        return work(handle)
      } finally {
        handle.exec(`PRAGMA busy_timeout = ${busyTimeout}`)
      }
    },
    close: ignore
  }
}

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

/**
 * Handles that were opened on a file of the app's, and must never be closed, even by the garbage collector. The app
 * may use another copy of SQLite, whose locks ours cannot see. Closing would drop those, and delete the app's WAL.
 */
const keptOpen = new Set<Handle>()

function checkOwnership (handle: Handle): void {
  const table = valueOf(handle, `SELECT min(name) FROM sqlite_schema
    WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND sql NOT LIKE '%key%value%expires_at%'`)
  if (table === null) return
  keptOpen.add(handle)
  throw misconfigured(`SQLite: the file has the table "${table}", but \`path\` is for a file of limits alone`,
    "Pass the app's own handle as `database`, or name another file.")
}

function fileSource (open: () => Handle): Source {
  let handle: Handle | undefined
  let configured: Source | undefined
  return {
    use (work) {
      handle ??= open()
      // Each time, since the app may open the file after the store has.
      checkOwnership(handle)
      // A commit then reaches the operating system without waiting for the disk. Switching can meet a lock.
      if (configured === undefined) handle.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
      configured ??= handleSource(handle)
      return configured.use(work)
    },
    close () {
      if (handle === undefined) return
      attempt(() => checkOwnership(handle!), ignore)
      if (keptOpen.has(handle)) return
      handle.close()
      handle = configured = undefined
    }
  }
}
