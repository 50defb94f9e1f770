import { attempt, ignore } from '../maybe-async.ts'
import { sleep } from '../network-clock.ts'
import { MAX_TIMEOUTS } from '../stores/shared-store.ts'
import type { Database, OnBusy } from '../stores/sql/database.ts'
import { diagnosed, isLocked } from './diagnose.ts'
import type { Handle, Source } from './source.ts'
import { openTable, type Table } from './table.ts'

/** Other processes hold the lock for about this long. Backing off further would let the busiest of them keep it. */
const RETRY_MS = 1

/** Runs each transaction in one synchronous step, so that no other code ever finds it open. */
export function sqlite (source: Source, tableName: string, timeoutMs: number, onBusy: OnBusy): Database {
  let committedTable: Table | undefined

  /** Counts its pauses and not the clock, so that a stall of this process does not use up the wait. */
  async function whenUnlocked<Result> (work: (table: Table) => Result): Promise<Result> {
    for (let waitedMs = 0; ; waitedMs += RETRY_MS) {
      try {
        return source.use(handle => transact(handle, work))
      } catch (error) {
        if (!isLocked(error)) {
          // The next call starts afresh, and so finds a file that was mended, or makes a table that was dropped.
          close()
          throw diagnosed(error)
        }
        if (waitedMs >= MAX_TIMEOUTS * timeoutMs) throw error
      }
      onBusy('a lock on the SQLite database')
      await sleep(RETRY_MS)
    }
  }

  function transact<Result> (handle: Handle, work: (table: Table) => Result): Result {
    // Outside the `try`, since what is under way on the handle is the app's, and not ours to roll back. BEGIN fails in
    // an open transaction, but only SAVEPOINT does while the app iterates over the rows of a write.
    handle.exec('SAVEPOINT idle; RELEASE idle; BEGIN IMMEDIATE')
    try {
      const table = committedTable ?? openTable(handle, tableName)
      const result = work(table)
      handle.exec('COMMIT')
      committedTable = table
      return result
    } catch (error) {
      // After some errors SQLite has rolled back by itself, and then this throws.
      attempt(() => handle.exec('ROLLBACK'), ignore)
      throw error
    }
  }

  function close (): void {
    committedTable = undefined
    source.close()
  }

  return {
    // SQLite has one writer at a time, and a thousand keys hold up the event loop for some milliseconds.
    keysPerUpdate: 1024,
    updatesAtOnce: 1,
    isLocal: true,
    update: (keys, change) => whenUnlocked(table => table.update(keys, change)),
    read: keys => whenUnlocked(table => table.read(keys)),
    keysAfter: (key, limit) => whenUnlocked(table => table.keysAfter(key, limit)),
    deleteExpired: limit => whenUnlocked(table => table.deleteExpired(limit)),
    close
  }
}
