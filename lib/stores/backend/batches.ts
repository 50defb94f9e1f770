import { EventEmitter } from 'node:events'
import type { StoreBackend } from '../../../types/store.ts'
import { networkClock } from '../../network-clock.ts'
import type { Call } from '../store.ts'
import { runTogether, abandonedError, type Operation } from './operations.ts'
import type { Dispatcher } from './dispatcher.ts'

export interface BatchLimits {
  readonly keysPerUpdate: number
  /** It includes the work of `runAlone`, so it bounds the connections that a backend needs. */
  readonly updatesAtOnce: number
}

interface Task {
  /** Never rejects. */
  readonly run: () => Promise<void>
}

const isTask = (work: Operation | Task): work is Task => 'run' in work

/**
 * The dispatcher for a database, where a transaction costs far more than a key. All operations of one turn of the
 * event loop share an update, and so do those that come while the backend is busy. No timer waits for more.
 *
 * Work starts in the order that it came, and an operation starts only once no update under way holds one of its keys.
 * The backend must settle every call in bounded time.
 */
export class Batches extends EventEmitter<{ idle: [] }> implements Dispatcher {
  readonly #backend: StoreBackend
  readonly #limits: BatchLimits
  readonly #waiting: Array<Operation | Task> = []
  /** The keys of each update under way. */
  readonly #running = new Set<ReadonlySet<string>>()
  #isScheduled = false

  constructor (backend: StoreBackend, limits: BatchLimits) {
    super()
    this.#backend = backend
    this.#limits = limits
  }

  get isIdle (): boolean {
    return this.#waiting.length === 0 && this.#running.size === 0
  }

  add (work: Operation | Task): void {
    this.#waiting.push(work)
    this.#schedule()
  }

  runAlone<Result> (work: () => Promise<Result>, call?: Call): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.add({ run: async () => call?.abandoned ? reject(abandonedError()) : work().then(resolve, reject) })
    })
  }

  #schedule (): void {
    if (this.#isScheduled || this.#running.size >= this.#limits.updatesAtOnce) return
    this.#isScheduled = true
    networkClock.setImmediate(this.#startNext)
  }

  readonly #startNext = (): void => {
    this.#isScheduled = false
    const [first] = this.#waiting
    if (!isTask(first) && this.#mustWait(first)) return

    const keys = new Set<string>()
    this.#running.add(keys)
    const done = isTask(first) ? (this.#waiting.shift() as Task).run() : this.#runBatch(keys)
    if (this.#waiting.length > 0) this.#schedule()
    done.then(() => {
      this.#running.delete(keys)
      if (this.#waiting.length > 0) this.#schedule()
      else if (this.isIdle) this.emit('idle')
    })
  }

  /** Runs as many operations from the head of the line as may share an update, and adds their keys to `keys`. */
  async #runBatch (keys: Set<string>): Promise<void> {
    const batch: Operation[] = []
    let taken = 0
    for (const next of this.#waiting) {
      if (isTask(next) || this.#mustWait(next, keys) || keys.size >= this.#limits.keysPerUpdate) break
      taken++
      if (next.call?.abandoned) {
        next.reject(abandonedError())
      } else {
        batch.push(next)
        for (const key of next.keys) keys.add(key)
      }
    }
    this.#waiting.splice(0, taken)
    if (batch.length > 0) await runTogether(this.#backend, batch)
  }

  /** Whether an update under way, other than `own`, holds one of the operation's keys. */
  #mustWait (operation: Operation, own?: ReadonlySet<string>): boolean {
    for (const held of this.#running) if (held !== own && operation.keys.some(key => held.has(key))) return true
    return false
  }
}
