import type { StoreBackend } from '../../../types/store.ts'
import { nextTurn } from '../../network-clock.ts'
import { Dispatcher, type Batch } from '../backend/dispatcher.ts'
import type { Call } from '../store.ts'
import type { Database } from './database.ts'

/** The longest delay of a timer. A database settles every call in bounded time by itself. */
const NO_TIMEOUT = 2 ** 31 - 1

type Callers = ReadonlyArray<{ readonly call: Call | undefined }>

/**
 * The dispatcher for a database, where a transaction costs far more than a key. All operations of one turn of the
 * event loop share an update, and so do those that come while the database is busy. No timer waits for more.
 */
export class Transactions extends Dispatcher {
  readonly #atOnce
  readonly #onIdle
  /** The callers of each transaction, and what lets it begin. The first `#atOnce` have begun. */
  readonly #line = new Map<Callers, () => void>()

  constructor (backend: StoreBackend, database: Database, onIdle: () => void) {
    super(backend, database.keysPerUpdate, NO_TIMEOUT)
    this.#atOnce = database.updatesAtOnce
    this.#onIdle = onIdle
  }

  override runAlone<Result> (work: () => Promise<Result>, call?: Call): Promise<Result> {
    return this.#inLine([{ call }], () => call?.abandoned ? Promise.reject(new Error('nobody waits for it')) : work())
  }

  /** Tells all calls that the database is not silent, and what they wait for. They may be of several limiters. */
  keepWaiting (waitingFor?: string): void {
    for (const { call } of [...this.#line.keys()].flat()) {
      if (call === undefined) continue
      call.waitingFor = waitingFor
      call.restartTimeout?.()
    }
  }

  protected override batchToJoin (): Batch | undefined {
    return this.newest
  }

  protected override run (batch: Batch): Promise<boolean> {
    return this.#inLine(batch.operations, () => super.run(batch))
  }

  async #inLine<Result> (callers: Callers, work: () => Promise<Result>): Promise<Result> {
    const line = this.#line
    await new Promise<void>(resolve => {
      if (line.set(callers, resolve).size <= this.#atOnce) resolve()
    })
    // This lets the turn's other operations join, and keeps a line of SQLite's synchronous calls from stalling the app.
    return nextTurn().then(work).finally(() => {
      line.delete(callers)
      Array.from(line.values())[this.#atOnce - 1]?.()
      if (line.size === 0) this.#onIdle()
    })
  }
}
