import type { StoreBackend } from '../../../types/store.ts'
import { withTimeout } from '../timeout.ts'
import { runTogether, type Operation } from './operations.ts'
import type { Dispatcher } from './dispatcher.ts'

/** Keeps one update short, and its list of locks too. */
const MAX_KEYS_PER_UPDATE = 128

interface Lane {
  readonly waiting: Operation[]
  /** How many of its operations, waiting or under way, need each key. */
  readonly keys: Map<string, number>
}

/**
 * The dispatcher for a user's backend, where unrelated keys may live apart and so never share an update. Operations
 * that share a key form a lane, which runs one update at a time, and lanes run side by side. What comes during an
 * update shares the next one, so a busy key does not queue on its own lock.
 */
export class Lanes implements Dispatcher {
  readonly #backend: StoreBackend
  readonly #timeoutMs: number
  readonly #laneOf = new Map<string, Lane>()

  /** An update that hangs holds up its lane for `timeoutMs`. */
  constructor (backend: StoreBackend, timeoutMs: number) {
    this.#backend = backend
    this.#timeoutMs = timeoutMs
  }

  /** An operation with keys in two lanes joins the first. The backend's locks keep it apart from the other. */
  add (operation: Operation): void {
    const busy = operation.keys.map(key => this.#laneOf.get(key)).find(lane => lane !== undefined)
    const lane: Lane = busy ?? { waiting: [], keys: new Map() }
    lane.waiting.push(operation)
    for (const key of operation.keys) {
      lane.keys.set(key, (lane.keys.get(key) ?? 0) + 1)
      if (!this.#laneOf.has(key)) this.#laneOf.set(key, lane)
    }
    if (busy !== undefined) return
    // A queue's other retries follow at once, and all must be judged at one instant.
    if (operation.call.claims[0].place.waited) queueMicrotask(() => this.#drain(lane))
    else this.#drain(lane)
  }

  runAlone<Result> (work: () => Promise<Result>): Promise<Result> {
    return work()
  }

  async #drain (lane: Lane): Promise<void> {
    let followsAnswer = false
    while (lane.waiting.length > 0) {
      const operations = takeBatch(lane.waiting)
      // In a backend's pool of connections, this update waits behind those that other lanes have begun meanwhile.
      if (followsAnswer) operations[0].call.restartTimeout?.()
      const answered = runTogether(this.#backend, operations)
      followsAnswer = await withTimeout(answered, this.#timeoutMs, () => false, { unref: true })
      for (const key of operations.flatMap(({ keys }) => keys)) this.#leave(lane, key)
    }
  }

  #leave (lane: Lane, key: string): void {
    const operationsLeft = lane.keys.get(key)! - 1
    lane.keys.set(key, operationsLeft)
    if (operationsLeft > 0) return
    lane.keys.delete(key)
    if (this.#laneOf.get(key) === lane) this.#laneOf.delete(key)
  }
}

function takeBatch (waiting: Operation[]): Operation[] {
  const keys = new Set<string>()
  const firstLeft = waiting.findIndex(operation => {
    for (const key of operation.keys) keys.add(key)
    return keys.size > MAX_KEYS_PER_UPDATE
  })
  return waiting.splice(0, firstLeft < 0 ? waiting.length : firstLeft)
}
