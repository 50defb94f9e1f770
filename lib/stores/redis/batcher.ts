// The network does not follow a user's fake timers, so the real one is imported.
import { setImmediate } from 'node:timers'
import type { Operation } from '../operation.ts'
import type { Action, Claim, Verdict } from '../store.ts'
import type { Connection } from './client.ts'
import { encode, settle } from './protocol.ts'
import { script, scriptSha } from './script.ts'

/** Keeps one script call, during which Redis serves nobody else, to about a millisecond. */
const MAX_CLAIMS_PER_CALL = 128
/** This many of a turn's operations leave ahead of the rest, so that Redis works while this process reads on. */
const VANGUARD = 32

export interface BatcherOptions {
  readonly connection: Connection
  readonly prefix: string
  readonly channel: string
  readonly timeoutMs: number
}

interface Batch {
  readonly operations: Operation[]
  claims: number
}

/** Sends the operations of one event-loop turn in few script calls, in the order that they were made. */
export class Batcher {
  readonly #options: BatcherOptions
  #batches: Batch[] = []
  /** The batch that still has room, for each Cluster hash tag. */
  readonly #open = new Map<string, Batch>()
  #addedInTurn = 0
  /** Redis's clock minus `performance.now()`. Each reply corrects it. */
  #clockOffset = performance.timeOrigin

  constructor (options: BatcherOptions) {
    this.#options = options
  }

  /** On Cluster the claims must share their key. */
  add (action: Action, claims: readonly Claim[]): Promise<Verdict[]> {
    const tag = this.#options.connection.cluster ? claims[0].key : ''
    let batch = this.#open.get(tag)
    if (batch === undefined || batch.claims + claims.length > MAX_CLAIMS_PER_CALL) {
      this.#batches.push(batch = { operations: [], claims: 0 })
      this.#open.set(tag, batch)
    }
    batch.claims += claims.length
    const verdicts = new Promise<Verdict[]>((resolve, reject) => batch.operations.push({ action, claims, resolve, reject }))
    if (++this.#addedInTurn === 1) setImmediate(this.#endTurn)
    else if (this.#addedInTurn === VANGUARD) this.#flush()
    return verdicts
  }

  readonly #endTurn = (): void => {
    this.#addedInTurn = 0
    this.#flush()
  }

  #flush (): void {
    const batches = this.#batches
    this.#batches = []
    this.#open.clear()
    for (const { operations } of batches) {
      this.#send(operations).catch(error => operations.forEach(({ reject }) => reject(error)))
    }
  }

  async #send (operations: Operation[]): Promise<void> {
    const { connection, prefix, channel, timeoutMs } = this.#options
    const giveUpAt = performance.now() + timeoutMs
    let command: 'eval' | 'evalsha' = 'evalsha'

    do {
      if (!connection.reachable()) throw new Error('the Redis client has no connection')
      const now = Math.floor(performance.now() + this.#clockOffset)
      const { keys, args } = encode(operations, { prefix, channel, now, deadline: Math.ceil(giveUpAt + this.#clockOffset) })
      try {
        const reply = await connection.call(command, command === 'eval' ? script : scriptSha, keys, args)
        this.#clockOffset = Number(reply[0]) - performance.now()
        // A reply of the clock alone says that the batch was late, or that we had the clock wrong.
        if (reply.length > 1) return settle(operations, reply)
      } catch (error) {
        if (command === 'eval' || !String(error).includes('NOSCRIPT')) throw error
        command = 'eval'
      }
    } while (performance.now() < giveUpAt)
    throw new Error(`Redis did not answer within ${timeoutMs} ms`)
  }
}
