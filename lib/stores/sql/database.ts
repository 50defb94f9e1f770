// What SQLite and PostgreSQL each provide to `SqlStore`.
import type { StoreChange } from '../../../types/store.ts'

/** A database calls this at each sign that it is busy and not down, so that the wait is not taken for an outage. */
export type OnBusy = (waitingFor?: string) => void

/** The value of each key, and the database's time in whole milliseconds. */
export type Reading = [values: Array<string | null>, now: number]

/** One table of limits. Each call makes the table if it is missing, and settles in bounded time. */
export interface Database {
  readonly keysPerUpdate: number
  /** It counts reads and sweeps too, so it bounds the connections that are needed. */
  readonly updatesAtOnce: number
  /** It runs in this process, and each call settles in the turn of its commit. */
  readonly isLocal?: true
  /** As `StoreBackend.update`. A key may be written and then deleted. */
  update (keys: string[], change: StoreChange): Promise<void>
  /** Holds no lock while this process does other work. */
  read (keys: string[]): Promise<Reading>
  /** Up to `limit` keys that sort after `key`, in order. */
  keysAfter (key: string, limit: number): Promise<string[]>
  /** Deletes up to `limit` expired rows, and gives their number. */
  deleteExpired (limit: number): Promise<number>
  /** Closes what the store itself opened. A later call opens it again. */
  close (): void
}
