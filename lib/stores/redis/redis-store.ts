import type { RedisStoreOptions } from '../../../types/store.ts'
import { toMilliseconds } from '../../options/duration.ts'
import { DEFAULT_TIMEOUT, redisStoreSchema } from '../../options/store-schemas.ts'
import { validate } from '../../options/validate.ts'
import { FORMAT, keyName, SharedStore, type Action, type Claim, type Verdict } from '../store.ts'
import { acquireAcrossSlots } from './across-slots.ts'
import { Announcements } from './announcements.ts'
import { Batcher } from './batcher.ts'
import { connectionOf } from './client.ts'

/** Counts in Redis, for all processes that use the same server and prefix. It never closes or alters the client. */
export class RedisStore extends SharedStore {
  /** @internal */
  readonly timeoutMs: number
  readonly #cluster: boolean
  readonly #batcher: Batcher
  readonly #announcements: Announcements

  constructor (options: RedisStoreOptions) {
    super()
    validate(redisStoreSchema, options, 'RedisStore options')
    const connection = connectionOf(options.client)
    const prefix = (options.prefix ?? 'fastify-limiter:') + FORMAT
    const channel = `${prefix}freed`
    this.timeoutMs = toMilliseconds(options.timeout ?? DEFAULT_TIMEOUT)
    this.#cluster = connection.cluster
    this.#batcher = new Batcher({ connection, prefix, channel, timeoutMs: this.timeoutMs })
    this.#announcements = new Announcements(connection, channel)
  }

  /** @internal */
  run (action: Action, claims: readonly Claim[]): Promise<Verdict[]> {
    return this.#cluster && claims.some(({ key }) => key !== claims[0].key)
      ? acquireAcrossSlots(claims, (step, group) => this.#batcher.add(step, group))
      : this.#batcher.add(action, claims)
  }

  /** @internal */
  watch (claim: Claim, wake: () => void): () => void {
    return this.#announcements.watch(keyName(claim), claim.rule.algorithm.leases === true, wake)
  }

  /** @internal */
  override rest (): void {
    this.#announcements.stopIfIdle()
  }
}
