import type { StoreBackend } from '../../../types/store.ts'
import { networkClock } from '../../network-clock.ts'
import type { Dispatcher } from '../backend/dispatcher.ts'
import { abandonedError, runTogether, type Operation } from '../backend/operations.ts'
import type { Call } from '../store.ts'

export interface BatchLimits {
  readonly keysPerUpdate: number
  /** It includes the work of `runAlone`, so it bounds the connections that a backend needs. */
  readonly updatesAtOnce: number
}

/** Work that shares no transaction, such as a probe or a sweep. */
interface Task {
  readonly call: Call | undefined
  readonly run: () => Promise<void>
  readonly reject: (error: unknown) => void
}

type Work = Operation | Task

interface Batch {
  /** One task, or operations. */
  readonly work: Work[]
  readonly keys: Set<string>
}

const isTask = (work: Work): work is Task => 'run' in work

/**
 * The dispatcher for a database, where a transaction costs far more than a key. All operations of one turn of the
 * event loop share an update, and so do those that come while the backend is busy. No timer waits for more.
 *
 * Operations start in the order that they came, and a batch starts only once no update under way holds one of its keys.
 * The backend must settle every call in bounded time.
 */
export class Batches implements Dispatcher {
  readonly #backend: StoreBackend
  readonly #limits: BatchLimits
  readonly #onIdle: () => void
  readonly #waiting: Work[] = []
  readonly #running = new Set<Batch>()
  #isScheduled = false

  constructor (backend: StoreBackend, limits: BatchLimits, onIdle: () => void) {
    this.#backend = backend
    this.#limits = limits
    this.#onIdle = onIdle
  }

  add (work: Work): void {
    this.#waiting.push(work)
    this.#schedule()
  }

  runAlone<Result> (work: () => Promise<Result>, call?: Call): Promise<Result> {
    return new Promise((resolve, reject) => this.add({ call, run: () => work().then(resolve, reject), reject }))
  }

  /** Tells all calls that the database is not silent, and what they wait for. They may be of several limiters. */
  keepWaiting (waitingFor?: string): void {
    for (const { work } of [...this.#running, { work: this.#waiting }]) {
      for (const { call } of work) {
        if (call === undefined) continue
        call.waitingFor = waitingFor
        call.restartTimeout?.()
      }
    }
  }

  #schedule (): void {
    if (this.#isScheduled || this.#running.size >= this.#limits.updatesAtOnce) return
    this.#isScheduled = true
    networkClock.setImmediate(() => {
      this.#isScheduled = false
      const batch = this.#takeBatch()
      if (batch?.work.length) this.#run(batch)
      else if (this.#running.size === 0) this.#onIdle()
    })
  }

  /** Takes one task, or as many operations from the head of the line as may share an update. */
  #takeBatch (): Batch | undefined {
    const { work, keys }: Batch = { work: [], keys: new Set() }
    const passed: Task[] = []
    let taken = 0
    for (const next of this.#waiting) {
      if (!isTask(next)) {
        // A full batch still takes operations on its own keys, so that a run on one key is decided at one instant.
        if (keys.size >= this.#limits.keysPerUpdate && !next.keys.every(key => keys.has(key))) break
        // If the batch ended here instead, two hot keys would keep cutting each other's batches down to one operation.
        if (next.keys.some(this.#isInUse)) return undefined
      }
      taken++
      if (next.call?.abandoned) {
        next.reject(abandonedError())
      } else if (!isTask(next)) {
        work.push(next)
        for (const key of next.keys) keys.add(key)
      } else if (work.length > 0) {
        // A batch goes on past a task, or the rest of it would have to queue for a busy key's lock once more.
        passed.push(next)
      } else {
        work.push(next)
        break
      }
    }
    this.#waiting.splice(0, taken, ...passed)
    return { work, keys }
  }

  async #run (batch: Batch): Promise<void> {
    this.#running.add(batch)
    if (this.#waiting.length > 0) this.#schedule()
    const [first] = batch.work
    await (isTask(first) ? first.run() : runTogether(this.#backend, batch.work as Operation[]))
    this.#running.delete(batch)
    this.#schedule()
  }

  readonly #isInUse = (key: string): boolean => {
    for (const { keys } of this.#running) if (keys.has(key)) return true
    return false
  }
}
