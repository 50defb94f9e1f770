import { getOrInsert } from '../../maps.ts'
import { networkClock } from '../../network-clock.ts'
import { clamp } from '../../numbers.ts'
import { keyOf, onOneShard } from '../across-shards.ts'
import type { Operation } from '../shared-store.ts'
import { messageOf, ShardedError } from '../store-errors.ts'
import type { Reply, ScriptCall } from './client.ts'
import type { Connection } from './connection.ts'
import { answer } from './decode.ts'
import { isCrossSlot } from './diagnose.ts'
import { encoder } from './encode.ts'
import { batch as script } from './lua/sources.js'

/** This many of a turn's requests are sent ahead of the rest, so that their round trip overlaps reading the others. */
const EARLY_BATCH = 32
/** Keeps one script call short. A queue's retries must be judged at one instant, so they may have more. */
const MAX_CLAIMS = 128
const MAX_RETRIED_CLAIMS = 3000

/** Sends the operations of one event-loop turn to one server in few script calls, in the order that they were made. */
export class Batcher {
  readonly #connection
  readonly #timeoutMs
  readonly #operations: Operation[] = []
  #claims = 0
  #requestsInTurn = 0
  #endOfTurn: NodeJS.Immediate | undefined
  /** The server's clock minus `networkClock.now()`. Each reply corrects it. */
  #clockOffset = networkClock.origin

  constructor (connection: Connection, timeoutMs: number) {
    this.#connection = connection
    this.#timeoutMs = timeoutMs
  }

  add (operation: Operation): void {
    const { claims, writer } = operation
    const isRetry = claims[0].place.waited
    const isFull = this.#claims + claims.length > (isRetry ? MAX_RETRIED_CLAIMS : MAX_CLAIMS)
    if (this.#claims > 0 && (isFull || writer !== this.#operations[0].writer)) this.#flush()
    this.#operations.push(operation)
    this.#claims += claims.length
    if (!isRetry && ++this.#requestsInTurn === EARLY_BATCH) this.#flush()
    this.#endOfTurn ??= networkClock.setImmediate(this.#endTurn)
  }

  readonly #endTurn = (): void => {
    this.#endOfTurn = undefined
    this.#requestsInTurn = 0
    this.#flush()
  }

  #flush (): void {
    this.#claims = 0
    this.#send(this.#operations.splice(0), 'evalsha')
  }

  #send (all: Operation[], command: ScriptCall['command']): void {
    const connection = this.#connection
    const operations = all.filter(isWanted)
    if (operations.length === 0) return
    if (!connection.isReady) {
      connection.whenReady(() => operations.some(isWanted))
        .then(() => this.#sendAgain(operations, command), error => rejectAll(operations, error))
      return
    }

    const batches = connection.isSharded ? batchForEachKey(operations) : [operations]
    const sentAt = networkClock.now()
    const now = Math.floor(sentAt + this.#clockOffset)
    const encode = encoder(connection, operations[0].writer, now, now + this.#timeoutMs + 1)
    try {
      const calls = batches.map(batch => {
        // A batch keeps its number when it is sent again, since the client may have had it run already.
        const number = batch[0].batch || ++batch[0].writer.batches
        for (const operation of batch) operation.batch = number
        const { keys, args } = encode(batch)
        return { command, script: command === 'eval' ? script.source : script.sha, keys, args }
      })
      const replies = calls.length > 1 ? connection.client.sendTogether(calls) : calls.map(connection.client.send)
      replies.forEach((reply, index) => reply
        .then(reply => this.#receive(batches[index], reply, sentAt))
        .catch(error => this.#recover(batches[index], command, error)))
    } catch (error) {
      rejectAll(operations, error)
    }
  }

  #receive (operations: Operation[], reply: Reply, sentAt: number): void {
    // The server read its clock between `sentAt` and now, which bounds the offset on both sides.
    const time = Number(reply[0])
    this.#clockOffset = clamp(this.#clockOffset, time - networkClock.now(), time + 1 - sentAt)
    // A reply of the clock alone means that nothing ran: the batch was late, or the offset was wrong.
    if (reply.length === 1) return this.#sendAgain(operations)
    const overtaken = answer(operations, reply).filter(isWanted)
    for (const operation of overtaken) operation.batch = 0
    this.#sendAgain(overtaken)
  }

  #recover (operations: Operation[], command: ScriptCall['command'], error: unknown): void {
    if (messageOf(error).includes('NOSCRIPT') && command === 'evalsha') return this.#sendAgain(operations, 'eval')
    if (!isCrossSlot(error) || onOneShard(operations.flatMap(({ claims }) => claims), keyOf)) {
      return rejectAll(operations, this.#connection.diagnosed(error))
    }
    // What looked like one server has become a cluster.
    this.#connection.server.sharding = 'cluster'
    this.#sendAgain(operations)
  }

  /** Redis has answered without deciding, which shows that it is alive. */
  #sendAgain (operations: Operation[], command: ScriptCall['command'] = 'evalsha'): void {
    operations[0]?.restartTimeout?.()
    this.#send(operations, command)
  }
}

/** On shards any two keys may lie apart. */
function batchForEachKey (operations: Operation[]): Operation[][] {
  const batches = new Map<string, Operation[]>()
  for (const operation of operations) {
    if (!onOneShard(operation.claims, keyOf)) operation.reject(new ShardedError())
    else getOrInsert(batches, operation.claims[0].key, () => []).push(operation)
  }
  return [...batches.values()]
}

/** Nobody waits for an abandoned operation, so it is dropped without an answer. */
const isWanted = ({ abandoned }: Operation) => !abandoned

function rejectAll (operations: Operation[], error: unknown): void {
  for (const operation of operations) operation.reject(error)
}
