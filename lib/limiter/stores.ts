// Which store a `store` option stands for.
import type { PluginOptions } from '../../types/options.ts'
import type { RedisClient, Store } from '../../types/store.ts'
import { LimiterError } from '../errors.ts'
import { isRedisClient } from '../options/store-schemas.ts'
import type { Checked } from '../options/validate.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { RedisStore } from '../stores/redis/redis-store.ts'

/** The store for a `store` option. Without one, the limiter's. */
export type FindStore = (choice: PluginOptions['store'], path: string) => Store

/**
 * Each word stands for one store, the limiter's if that is of its kind, so its policies are charged in one step.
 * `app` may have the client of @fastify/redis.
 */
export function storeFinder (
  settings: Checked<PluginOptions>, app: object = {}, prefix?: string, maxKeys?: number
): FindStore {
  let memory = settings.store instanceof MemoryStore ? settings.store : undefined
  let redis = settings.store instanceof RedisStore ? settings.store : undefined

  return (choice = settings.store ?? (settings.redis ? 'redis' : 'memory'), path) => {
    // With `mode: 'off'` no store is used, unless an override may turn a policy on.
    if (settings.mode === 'off' && !settings.overrides) return (memory ??= new MemoryStore())
    if (typeof choice === 'object') return choice
    const client = settings.redis ?? (app as { redis?: RedisClient }).redis
    if (choice === 'redis' && (redis || isRedisClient(client))) {
      return (redis ??= new RedisStore({ client: client!, prefix }))
    }
    if (choice === 'memory' || settings.mode === 'off') return (memory ??= new MemoryStore({ maxKeys }))
    throw new LimiterError('NO_REDIS', `${path}.store is 'redis', but fastify.redis is no client. Register ` +
      '@fastify/redis first, or pass a client, such as that of a namespace: redis: app.redis.name.')
  }
}
