import type { StoreBackend } from '../../../types/store.ts'
import { withTimeout } from '../../network-clock.ts'
import type { Call } from '../store.ts'
import { runTogether, type Operation } from './operations.ts'

/** Operations that share one update. More can join until that begins. */
export interface Batch {
  readonly number: number
  readonly operations: Operation[]
  readonly keys: string[]
  /** Older batches that have one of its keys, and so must end first. */
  readonly earlier: Batch[]
  hasBegun?: true
  /** Gives whether the backend has answered. */
  ended?: Promise<boolean>
}

/**
 * Chooses which operations share an update of a backend, and keeps those on one key in order. What comes during an
 * update shares the next one, so a busy key does not queue on its own lock.
 */
export class Dispatcher {
  readonly backend
  readonly #keysPerUpdate
  /** An update that hangs holds up its keys this long. */
  readonly #timeoutMs
  #latestOnKey = new Map<string, Batch>()
  protected newest: Batch | undefined

  constructor (backend: StoreBackend, keysPerUpdate: number, timeoutMs: number) {
    this.backend = backend
    this.#keysPerUpdate = keysPerUpdate
    this.#timeoutMs = timeoutMs
  }

  add (operation: Operation): void {
    const { keys } = operation
    const latest = keys.map(key => this.#latestOnKey.get(key))
    let batch = this.batchToJoin(latest)
    const size = latest.reduce((size, other) => other === batch ? size : size + 1, batch?.keys.length ?? 0)
    if (batch === undefined || batch.hasBegun || size > this.#keysPerUpdate) {
      batch = this.newest = { number: (this.newest?.number ?? 0) + 1, operations: [], keys: [], earlier: [] }
    }
    batch.operations.push(operation)
    for (const [index, key] of keys.entries()) {
      if (latest[index] === batch) continue
      if (latest[index] !== undefined) batch.earlier.push(latest[index])
      batch.keys.push(key)
      this.#latestOnKey.set(key, batch)
    }
    batch.ended ??= this.run(batch).finally(() => {
      // `newest` must not keep their requests alive.
      batch.operations.length = 0
      // A long-lived Map that keys keep passing through gives the garbage collector much more work than a new one.
      if (batch === this.newest && batch.keys.length === this.#latestOnKey.size) this.#latestOnKey = new Map()
      else for (const key of batch.keys) if (this.#latestOnKey.get(key) === batch) this.#latestOnKey.delete(key)
    })
  }

  /** For work that cannot share an update, such as a probe. */
  runAlone<Result> (work: () => Promise<Result>, _call?: Call): Promise<Result> {
    return work()
  }

  /**
   * Unrelated keys may lie apart in a backend, so an operation joins only a batch that has one of its keys. It takes
   * the newest, so that no two batches wait for each other.
   */
  protected batchToJoin (latest: Array<Batch | undefined>): Batch | undefined {
    return latest.toSorted((one, other) => other!.number - one!.number)[0]
  }

  protected async run (batch: Batch): Promise<boolean> {
    const [{ call }] = batch.operations
    // A queue's other retries follow in this tick, and all must be judged at one instant.
    if (call.claims[0].place.waited) await Promise.resolve()
    // An answer shows that the backend is alive, even if it went to another limiter.
    while (batch.earlier.length > 0) if (await batch.earlier.pop()!.ended) call.restartTimeout?.()

    batch.hasBegun = true
    const wanted = batch.operations.filter(({ call }) => !call.abandoned)
    return wanted.length > 0 &&
      withTimeout(runTogether(this.backend, batch.keys.sort(), wanted), this.#timeoutMs, () => false, { unref: true })
  }
}
