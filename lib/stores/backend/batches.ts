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
  readonly call: Call | undefined
  readonly run: () => Promise<unknown>
  readonly reject: (error: unknown) => void
}

type Work = Operation | Task

const isTask = (work: Work): work is Task => 'run' in work

/**
 * The dispatcher for a database, where a transaction costs far more than a key. All operations of one turn of the
 * event loop share an update, and so do those that come while the backend is busy. No timer waits for more.
 *
 * Work starts in the order that it came, and a batch starts only once no update under way holds one of its keys.
 * The backend must settle every call in bounded time.
 */
export class Batches extends EventEmitter<{ idle: [] }> implements Dispatcher {
  readonly #backend: StoreBackend
  readonly #limits: BatchLimits
  readonly #waiting: Work[] = []
  /** The keys of each update under way. */
  readonly #running = new Set<ReadonlySet<string>>()
  #isScheduled = false
  /** Whether the backend has just answered, while other work was waiting. */
  #followsAnswer = false

  constructor (backend: StoreBackend, limits: BatchLimits) {
    super()
    this.#backend = backend
    this.#limits = limits
  }

  get isIdle (): boolean {
    return this.#waiting.length === 0 && this.#running.size === 0
  }

  add (work: Work): void {
    this.#waiting.push(work)
    this.#schedule()
  }

  runAlone<Result> (work: () => Promise<Result>, call?: Call): Promise<Result> {
    return new Promise((resolve, reject) => this.add({ call, run: () => work().then(resolve), reject }))
  }

  #schedule (): void {
    if (this.#isScheduled || this.#running.size >= this.#limits.updatesAtOnce) return
    this.#isScheduled = true
    networkClock.setImmediate(this.#startNext)
  }

  readonly #startNext = (): void => {
    this.#isScheduled = false
    const keys = new Set<string>()
    const batch = this.#takeBatch(keys)
    if (this.#followsAnswer) this.#restartTimeouts(batch)
    this.#followsAnswer = false

    if (batch.length > 0) this.#run(batch, keys)
    else if (this.isIdle) this.emit('idle')
  }

  /**
   * Waiting for a backend that answers is no silence, but the calls' timer does not see answers to untimed work, such
   * as a sweep. To restart one call restarts those behind it too.
   */
  #restartTimeouts (batch: Work[]): void {
    const isTimed = batch.some(({ call }) => call?.restartTimeout !== undefined)
    for (const { call } of isTimed ? batch : this.#waiting) call?.restartTimeout?.()
  }

  /** Takes one task, or as many operations from the head of the line as may share an update. Fills in their `keys`. */
  #takeBatch (keys: Set<string>): Work[] {
    const batch: Work[] = []
    let taken = 0
    for (const next of this.#waiting) {
      if (isTask(next) ? batch.length > 0 : keys.size >= this.#limits.keysPerUpdate) break
      // If the batch ended here instead, two hot keys would keep cutting each other's batches down to one operation.
      if (!isTask(next) && next.keys.some(this.#isInUse)) return []
      taken++
      if (next.call?.abandoned) {
        next.reject(abandonedError())
        continue
      }
      batch.push(next)
      if (isTask(next)) break
      for (const key of next.keys) keys.add(key)
    }
    this.#waiting.splice(0, taken)
    return batch
  }

  async #run (batch: Work[], keys: ReadonlySet<string>): Promise<void> {
    this.#running.add(keys)
    if (this.#waiting.length > 0) this.#schedule()
    const [first] = batch
    const isAnswered = await (isTask(first) ? runTask(first) : runTogether(this.#backend, batch as Operation[]))
    this.#running.delete(keys)
    this.#followsAnswer = isAnswered && this.#waiting.length > 0
    if (this.#waiting.length > 0) this.#schedule()
    else if (this.isIdle) this.emit('idle')
  }

  readonly #isInUse = (key: string): boolean => {
    for (const held of this.#running) if (held.has(key)) return true
    return false
  }
}

/** Gives whether it succeeded. */
function runTask ({ run, reject }: Task): Promise<boolean> {
  return run().then(() => true, error => {
    reject(error)
    return false
  })
}
