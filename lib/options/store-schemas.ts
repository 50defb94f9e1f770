import { isDuration, toMilliseconds } from './duration.ts'
import { hasMethod, object, refined, wholeNumber } from './schema.ts'

export const DEFAULT_TIMEOUT = 250

const timeout = refined(
  "whole milliseconds or text with a unit (such as '250ms'), from 1 ms to 1 hour",
  value => isDuration(value) && toMilliseconds(value) <= 3_600_000
)

/** Marks a store, since options may not import the stores' classes. */
export const IS_STORE = Symbol('fastify-limiter.store')
export const store = refined('a store from new MemoryStore(), new RedisStore() or createStore()', value => IS_STORE in Object(value))

export const isRedisClient = (value: unknown): boolean => hasMethod(value, 'evalsha') || hasMethod(value, 'evalSha')
export const redisClient = refined('a client of ioredis, iovalkey or node-redis', isRedisClient)

// A Map that is always being emptied and refilled has room for about half of its 2^24 entries.
export const memoryStoreSchema = object({ maxKeys: wholeNumber(1, 8_000_000) })

export const redisStoreSchema = object({
  client: redisClient,
  prefix: { description: 'text of up to 200 characters, without braces', type: 'string', pattern: '^[^{}]{0,200}$' },
  timeout
}, ['client'])

export const sharedStoreSchema = object({ timeout })

export const backendSchema = refined('an object with an update(keys, change) method', value => hasMethod(value, 'update'))
