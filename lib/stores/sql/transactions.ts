import type { StoreBackend } from '../../../types/store.ts'
import { nextTurn } from '../../network-clock.ts'
import { Dispatcher, type Batch } from '../backend/dispatcher.ts'
import { abandonedError } from '../backend/operations.ts'
import type { Call } from '../store.ts'
import type { Database } from './database.ts'

interface Transaction {
  readonly callers: ReadonlyArray<{ readonly call: Call | undefined }>
  readonly begin: () => void
}

/**
 * The dispatcher for a database, where a transaction costs far more than a key. All operations of one turn of the
 * event loop share an update, and so do those that come while the database is busy. No timer waits for more.
 */
export class Transactions extends Dispatcher {
  readonly #atOnce: number
  readonly #onIdle: () => void
  /** The first `#atOnce` of them have begun. */
  readonly #line: Transaction[] = []

  constructor (backend: StoreBackend, limits: Database['limits'], onIdle: () => void) {
    // A database settles every call in bounded time.
    super(backend, limits.keysPerUpdate, Infinity)
    this.#atOnce = limits.updatesAtOnce
    this.#onIdle = onIdle
  }

  override runAlone<Result> (work: () => Promise<Result>, call?: Call): Promise<Result> {
    return this.#inLine([{ call }], async () => {
      // SQLite is synchronous, so a line of these would else hold up the event loop.
      await nextTurn()
      if (call?.abandoned) throw abandonedError()
      return work()
    })
  }

  /** Tells all calls that the database is not silent, and what they wait for. They may be of several limiters. */
  keepWaiting (waitingFor?: string): void {
    for (const { call } of this.#line.flatMap(({ callers }) => callers)) {
      if (call === undefined) continue
      call.waitingFor = waitingFor
      call.restartTimeout?.()
    }
  }

  protected override batchToJoin (): Batch | undefined {
    return this.newest
  }

  protected override run (batch: Batch): Promise<boolean> {
    return this.#inLine(batch.operations, async () => {
      do {
        await Promise.all(batch.earlier.splice(0).map(({ ended }) => ended))
        await nextTurn()
      } while (batch.earlier.length > 0)
      return this.update(batch)
    })
  }

  async #inLine<Result> (callers: Transaction['callers'], work: () => Promise<Result>): Promise<Result> {
    const line = this.#line
    await new Promise<void>(resolve => {
      if (line.push({ callers, begin: resolve }) <= this.#atOnce) resolve()
    })
    return work().finally(() => {
      line.splice(line.findIndex(each => each.callers === callers), 1)
      line[this.#atOnce - 1]?.begin()
      if (line.length === 0) this.#onIdle()
    })
  }
}
