import type { SharedStoreOptions, StoreBackend, StoreWrite } from '../../../types/store.ts'
import { networkClock } from '../../network-clock.ts'
import { Batches } from '../backend/batches.ts'
import { BackendDriver } from '../backend/driver.ts'
import { SharedStore, type RemoteStore } from '../shared-store.ts'
import type { Database } from './database.ts'
import { Sweeper } from './sweeper.ts'

const KEYS_PER_PAGE = 1000
/** Larger than a page of SQLite, so that a full disk has no room for it. */
const PROBE_VALUE = ' '.repeat(10_000)

/** What `SqliteStore` and `PostgresStore` have in common. The limiters of one store share its transactions. */
export abstract class SqlStore extends SharedStore {
  readonly #database: Database
  readonly #batches: Batches
  readonly #sweeper = new Sweeper(limit => this.#batches.runAlone(() => this.#database.deleteExpired(limit)))
  /** One for each limiter that is open. */
  readonly #drivers = new Set<SqlDriver>()
  readonly #awaitingIdle = new Set<() => void>()

  readonly #backend: StoreBackend = {
    update: (keys, change) => this.#database.update(keys, (values, now) => {
      // A key without a row nearly always gets one.
      for (const value of values) if (value === null) this.#sweeper.rowAdded()
      return change(values, now)
    }),
    keys: prefix => this.#keys(prefix)
  }

  /** @internal */
  constructor (options: SharedStoreOptions, databaseWith: (timeoutMs: number) => Database) {
    super(options)
    this.#database = databaseWith(this.timeoutMs)
    this.#batches = new Batches(this.#backend, this.#database.limits, () => {
      for (const resume of this.#awaitingIdle) resume()
      // A slot may be released after its limiter has closed, which opens the database again.
      this.#closeIfUnused()
    })
  }

  /** @internal */
  open (): RemoteStore {
    const driver: SqlDriver = new SqlDriver(this.#backend, this.#batches, () => this.#release(driver))
    if (this.#drivers.size === 0) this.#sweeper.start()
    this.#drivers.add(driver)
    return driver
  }

  async #release (driver: SqlDriver): Promise<void> {
    this.#drivers.delete(driver)
    if (this.#drivers.size > 0) return
    this.#sweeper.stop()
    // The app may end its pool next, so what was asked until now is stored first.
    if (!this.#batches.isIdle) await this.#idleOrTimeout()
    this.#closeIfUnused()
  }

  #idleOrTimeout (): Promise<void> {
    return new Promise(resolve => {
      const resume = (): void => {
        networkClock.clearTimeout(timer)
        this.#awaitingIdle.delete(resume)
        resolve()
      }
      const timer = networkClock.setTimeout(resume, this.timeoutMs)
      this.#awaitingIdle.add(resume)
    })
  }

  #closeIfUnused (): void {
    if (this.#drivers.size === 0) this.#database.close()
  }

  /** Each page starts after the last key of the one before. An offset would skip rows while `resetAll` deletes. */
  async * #keys (prefix: string): AsyncIterable<string> {
    for (let last = ''; ;) {
      const page = await this.#batches.runAlone(() => this.#database.keysAfter(last, KEYS_PER_PAGE))
      yield * page.filter(key => key.startsWith(prefix))
      if (page.length < KEYS_PER_PAGE) return
      last = page.at(-1)!
    }
  }
}

class SqlDriver extends BackendDriver {
  readonly #onClose: () => Promise<void>

  constructor (backend: StoreBackend, batches: Batches, onClose: () => Promise<void>) {
    super(backend, batches)
    this.#onClose = onClose
  }

  override close (): Promise<void> {
    return this.#onClose()
  }

  /** Deleting a row that is not there needs neither disk space nor the right to insert, so one is written first. */
  protected override probeWrites (key: string, now: number): StoreWrite[] {
    return [{ key, value: PROBE_VALUE, expiresAt: now }, ...super.probeWrites(key, now)]
  }
}
