import type { StoreChange } from '../../types/store.ts'
import type { BatchLimits } from '../stores/backend/batches.ts'
import { LOCK_TIMEOUTS, type Database, type Reading } from '../stores/sql/database.ts'
import { checkColumns, quoteName } from '../stores/sql/table.ts'
import { Connections, type Pool, type QueryResult, type Send } from './connections.ts'
import { diagnosed } from './diagnose.ts'
import * as sql from './statements.ts'

/** A connection that has been stuck for this many timeouts is closed, by this process or by the server. */
const STUCK_TIMEOUTS = 10
/** Each key takes a place in the server's lock table, which by default has room for 6,400 over all clients. */
const KEYS_PER_UPDATE = 128
/** The server works on one transaction while this process prepares the other. More would only split the batch. */
const MOST_CONNECTIONS = 2

/** Keeps nothing on a connection between transactions, so any connection will do, also behind PgBouncer. */
export class Postgres implements Database {
  readonly limits: BatchLimits
  readonly #connections: Connections
  readonly #name: string
  readonly #settings: string
  /** Quoted. It gains its schema when it is first found, since the app may leave any `search_path` on a connection. */
  #table: string
  #hasTable = false

  constructor (pool: Pool, name: string, timeoutMs: number) {
    const halfOfPool = Math.floor((pool.options?.max ?? 0) / 2)
    this.limits = { keysPerUpdate: KEYS_PER_UPDATE, updatesAtOnce: Math.max(1, Math.min(MOST_CONNECTIONS, halfOfPool)) }
    this.#connections = new Connections(pool, STUCK_TIMEOUTS * timeoutMs)
    this.#name = name
    this.#table = quoteName(name)
    this.#settings = sql.settings(LOCK_TIMEOUTS * timeoutMs, STUCK_TIMEOUTS * timeoutMs)
  }

  /** Two round trips. The read is a statement after the locks, since a statement sees only what preceded its start. */
  update (keys: string[], change: StoreChange): Promise<void> {
    return this.#onTable(async send => {
      const [values, now] = toReading(await send('BEGIN', this.#settings, sql.lock(keys), sql.read(this.#table, keys)))
      await send(...sql.write(this.#table, change(values, now)), 'COMMIT')
    })
  }

  async read (keys: string[]): Promise<Reading> {
    return toReading(await this.#query(table => sql.read(table, keys)))
  }

  async keysAfter (key: string, limit: number): Promise<string[]> {
    return (await this.#query(table => sql.keysAfter(table, key, limit))).rows.flat()
  }

  async deleteExpired (limit: number): Promise<number> {
    return (await this.#query(table => sql.deleteExpired(table, limit))).rowCount
  }

  close (): void {
    this.#connections.close()
  }

  /** One round trip: without BEGIN, the statements of a message are a transaction that commits at its end. */
  #query (statement: (table: string) => string): Promise<QueryResult> {
    return this.#onTable(send => send(this.#settings, statement(this.#table)))
  }

  async #onTable<Result> (work: (send: Send) => Promise<Result>): Promise<Result> {
    try {
      return await this.#connections.use(async send => {
        if (!this.#hasTable) await this.#findOrCreateTable(send)
        return work(send)
      })
    } catch (error) {
      // The table may have been dropped or altered.
      this.#hasTable = false
      throw diagnosed(error)
    }
  }

  async #findOrCreateTable (send: Send): Promise<void> {
    const table = this.#table
    let { rows } = await send(sql.columns(table))
    if (rows.length === 0) {
      // Of processes that start at once, the first to get this lock makes the table, and the others find it.
      ({ rows } = await send('BEGIN', this.#settings, sql.lock([this.#name]), sql.columns(table)))
      if (rows.length === 0) ({ rows } = await send(sql.create(table, this.#name), sql.columns(table)))
      await send('COMMIT')
    }
    checkColumns(this.#name, rows.map(([column]) => column), sql.COLUMNS)
    const [[, schema]] = rows
    this.#table = `${schema}.${quoteName(this.#name)}`
    this.#hasTable = true
  }
}

const toReading = ({ rows: [[now, values]] }: QueryResult): Reading => [JSON.parse(values), Math.floor(Number(now))]
