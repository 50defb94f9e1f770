import type { Duration, MaybePromise, Numeric } from './values.ts'

/** Counts for a limiter. A `MemoryStore`, `RedisStore`, `SqliteStore` or `PostgresStore`, or from `createStore()`. */
export abstract class Store {
  // Makes the type nominal, since a store's operations are not public.
  declare protected readonly brand: never
}

export interface MemoryStoreOptions {
  /** The most keys kept, over all policies. Default 250,000. */
  maxKeys?: Numeric
}

/** A client of ioredis, iovalkey or node-redis: for one server, for Sentinel or for Cluster. */
export type RedisClient = { evalsha: (...args: never[]) => unknown } | { evalSha: (...args: never[]) => unknown }

export interface SharedStoreOptions {
  /** How long the store may be silent before `onStoreError` decides. Default 250 ms. */
  timeout?: Duration
  /** The part of what is left that this process admits while the store is down. Default: equal among the processes. */
  fallbackShare?: Numeric
}

export interface RedisStoreOptions extends SharedStoreOptions {
  client: RedisClient
  /** Starts every key. Default `'fastify-limiter:'`. */
  prefix?: string
}

export interface StoreWrite {
  key: string
  /** `null` deletes the key. */
  value: string | null
  /** When the value stops mattering and may be deleted, in milliseconds since 1970. */
  expiresAt: number
}

/**
 * Takes the values of the keys, in their order, and gives what to write. `now` is the backend's clock in
 * milliseconds since 1970, and defaults to this process's. It may be called again after a conflict.
 */
export type StoreChange = (values: ReadonlyArray<string | null | undefined>, now?: number) => StoreWrite[]

export interface StoreBackend {
  /**
   * Reads `keys`, calls `change` and stores its writes, as one atomic step. The keys are distinct and
   * sorted, so locking them in order cannot deadlock.
   */
  update: (keys: string[], change: StoreChange) => MaybePromise<unknown>
  /** The names of all keys that start with `prefix`, in any order. Only `list` and `resetAll` need it. */
  keys?: (prefix: string) => MaybePromise<Iterable<string> | AsyncIterable<string>>
}
