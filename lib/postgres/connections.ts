import type { PoolClient } from 'pg'
import { ignore } from '../maybe-async.ts'
import { networkClock } from '../network-clock.ts'
import { BUSY_TIMEOUTS, type OnBusy } from '../stores/sql/database.ts'
import { Heartbeat } from './heartbeat.ts'
import { roundTrip, type Pool, type Statement } from './round-trip.ts'

/** One round trip, which gives the JSON of its last row. `waitingFor` is what could hold it up. */
export type Send = <Answer>(waitingFor: string, ...statements: Statement[]) => Promise<Answer>

const TICKS_PER_TIMEOUT = 5

/** Borrows connections from the app's pool, which by default would wait for ever for a connection or an answer. */
export class Connections {
  readonly #pool: Pool
  readonly #timeoutMs: number
  readonly #onBusy: OnBusy
  readonly #heartbeat: Heartbeat
  #waitingFor: string | undefined
  /** Our requests for a connection that have timed out, but are still in the pool's queue. It cannot cancel them. */
  #overdue = 0
  /** When the server restarts, the pool emits an error for each idle connection, which would end the process. */
  readonly #onPoolError = (): void => {}

  constructor (pool: Pool, timeoutMs: number, onBusy: OnBusy) {
    this.#pool = pool
    this.#timeoutMs = timeoutMs
    this.#onBusy = onBusy
    this.#heartbeat = new Heartbeat(pool, BUSY_TIMEOUTS * timeoutMs, () => onBusy(this.#waitingFor))
  }

  async use<Result> (work: (send: Send) => Promise<Result>): Promise<Result> {
    const client = await this.#borrow()
    // A lost connection fails the query too, but without a listener it would end the process.
    client.on('error', ignore)
    let failed = true
    try {
      const result = await work(async (waitingFor, ...statements) => {
        const answer = await this.#wait(waitingFor, roundTrip(this.#pool, client, statements))
        this.#onBusy()
        return answer && JSON.parse(answer)
      })
      failed = false
      return result
    } finally {
      // Closing the connection rolls back, whatever state it is in.
      client.off('error', ignore).release(failed)
    }
  }

  close (): void {
    this.#pool.off('error', this.#onPoolError)
    this.#heartbeat.close()
  }

  async #borrow (): Promise<PoolClient> {
    this.#pool.off('error', this.#onPoolError).on('error', this.#onPoolError)
    // Asking again and again would fill the pool, or its queue, with our requests.
    if (this.#overdue > 0 && this.#pool.idleCount === 0) throw new Error('the pool has no connection to give')
    const connecting = this.#pool.connect()
    try {
      return await this.#wait('a connection from the pool', connecting)
    } catch (error) {
      this.#overdue++
      connecting.then(client => client.release(), ignore).finally(() => this.#overdue--)
      throw error
    }
  }

  /** Counts ticks and not the clock, so that a stall of this process, which is one tick, is not taken for a wait. */
  #wait<Result> (waitingFor: string, promise: Promise<Result>): Promise<Result> {
    let timer: NodeJS.Timeout
    let ticks = 0
    return new Promise<Result>((resolve, reject) => {
      promise.then(resolve, reject)
      timer = networkClock.setInterval(() => {
        this.#waitingFor = waitingFor
        if (++ticks % 2 === 0) this.#heartbeat.ask()
        if (ticks < BUSY_TIMEOUTS * TICKS_PER_TIMEOUT) return
        reject(new Error(`waited ${BUSY_TIMEOUTS * this.#timeoutMs} ms for ${waitingFor}`))
      }, this.#timeoutMs / TICKS_PER_TIMEOUT).unref()
    }).finally(() => networkClock.clearInterval(timer))
  }
}
