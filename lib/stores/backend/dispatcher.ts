import type { Call } from '../store.ts'
import type { Operation } from './operations.ts'

/** Chooses when a backend is called, and which operations share an update. */
export interface Dispatcher {
  /** Settles the operation, after those that came before it on the same keys. */
  add (operation: Operation): void
  /** For work that cannot share an update, such as a probe. */
  runAlone<Result> (work: () => Promise<Result>, call?: Call): Promise<Result>
}
