// The options of the stores, and the options that take a store.
import { Store } from '../../types/store.ts'
import { durationHint, isDuration, toMilliseconds } from '../duration.ts'
import { either, fieldsOf, hasMethod, number, oneOf, refined, text, wholeNumber } from '../schema.ts'

const sharedFields = {
  timeout: refined(
    "whole milliseconds or text with a unit (such as '250ms'), from 1 ms to 1 hour",
    value => isDuration(value) && toMilliseconds(value) <= 3_600_000,
    { hint: durationHint }
  ),
  fallbackShare: number('a number above 0 and up to 1, such as 0.25', { exclusiveMinimum: 0, maximum: 1 })
}

const prefix = text('text of up to 200 characters, without braces', /^[^{}]{0,200}$/)

export const isRedisClient = (value: unknown): boolean => hasMethod(value, 'evalsha') || hasMethod(value, 'evalSha')
export const redisClient = refined('a client of ioredis, iovalkey or node-redis', isRedisClient)
const store = refined(
  'a store from new MemoryStore(), new RedisStore(), new SqliteStore(), new PostgresStore() or createStore(), ' +
    'and not a Redis client, which goes in new RedisStore({ client })',
  value => value instanceof Store
)

export const pluginStore = either(oneOf('memory', 'redis'), store)
export const limiterStore = either(oneOf('memory'), store)

// A Map that is always being emptied and refilled has room for about half of its 2^24 entries.
export const memoryStoreSchema = fieldsOf({ maxKeys: wholeNumber(1, 8_000_000) })
export const redisStoreSchema = fieldsOf({ client: redisClient, prefix, ...sharedFields }, ['client'])
export const sharedStoreSchema = fieldsOf(sharedFields)
export const backendSchema =
  refined('an object with an update(keys, change) method', value => hasMethod(value, 'update'))
