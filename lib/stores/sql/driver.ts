import type { StoreChange } from '../../../types/store.ts'
import type { Dispatcher } from '../backend/dispatcher.ts'
import { BackendDriver } from '../backend/driver.ts'
import { FORMAT } from '../claim.ts'
import type { Call } from '../store.ts'
import type { Database } from './database.ts'

/** One limiter's calls to a SQL store. */
export class SqlDriver extends BackendDriver {
  readonly reportsBusy = true
  readonly losesNoAnswer
  /**
   * Deleting a row that is not there needs neither disk space nor the right to insert, so one is written first. It is
   * larger than a page of SQLite, so that a full disk has no room for it.
   */
  protected override readonly probeValues = [' '.repeat(10_000), null]
  readonly #database
  override readonly close

  constructor (dispatcher: Dispatcher, database: Database, close: () => void) {
    super(dispatcher)
    this.#database = database
    this.losesNoAnswer = database.isLocal
    this.close = close
  }

  /**
   * Reads first, and locks only if there is something to write. Every process polls the index of the overrides, so a
   * lock for each poll would let one slow process hold up all others.
   */
  override async update (names: string[], change: StoreChange, call: Call): Promise<void> {
    const keys = names.map(name => FORMAT + name)
    const [read, readAt] = await this.dispatcher.runAlone(() => this.#database.read(keys), call)
    const writes = change(read, readAt)
    if (writes.length === 0) return
    await super.update(names, (values, now) =>
      values.every((value, index) => (value ?? null) === read[index]) ? writes : change(values, now), call)
  }
}
