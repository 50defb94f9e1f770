import { randomInt } from 'node:crypto'
import type { StoreChange } from '../../types/store.ts'
import { networkClock } from '../network-clock.ts'
import type { BatchLimits } from '../stores/sql/batches.ts'
import { BUSY_TIMEOUTS, type Database, type OnBusy, type Reading } from '../stores/sql/database.ts'
import { checkColumns, quoteName } from '../stores/sql/table.ts'
import { Connections, type Send } from './connections.ts'
import { diagnosed } from './diagnose.ts'
import type { Pool, Statement } from './round-trip.ts'
import * as sql from './statements.ts'

/** Each key takes a place in the server's lock table, which by default has room for 6,400 over all clients. */
const KEYS_PER_UPDATE = 128
/** A server that keeps refusing is left alone for a quarter of the time that it has, since it logs each refusal. */
const BACK_OFF = 1 / 4
const LONGEST_BACK_OFF_MS = 5000

const LOCK = 'a lock in PostgreSQL'
const WRITE = 'a write in PostgreSQL (a locked row, the disk or a synchronous standby)'

/** Keeps nothing on a connection between transactions, so any connection will do, also behind PgBouncer. */
export class Postgres implements Database {
  readonly limits: BatchLimits
  readonly #connections: Connections
  readonly #name: string
  readonly #waitMs: number
  /**
   * Each transaction holds one of these advisory locks, which no other store takes. A backend that waits for a
   * synchronous standby outlives its connection. It then keeps its lane, so that no more get stuck beside it.
   */
  readonly #freeLanes: number[]
  /** Quoted. It gains its schema when it is first found, since the app may leave any `search_path` on a connection. */
  #table: string
  #hasTable = false
  #refusal: { error: unknown, since: number, until: number } | undefined

  constructor (pool: Pool, name: string, timeoutMs: number, onBusy: OnBusy) {
    // With two, the server works on one transaction while this process prepares the other. More would split the batch.
    this.limits = { keysPerUpdate: KEYS_PER_UPDATE, updatesAtOnce: pool.options.max < 4 ? 1 : 2 }
    this.#freeLanes = Array.from({ length: this.limits.updatesAtOnce }, () => randomInt(2 ** 47))
    this.#connections = new Connections(pool, timeoutMs, onBusy)
    this.#name = name
    this.#table = quoteName(name)
    this.#waitMs = BUSY_TIMEOUTS * timeoutMs
  }

  /** Two round trips. The read is a statement after the locks, since a statement sees only what preceded its start. */
  update (keys: string[], change: StoreChange): Promise<void> {
    return this.#onTable(async (send, begin) => {
      const reading = await send<Reading>(LOCK, ...begin, sql.lock(keys), sql.read(this.#table, keys))
      await send(WRITE, ...sql.write(this.#table, change(...reading)), sql.COMMIT)
    })
  }

  read (keys: string[]): Promise<Reading> {
    return this.#query(table => sql.read(table, keys))
  }

  keysAfter (key: string, limit: number): Promise<string[]> {
    return this.#query(table => sql.keysAfter(table, key, limit))
  }

  deleteExpired (limit: number): Promise<number> {
    return this.#query(table => sql.deleteExpired(table, limit))
  }

  close (): void {
    this.#connections.close()
  }

  #query<Answer> (statement: (table: string) => Statement): Promise<Answer> {
    return this.#onTable((send, begin) => send(LOCK, ...begin, statement(this.#table), sql.COMMIT))
  }

  async #onTable<Result> (work: (send: Send, begin: Statement[]) => Promise<Result>): Promise<Result> {
    if (this.#refusal && networkClock.now() < this.#refusal.until) throw this.#refusal.error
    const lane = this.#freeLanes.pop()!
    const begin = sql.begin(this.#waitMs, lane)
    try {
      const result = await this.#connections.use(async send => {
        if (!this.#hasTable) await this.#findTable(send, begin)
        return work(send, begin)
      })
      this.#refusal = undefined
      return result
    } catch (cause) {
      // The table may have been dropped or altered.
      this.#hasTable = false
      const error = diagnosed(cause)
      // Only an error from the server has a severity.
      if ((cause as { severity?: string }).severity) this.#backOff(error)
      throw error
    } finally {
      this.#freeLanes.push(lane)
    }
  }

  #backOff (error: unknown): void {
    const now = networkClock.now()
    const since = this.#refusal?.since ?? now
    this.#refusal = { error, since, until: now + Math.min(LONGEST_BACK_OFF_MS, (now - since) * BACK_OFF) }
  }

  async #findTable (send: Send, begin: Statement[]): Promise<void> {
    const describe = sql.describe(this.#table)
    let found = await send<sql.Description>(LOCK, describe)
    if (found === null) {
      // Of processes that start at once, the first to get this lock makes the table, and the others find it.
      found = await send<sql.Description>(LOCK, ...begin, sql.lock([this.#name]), describe)
      if (found === null) {
        found = await send<sql.Description>(LOCK, ...sql.create(this.#table, this.#name), describe)
        // Default privileges may give each new table to other roles. On Supabase, one of them is anybody on the web.
        await send(LOCK, sql.revoke(this.#table, found![2]))
      }
      await send(WRITE, sql.COMMIT)
    }
    const [schema, columns] = found!
    checkColumns(this.#name, columns, sql.COLUMNS)
    this.#table = `${schema}.${quoteName(this.#name)}`
    this.#hasTable = true
  }
}
