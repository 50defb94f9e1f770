import { Store, type SharedStoreOptions } from '../../types/store.ts'
import { toMilliseconds } from '../duration.ts'
import type { StoreDriver } from './store.ts'

const DEFAULT_TIMEOUT = 250

/** @internal A store outside this process, which can be slow or gone. All of its answers are promises. */
export interface RemoteStore extends StoreDriver {
  /** For a store whose parts can fail alone: which of them holds a key. */
  readonly partOf: ((key: string) => string) | undefined
}

/** What all stores but the memory store have in common. */
export abstract class SharedStore extends Store {
  /** @internal */
  readonly timeoutMs: number
  /** @internal */
  readonly fallbackShare: number

  constructor ({ timeout = DEFAULT_TIMEOUT, fallbackShare = 1 }: SharedStoreOptions) {
    super()
    this.timeoutMs = toMilliseconds(timeout)
    this.fallbackShare = fallbackShare
  }

  /** @internal The store's operations, for one limiter. */
  abstract open (warn: (message: string) => void): RemoteStore
}
