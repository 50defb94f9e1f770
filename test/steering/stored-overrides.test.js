// How overrides lie in a store: outages, lost data, and very many of them.
import { setTimeout as sleep } from 'node:timers/promises'
import { createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { pageOf } from '#lib/limiter/overrides/pages.js'
import { clientFor, ignore, OUTAGE_TIMEOUT_MS, serverFor, times, watchStore } from '../helpers/redis-apps.js'
import { until } from '../helpers/redis-server.js'
import { mapBackend, NO_HEARTBEAT, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const policies = { api: { max: 10, timeWindow: '1 hour' } }
const maxOf = async (limiter, key) => (await limiter.peek('api', key)).max
const isPage = name => name.includes(':page:')

function steered (t, store) {
  const warnings = []
  const errors = []
  const logger = { info: ignore, error: (_details, message) => errors.push(message), warn: (_details, message) => warnings.push(message) }
  const limiter = limiterFor(t, store, policies, { overrides: true, logger })
  return Object.assign(limiter, watchStore(limiter), { warnings, errors })
}

/** A store on `values`, with the names of all keys that it has read. */
function watched (values) {
  const backend = mapBackend(values)
  const read = []
  const update = (keys, change) => {
    read.push(...keys)
    return backend.update(keys, change)
  }
  return { read, store: createStore({ update }, { timeout: PATIENT_TIMEOUT, ...NO_HEARTBEAT }) }
}

async function onRedis (t) {
  const server = await serverFor(t)
  const client = clientFor(t, server, { retryStrategy: () => 20 })
  await client.ping()
  return { server, store: new RedisStore({ client, timeout: OUTAGE_TIMEOUT_MS }) }
}

tap.test('a decision makes no trip for overrides, and without the option nothing is polled', async t => {
  const values = new Map()
  const [plain, steering] = [watched(values), watched(values)]
  await limiterFor(t, plain.store, policies).tryAcquire('api', 'key')
  const limiter = steered(t, steering.store)
  await limiter.override('api', { max: 50 })
  await until(() => steering.read.filter(name => name.endsWith(':index')).length >= 4)
  t.strictSame(plain.read, ['v1:{key}:api:fixed-window'])

  await limiter.close()
  steering.read.length = 0
  t.match(await limiter.tryAcquire('api', 'key'), { max: 50 })
  await sleep(500)
  t.strictSame(steering.read, ['v1:{key}:api:fixed-window'], 'nor after close')
})

tap.test('a first connection that takes longer than the timeout still brings the overrides', async t => {
  const backend = mapBackend()
  await steered(t, watched(backend.values).store).override('api', { max: 2 })
  const connected = sleep(700)
  const update = (keys, change) => connected.then(() => backend.update(keys, change))
  const limiter = steered(t, createStore({ update }, { timeout: 200 }))
  t.match(await limiter.tryAcquire('api', 'key'), { max: 2, degraded: false })
  t.strictSame(limiter.changes, [])
})

tap.test('a limiter on the same memory store has many overrides before its first decision', async t => {
  const store = new MemoryStore()
  const writer = steered(t, store)
  await times(500, key => writer.override('api', { max: 2 }, { key }))
  const limiter = steered(t, store)
  t.strictSame(new Set(await times(500, key => maxOf(limiter, key))), new Set([2]))
})

tap.test('overrides hold through an outage, in which none can be changed', async t => {
  const { server, store } = await onRedis(t)
  const limiter = steered(t, store)
  await limiter.override('api', { max: 2 }, { key: 'key' })
  server.freeze()
  await limiter.reaches('down')
  t.match(await limiter.tryAcquire('api', 'key'), { max: 2, degraded: true })
  await t.rejects(limiter.override('api', { max: 99 }), { code: 'FST_LIMITER_STORE_UNAVAILABLE' })
  await t.rejects(limiter.clearOverride('api', { key: 'key' }), { code: 'FST_LIMITER_STORE_UNAVAILABLE' })
  t.match(await limiter.overrides(), [{ key: 'key' }])

  const late = steered(t, store)
  t.match(await late.tryAcquire('api', 'key'), { max: 10, degraded: true }, 'a process that starts now goes by its options')
  server.thaw()
  await until(async () => await maxOf(late, 'key') === 2)
  await limiter.reaches('up')
  t.strictSame((await limiter.overrides()).map(({ key }) => key), ['key'])
})

tap.test('a Redis that loses its data loses the overrides, and each process says so once', async t => {
  const { server, store } = await onRedis(t)
  const limiter = steered(t, store)
  await times(100, key => limiter.override('api', { max: 2 }, { key }))
  await server.restart()
  await until(async () => (await limiter.overrides()).length === 0)
  await until(async () => !(await limiter.peek('api', 1)).degraded)
  await limiter.override('api', { max: 3 }, { key: 1 })
  t.strictSame([await maxOf(limiter, 0), await maxOf(limiter, 1)], [10, 3])
  t.equal(limiter.warnings.filter(message => message.includes('lost its overrides')).length, 1)
})

tap.test('Redis keeps a page as long as its last override', async t => {
  const { server, store } = await onRedis(t)
  const limiter = steered(t, store)
  const lifetimes = async () => Promise.all((await server.command('KEYS', '*:page:*')).map(name => server.command('TTL', name)))
  await limiter.override('api', { max: 2 }, { duration: '1 hour' })
  const [seconds] = await lifetimes()
  t.ok(seconds > 3000 && seconds <= 3600)
  await limiter.override('api', { max: 2 })
  t.strictSame(await lifetimes(), [-1])
  await limiter.clearOverride('api')
  t.strictSame([await lifetimes(), limiter.warnings], [[], []])
})

tap.test('a write after the loss of the index is reported too, and brings no old override back', async t => {
  const values = new Map()
  const limiter = steered(t, watched(values).store)
  await times(2000, key => limiter.override('api', { max: 2 }, { key }))
  values.delete('v1:{~overrides}:index')
  await limiter.override('api', { max: 3 }, { key: 1 })
  t.strictSame((await limiter.overrides()).map(({ key }) => key), ['1'])
  t.match(limiter.warnings, [/lost its overrides/])
})

tap.test('a page that Redis evicts is written back by a process that holds it', async t => {
  const { server, store } = await onRedis(t)
  const holder = steered(t, store)
  await holder.override('api', { max: 2 }, { key: 'lasting' })
  await holder.override('api', { max: 3 }, { key: 'timed', duration: '1 hour' })
  const before = await holder.overrides()
  await server.command('DEL', ...await server.command('KEYS', '*:page:*'))
  const newcomer = steered(t, store)
  await until(async () => (await newcomer.overrides()).length === 2)
  t.strictSame([await newcomer.overrides(), await holder.overrides(), holder.errors], [before, before, []])
})

tap.test('an edit of an evicted page keeps the other overrides on it', async t => {
  const values = new Map()
  const holder = steered(t, watched(values).store)
  await times(2000, key => holder.override('api', { max: 2 }, { key }))
  values.delete(`v1:{~overrides}:page:${pageOf('api', '1')}`)
  await holder.override('api', { max: 3 }, { key: 1 })
  t.equal((await steered(t, watched(values).store).overrides()).length, 2000)
})

tap.test('an evicted page that nobody holds is an error in the log, and one that has expired is not', async t => {
  const values = new Map()
  const writer = steered(t, watched(values).store)
  await writer.override('api', { max: 2 }, { key: 'evicted' })
  await writer.override('api', { max: 2 }, { key: 'expired', duration: 1 })
  await writer.close()
  await sleep(5)
  for (const name of [...values.keys()].filter(isPage)) values.delete(name)
  for (const newcomer of [steered(t, watched(values).store), steered(t, watched(values).store)]) {
    for (let read = 0; read < 4; read++) t.strictSame(await newcomer.overrides(), [])
    t.match(newcomer.errors, { length: 1, 0: /has lost some overrides/ })
  }
})

tap.test('a process that missed a change does not write back what was cleared', async t => {
  const values = new Map()
  const [stale, writer] = [steered(t, watched(values).store), steered(t, watched(values).store)]
  await stale.override('api', { max: 2 })
  await Promise.all([stale.close(), writer.close()])
  await writer.override('api', { max: 3 })
  values.delete([...values.keys()].find(isPage))
  for (let read = 0; read < 2; read++) await stale.overrides()
  t.strictSame(await stale.overrides(), [])
})

tap.test('a spoilt page keeps no other from loading, and the next write mends it', async t => {
  const values = new Map()
  const writer = steered(t, watched(values).store)
  await writer.override('api', { max: 2 }, { key: 'spoilt' })
  values.set([...values.keys()].find(isPage), '[["api","spo')
  await writer.override('api', { max: 3 }, { key: 'whole' })
  const limiter = steered(t, watched(values).store)
  t.strictSame([await maxOf(limiter, 'spoilt'), await maxOf(limiter, 'whole')], [10, 3])
  await limiter.override('api', { max: 4 }, { key: 'spoilt' })
  t.equal((await writer.overrides()).length, 2)
})

tap.test('100,000 overrides are the most, and one change reads one page of them', async t => {
  const values = new Map()
  const writer = steered(t, watched(values).store)
  await times(100_000, key => writer.override('api', { max: 20 }, { key }))

  const { store, read } = watched(values)
  const reader = steered(t, store)
  const tooMany = { code: 'FST_LIMITER_TOO_MANY_OVERRIDES' }
  await t.rejects(reader.override('api', { max: 1 }, { key: 'one more' }), tooMany, 'also for a process that has just started')
  await reader.overrides()
  read.length = 0
  await writer.override('api', { max: 30 }, { key: 99_999 })
  await until(async () => await maxOf(reader, 99_999) === 30)
  t.equal(read.filter(isPage).length, 1)
  t.ok([...values.values()].every(({ length }) => length < 20_000), 'no value is large')

  await writer.clearOverride('api', { key: 0 })
  await writer.override('api', { max: 1 }, { key: 'one more' })
  t.equal((await reader.overrides()).length, 100_000)
})

tap.test('many overrides at once in memory let the event loop turn', async t => {
  const limiter = steered(t, new MemoryStore())
  let done = 0
  const edits = times(5000, key => limiter.override('api', { max: 20 }, { key }).then(() => done++))
  const doneAtNextTurn = await new Promise(resolve => setImmediate(() => resolve(done)))
  await edits
  t.ok(doneAtNextTurn < 1000, `${doneAtNextTurn} were written in one turn`)
})
