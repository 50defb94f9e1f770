import { networkClock } from '../../network-clock.ts'
import { onOneShard } from '../across-shards.ts'
import type { Reply, ScriptCall } from './client.ts'
import type { Connection } from './connection.ts'
import { isCrossSlot, isNoScript } from './diagnose.ts'
import { batchScript } from './lua/batch.ts'
import { MAX_CLAIMS_PER_CALL } from './protocol/codes.ts'
import { encode } from './protocol/encode.ts'
import type { Operation } from './protocol/operation.ts'
import { answer } from './protocol/reply.ts'

/** This many of a turn's requests are sent ahead of the rest, so that their round trip overlaps reading the others. */
const EARLY_BATCH = 32

export interface BatcherOptions {
  readonly connection: Connection
  readonly channel: string
  readonly timeoutMs: number
  /** Called in place of sending an operation whose keys lie on different shards. */
  readonly split: (operation: Operation) => void
}

/** Sends the operations of one event-loop turn to one server in few script calls, in the order that they were made. */
export class Batcher {
  readonly #options: BatcherOptions
  #operations: Operation[] = []
  #claims = 0
  #requestsInTurn = 0
  #isFlushScheduled = false
  /** The server's clock minus `networkClock.now()`. Each reply corrects it. */
  #clockOffset = networkClock.origin

  constructor (options: BatcherOptions) {
    this.#options = options
  }

  add (operation: Operation): void {
    if (this.#claims + operation.claims.length > MAX_CLAIMS_PER_CALL) this.#flush()
    this.#operations.push(operation)
    this.#claims += operation.claims.length
    // Waiters' retries are not counted, so that one queue's stay in one call and are judged at one instant.
    if (!operation.claims[0].place.waited && ++this.#requestsInTurn === EARLY_BATCH) this.#flush()
    if (!this.#isFlushScheduled) networkClock.setImmediate(this.#endTurn)
    this.#isFlushScheduled = true
  }

  readonly #endTurn = (): void => {
    this.#isFlushScheduled = false
    this.#requestsInTurn = 0
    this.#flush()
  }

  #flush (): void {
    const operations = this.#operations
    this.#operations = []
    this.#claims = 0
    this.#send(operations, 'evalsha')
  }

  #send (all: Operation[], command: ScriptCall['command']): void {
    const { connection, channel, timeoutMs } = this.#options
    const operations = all.some(isAbandoned) ? withoutAbandoned(all) : all
    if (operations.length === 0) return
    if (!connection.isReady) {
      connection.whenReady(() => !operations.every(isAbandoned))
        .then(() => this.#sendAgain(operations, command), error => rejectAll(operations, error))
      return
    }

    const batches = connection.isSharded ? this.#batchForEachKey(operations) : [operations]
    const sentAt = networkClock.now()
    const now = Math.floor(sentAt + this.#clockOffset)
    const envelope = { prefix: connection.prefix, channel, now, deadline: now + timeoutMs + 1 }
    const script = command === 'eval' ? batchScript.source : batchScript.sha
    try {
      const encoded = batches.map(batch => encode(batch, envelope))
      const calls = encoded.map(({ keys, args }) => ({ command, script, keys, args }))
      const replies = calls.length > 1 ? connection.client.sendTogether(calls) : calls.map(connection.client.send)
      replies.forEach((reply, index) => reply
        .then(reply => this.#receive(batches[index], encoded[index].repeats, reply, sentAt))
        .catch(error => this.#recover(batches[index], command, error)))
    } catch (error) {
      rejectAll(operations, error)
    }
  }

  #receive (operations: Operation[], repeats: number[], reply: Reply, sentAt: number): void {
    // The server read its clock between `sentAt` and now, which bounds the offset on both sides.
    const time = Number(reply[0])
    this.#clockOffset = Math.min(Math.max(this.#clockOffset, time - networkClock.now()), time + 1 - sentAt)
    // A reply of the clock alone means that nothing ran: the batch was late, or the offset was wrong.
    if (reply.length > 1) answer(operations, repeats, reply)
    else this.#sendAgain(operations, 'evalsha')
  }

  #recover (operations: Operation[], command: ScriptCall['command'], error: unknown): void {
    const { connection } = this.#options
    if (isNoScript(error) && command === 'evalsha') return this.#sendAgain(operations, 'eval')
    const hasSeveralKeys = !onOneShard(operations.flatMap(({ claims }) => claims), byKey)
    if (!isCrossSlot(error) || !hasSeveralKeys) return rejectAll(operations, connection.diagnosed(error))
    // What looked like one server has become a cluster.
    connection.server.sharding = 'cluster'
    this.#sendAgain(operations, 'evalsha')
  }

  /** Redis has answered without deciding, which shows that it is alive, so the calls' timeouts start again. */
  #sendAgain (operations: Operation[], command: ScriptCall['command']): void {
    for (const { call } of operations) call?.restartTimeout?.()
    this.#send(operations, command)
  }

  #batchForEachKey (operations: Operation[]): Operation[][] {
    const batches = new Map<string, Operation[]>()
    for (const operation of operations) {
      const [{ key }] = operation.claims
      if (!onOneShard(operation.claims, byKey)) this.#options.split(operation)
      else if (batches.has(key)) batches.get(key)!.push(operation)
      else batches.set(key, [operation])
    }
    return [...batches.values()]
  }
}

/** Groups claims by their key, since on shards any two keys may lie apart. */
export const byKey = ({ key }: { key: string }): string => key

const isAbandoned = ({ call }: Operation): boolean => call?.abandoned === true

function withoutAbandoned (operations: Operation[]): Operation[] {
  rejectAll(operations.filter(isAbandoned), new Error('Redis did not answer in time'))
  return operations.filter(operation => !isAbandoned(operation))
}

function rejectAll (operations: Operation[], error: unknown): void {
  for (const { reject } of operations) reject(error)
}
