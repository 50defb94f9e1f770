import { randomInt } from 'node:crypto'
import { networkClock } from '../network-clock.ts'
import { MAX_TIMEOUTS } from '../stores/shared-store.ts'
import type { Database, OnBusy, Reading } from '../stores/sql/database.ts'
import { checkColumns, quoteName } from '../stores/sql/table.ts'
import { connectionsOf, type Send } from './connections.ts'
import { diagnosed } from './diagnose.ts'
import type { Pool, Statement } from './round-trip.ts'
import * as sql from './statements.ts'

/** A server that keeps refusing is left alone for a quarter of the time that it has, since it logs each refusal. */
const BACK_OFF = 1 / 4
const LONGEST_BACK_OFF_MS = 5000

const LOCK = 'a lock in PostgreSQL'
const WRITE = 'a locked row, the disk or a synchronous standby'

/** Keeps nothing on a connection between transactions, so any connection will do, also behind PgBouncer. */
export function postgres (pool: Pool, tableName: string, timeoutMs: number, onBusy: OnBusy): Database {
  const connections = connectionsOf(pool, timeoutMs, onBusy)
  // With two, the server works on one transaction while this process prepares the other. More would split the batch.
  const updatesAtOnce = pool.options.max < 4 ? 1 : 2
  /**
   * Each transaction holds one of these advisory locks, which no other store takes. A backend that waits for a
   * synchronous standby outlives its connection. It then keeps its lock, so that no more get stuck beside it.
   */
  const freeLocks = Array.from({ length: updatesAtOnce }, () => randomInt(2 ** 47))
  /** It gains its schema when it is first found, since the app may leave any `search_path` on a connection. */
  let table = quoteName(tableName)
  let hasTable = false
  let refusal: { error: unknown, since: number, until: number } | undefined

  async function transact<Result> (work: (send: Send, begin: Statement[]) => Promise<Result>): Promise<Result> {
    if (refusal && networkClock.now() < refusal.until) throw refusal.error
    const ownLock = freeLocks.pop()!
    const begin = sql.begin(MAX_TIMEOUTS * timeoutMs, ownLock)
    try {
      const result = await connections.use(async send => {
        if (!hasTable) await findOrCreateTable(send, begin)
        return work(send, begin)
      })
      refusal = undefined
      return result
    } catch (cause) {
      // The table may have been dropped or altered.
      hasTable = false
      const error = diagnosed(cause)
      // Only an error from the server has a severity.
      if ((cause as { severity?: string }).severity) backOff(error)
      throw error
    } finally {
      freeLocks.push(ownLock)
    }
  }

  function backOff (error: unknown): void {
    const now = networkClock.now()
    const since = refusal?.since ?? now
    refusal = { error, since, until: now + Math.min(LONGEST_BACK_OFF_MS, (now - since) * BACK_OFF) }
  }

  async function findOrCreateTable (send: Send, begin: Statement[]): Promise<void> {
    const describeAfter = (...statements: Statement[]) =>
      send<sql.Description | null>(LOCK, ...statements, sql.describe(table))
    let found = await describeAfter()
    if (found === null) {
      // Of processes that start at once, the first to get this lock makes the table, and the others find it.
      found = await describeAfter(...begin, sql.lock([tableName]))
      if (found === null) {
        found = (await describeAfter(...sql.create(table, tableName)))!
        // Default privileges may give each new table to other roles. On Supabase, one of them is anybody on the web.
        await send(LOCK, sql.revoke(table, found[2]))
      }
      await send(WRITE, sql.COMMIT)
    }
    const [schema, columns] = found
    checkColumns(tableName, columns, sql.COLUMNS)
    table = `${schema}.${quoteName(tableName)}`
    hasTable = true
  }

  const query = <Answer>(statement: () => Statement): Promise<Answer> =>
    transact((send, begin) => send(LOCK, ...begin, statement(), sql.COMMIT))

  return {
    // Each key takes a place in the server's lock table, which by default has room for 6,400 over all clients.
    keysPerUpdate: 128,
    updatesAtOnce,
    // Two round trips. The read is a statement after the locks, since a statement sees only what preceded its start.
    update: (keys, change) => transact(async (send, begin) => {
      const reading = await send<Reading>(LOCK, ...begin, sql.lock(keys), sql.read(table, keys))
      await send(WRITE, ...sql.write(table, change(...reading)), sql.COMMIT)
    }),
    read: keys => query(() => sql.read(table, keys)),
    keysAfter: (key, limit) => query(() => sql.keysAfter(table, key, limit)),
    deleteExpired: limit => query(() => sql.deleteExpired(table, limit)),
    close: connections.close
  }
}
