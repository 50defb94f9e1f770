import '@fastify/redis'
import Fastify from 'fastify'
import limiter, { createLimiter, createStore, MemoryStore, RedisStore, type Store } from 'fastify-limiter'
import { storeConformance } from 'fastify-limiter/testing'
import { Cluster, Redis } from 'ioredis'
import * as valkey from 'iovalkey'
import { createClient, createCluster, createSentinel } from 'redis'
import { expect, test } from 'tstyche'

const app = Fastify()

test('RedisStore takes each client', () => {
  expect(RedisStore).type.toBeConstructableWith({ client: new Redis(), prefix: 'app:', timeout: '100ms' })
  expect(RedisStore).type.toBeConstructableWith({ client: new Cluster([]) })
  expect(RedisStore).type.toBeConstructableWith({ client: new valkey.Redis() })
  expect(RedisStore).type.toBeConstructableWith({ client: new valkey.Cluster([]) })
  expect(RedisStore).type.toBeConstructableWith({ client: createClient() })
  expect(RedisStore).type.toBeConstructableWith({ client: createCluster({ rootNodes: [] }) })
  expect(RedisStore).type.toBeConstructableWith({ client: createSentinel({ name: 'main', sentinelRootNodes: [] }) })
  expect(RedisStore).type.toBeConstructableWith({ client: app.redis })
})

test('the redis option takes a client, and not its address', () => {
  expect(app.register).type.toBeCallableWith(limiter, { redis: new Redis() })
  expect(createLimiter).type.toBeCallableWith({ policies: {}, redis: createClient() })
  expect(app.register).type.not.toBeCallableWith(limiter, { redis: 'redis://localhost' })
  expect(app.register).type.not.toBeCallableWith(limiter, { redis: { host: 'localhost' } })
})

test('a store is an instance of ours', () => {
  expect(new MemoryStore({ maxKeys: 10 })).type.toBeAssignableTo<Store>()
  expect(new RedisStore({ client: new Redis() })).type.toBeAssignableTo<Store>()
  expect(app.register).type.toBeCallableWith(limiter, { store: new MemoryStore() })
  expect(app.register).type.not.toBeCallableWith(limiter, { store: MemoryStore })
  expect(app.register).type.not.toBeCallableWith(limiter, { store: new Redis() })
})

test('a backend needs no annotations', () => {
  const values = new Map<string, string | null>()
  const store = createStore({
    async update (keys, change) {
      for (const { key, value } of change(keys.map(key => values.get(key)))) values.set(key, value)
    }
  })
  expect(store).type.toBeAssignableTo<Store>()
})

test('the conformance checks take a maker of stores', () => {
  expect(storeConformance(async () => new MemoryStore())[0].run()).type.toBe<Promise<void>>()
  expect(storeConformance).type.not.toBeCallableWith(new MemoryStore())
})
