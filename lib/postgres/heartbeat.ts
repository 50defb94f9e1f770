import type { Client } from 'pg'
import { ignore } from '../maybe-async.ts'
import { networkClock } from '../network-clock.ts'
import type { Pool } from './round-trip.ts'

/**
 * Tells a busy server from a frozen one. A connection that waits for a lock is as silent as a dead one, and a full pool
 * has none to ask on, so this asks on a connection beside the pool. That is open only around a wait.
 */
export class Heartbeat {
  readonly #pool: Pool
  readonly #lingerMs: number
  readonly #onBeat: () => void
  #client: Client | undefined
  #timer: NodeJS.Timeout | undefined
  #isAsking = false

  /** The connection is closed `lingerMs` after the last question, whether or not that was answered. */
  constructor (pool: Pool, lingerMs: number, onBeat: () => void) {
    this.#pool = pool
    this.#lingerMs = lingerMs
    this.#onBeat = onBeat
  }

  ask (): void {
    if (this.#isAsking) return
    this.#isAsking = true
    networkClock.clearTimeout(this.#timer)
    this.#timer = networkClock.setTimeout(this.close, this.#lingerMs).unref()
    const answered = this.#client?.query('SELECT 1') ?? this.#connect()
    answered.then(() => { this.#isAsking = false }, this.close)
  }

  readonly close = (): void => {
    this.#client?.end()
    // `end` waits for the server, which may be frozen.
    this.#client?.connection.stream.destroy()
    this.#client = undefined
    this.#isAsking = false
  }

  /** Each step of the handshake is a beat, since all of it may take longer than `timeout`. So is a refusal. */
  async #connect (): Promise<void> {
    this.#client = new this.#pool.Client(this.#pool.options).on('error', ignore)
    for (const step of ['connect', 'sslconnect', 'message']) this.#client.connection.on(step, this.#onBeat)
    await this.#client.connect()
  }
}
