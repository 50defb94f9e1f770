import type { EventEmitter } from 'node:events'
import { ignore } from '../maybe-async.ts'
import { withTimeout } from '../stores/timeout.ts'

export interface QueryResult {
  readonly rows: string[][]
  readonly rowCount: number
}

interface Client extends EventEmitter {
  query (query: { text: string, rowMode: 'array' }): Promise<QueryResult | QueryResult[]>
  release (destroy?: boolean): void
}

export interface Pool extends EventEmitter {
  readonly idleCount: number
  readonly options?: { readonly max?: number }
  connect (): Promise<Client>
}

/** Sends statements in one round trip, and gives the result of the last. */
export type Send = (...statements: string[]) => Promise<QueryResult>

/** Borrows connections from the user's pool, which by default would wait for ever for a connection or an answer. */
export class Connections {
  readonly #pool: Pool
  readonly #timeoutMs: number
  /** Our requests for a connection that have timed out, but are still in the pool's queue. It cannot cancel them. */
  #overdue = 0
  #isListening = false

  constructor (pool: Pool, timeoutMs: number) {
    this.#pool = pool
    this.#timeoutMs = timeoutMs
  }

  async use<Result> (work: (send: Send) => Promise<Result>): Promise<Result> {
    const client = await this.#borrow()
    // A lost connection fails the query too, but without a listener it would end the process.
    client.on('error', ignore)
    let failed = true
    try {
      const result = await this.#orTimeOut('no answer', work(async (...statements) => {
        const results = await client.query({ text: statements.join(';'), rowMode: 'array' })
        return Array.isArray(results) ? results.at(-1)! : results
      }))
      failed = false
      return result
    } finally {
      // Closing the connection rolls back, whatever state it is in.
      client.off('error', ignore).release(failed)
    }
  }

  close (): void {
    if (this.#isListening) this.#pool.off('error', ignore)
    this.#isListening = false
  }

  async #borrow (): Promise<Client> {
    // When the server restarts, the pool emits an error for each idle connection, which would end the process too.
    if (!this.#isListening) this.#pool.on('error', ignore)
    this.#isListening = true

    // Asking again and again would fill the pool, or its queue, with our requests.
    if (this.#overdue > 0 && this.#pool.idleCount === 0) throw new Error('the pool has no connection to give')
    const connecting = this.#pool.connect()
    try {
      return await this.#orTimeOut('no connection from the pool', connecting)
    } catch (error) {
      this.#overdue++
      connecting.then(client => client.release(), ignore).finally(() => this.#overdue--)
      throw error
    }
  }

  #orTimeOut<Result> (cause: string, promise: Promise<Result>): Promise<Result> {
    const fail = (): Promise<never> => Promise.reject(new Error(`${cause} within ${this.#timeoutMs} ms`))
    return withTimeout(promise, this.#timeoutMs, fail, { unref: true })
  }
}
