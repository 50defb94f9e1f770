import type { SqlStoreOptions } from '../../../types/sql.ts'
import type { StoreBackend } from '../../../types/store.ts'
import { networkClock } from '../../network-clock.ts'
import { sharedStoreSchema } from '../../options/store-schemas.ts'
import type { Checked } from '../../options/validate.ts'
import { SharedStore, type RemoteStore } from '../shared-store.ts'
import type { Database, OnBusy } from './database.ts'
import { SqlDriver } from './driver.ts'
import { createSweeper } from './sweeper.ts'
import { DEFAULT_TABLE, tableName } from './table.ts'
import { Transactions } from './transactions.ts'

const KEYS_PER_PAGE = 1000

/** The options that both stores take. */
export const sqlFields = { table: tableName, ...sharedStoreSchema.properties }

/** What `SqliteStore` and `PostgresStore` have in common. The limiters of one store share its transactions. */
export abstract class SqlStore extends SharedStore {
  readonly #database
  readonly #transactions
  readonly #sweeper = createSweeper(limit => this.#transactions.runAlone(() => this.#database.deleteExpired(limit)))
  #openLimiters = 0
  #toldAt = -Infinity

  readonly #backend: StoreBackend = {
    update: (keys, change) => this.#database.update(keys, (values, now) => {
      // A key without a row nearly always gets one.
      for (const value of values) if (value === null) this.#sweeper.rowAdded()
      return change(values, now)
    }),
    // The driver passes over keys without the prefix.
    keys: () => this.#keys()
  }

  /** `keepWaiting` visits every call in line, so it runs only ten times in a timeout. */
  readonly #onBusy: OnBusy = waitingFor => {
    if (networkClock.now() < this.#toldAt + this.timeoutMs / 10) return
    this.#toldAt = networkClock.now()
    this.#transactions.keepWaiting(waitingFor)
  }

  /** @internal */
  constructor (
    options: Checked<SqlStoreOptions>, databaseWith: (table: string, timeoutMs: number, onBusy: OnBusy) => Database
  ) {
    super(options)
    this.#database = databaseWith(options.table ?? DEFAULT_TABLE, this.timeoutMs, this.#onBusy)
    // A slot may be released after its limiter has closed, which opens the database again.
    this.#transactions = new Transactions(this.#backend, this.#database, () => this.#closeIfUnused())
  }

  /** @internal */
  open (): RemoteStore {
    if (this.#openLimiters++ === 0) this.#sweeper.start()
    return new SqlDriver(this.#transactions, this.#database, () => {
      this.#openLimiters--
      this.#closeIfUnused()
    })
  }

  #closeIfUnused (): void {
    if (this.#openLimiters > 0) return
    this.#sweeper.stop()
    this.#database.close()
  }

  /** Each page starts after the last key of the one before. An offset would skip rows while `resetAll` deletes. */
  async * #keys (): AsyncIterable<string> {
    for (let last = ''; ;) {
      const page = await this.#transactions.runAlone(() => this.#database.keysAfter(last, KEYS_PER_PAGE))
      yield * page
      if (page.length < KEYS_PER_PAGE) return
      last = page.at(-1)!
    }
  }
}
