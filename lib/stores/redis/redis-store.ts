import type { RedisStoreOptions } from '../../../types/store.ts'
import { redisStoreSchema } from '../../options/store-schemas.ts'
import { validate } from '../../options/validate.ts'
import { FORMAT } from '../claim.ts'
import { SharedStore, type RemoteStore } from '../shared-store.ts'
import type { StoreListener } from '../store.ts'
import type { Batcher } from './batcher.ts'
import { Connection } from './connection.ts'
import { RedisDriver } from './driver.ts'

/** Counts in Redis, for all processes that use the same server and prefix. It never closes or alters the client. */
export class RedisStore extends SharedStore {
  readonly #connection
  readonly #batchers = new Map<string, Batcher>()

  constructor (options: RedisStoreOptions) {
    super(validate(redisStoreSchema, options, 'RedisStore options'))
    this.#connection = new Connection(options.client, (options.prefix ?? 'fastify-limiter:') + FORMAT)
  }

  /** @internal */
  open (warn: StoreListener['warn']): RemoteStore {
    // Applying it now would move the keys, and split each limit while a deploy rolls.
    if (this.#connection.client.ignoresKeyPrefix) {
      warn("node-redis ignores a keyPrefix in a Cluster's defaults, so the limiter's keys lack it. To set their " +
        'prefix, use new RedisStore({ client, prefix }).')
    }
    return new RedisDriver(this.#connection, this.#batchers, this.timeoutMs, warn)
  }
}
