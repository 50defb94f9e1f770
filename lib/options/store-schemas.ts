import * as Type from 'typebox/type'
import { Store } from '../../types/store.ts'
import { isDuration, toMilliseconds } from '../duration.ts'
import { fieldsOf, hasMethod, refined, wholeNumber, type Schema } from '../schema.ts'

const sharedFields = {
  timeout: refined(
    "whole milliseconds or text with a unit (such as '250ms'), from 1 ms to 1 hour",
    value => isDuration(value) && toMilliseconds(value) <= 3_600_000
  ),
  fallbackShare: Type.Number({
    exclusiveMinimum: 0,
    maximum: 1,
    description: 'a number above 0 and up to 1, such as 1 / 4 for four processes'
  }) as Schema
}

const prefix = Type.String({ pattern: '^[^{}]{0,200}$', description: 'text of up to 200 characters, without braces' })

export const isRedisClient = (value: unknown): boolean => hasMethod(value, 'evalsha') || hasMethod(value, 'evalSha')
export const redisClient = refined('a client of ioredis, iovalkey or node-redis', isRedisClient)
export const store = refined(
  'a store from new MemoryStore(), new RedisStore(), new SqliteStore(), new PostgresStore() or createStore()',
  value => value instanceof Store
)

// A Map that is always being emptied and refilled has room for about half of its 2^24 entries.
export const memoryStoreSchema = fieldsOf({ maxKeys: wholeNumber(1, 8_000_000) })
export const redisStoreSchema = fieldsOf({ client: redisClient, prefix: prefix as Schema, ...sharedFields }, ['client'])
export const sharedStoreSchema = fieldsOf(sharedFields)
export const backendSchema =
  refined('an object with an update(keys, change) method', value => hasMethod(value, 'update'))
