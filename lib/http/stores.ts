// What `store: 'memory'` and `store: 'redis'` stand for.
import type { FastifyInstance } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import type { RedisClient, Store } from '../../types/store.ts'
import { LimiterError } from '../errors.ts'
import { isRedisClient } from '../options/store-schemas.ts'
import type { ParsedPluginOptions } from '../options/top-level.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { RedisStore } from '../stores/redis/redis-store.ts'

/** The store for a `store` option. Without one, the limiter's. */
export type FindStore = (choice: PluginOptions['store'], path: string) => Store

/** Each word stands for one store, the limiter's if that is of its kind, so its policies are charged in one step. */
export function storeFinder (
  app: FastifyInstance, settings: ParsedPluginOptions['settings'], prefix?: string, maxKeys?: number
): FindStore {
  let memory = settings.store instanceof MemoryStore ? settings.store : undefined
  let redis = settings.store instanceof RedisStore ? settings.store : undefined

  return (choice = settings.store ?? (settings.redis ? 'redis' : 'memory'), path) => {
    if (typeof choice === 'object') return choice
    const client = settings.redis ?? (app as { redis?: RedisClient }).redis
    if (choice === 'redis' && (redis || isRedisClient(client))) {
      return (redis ??= new RedisStore({ client: client!, prefix }))
    }
    if (choice === 'memory' || settings.mode === 'off') return (memory ??= new MemoryStore({ maxKeys }))
    throw new LimiterError('NO_REDIS', `${path}.store is 'redis', but ` + (client
      ? `fastify.redis holds only namespaces. Pass one, as in redis: app.redis.${Object.keys(client)[0]}.`
      : 'there is no fastify.redis. Register @fastify/redis first, or write store: new RedisStore({ client }).'))
  }
}
