// Overrides with many writers, a far reader, a frozen process and a clock that steps. Trips are counted, not timed.
import { mock } from 'node:test'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { pageOf } from '#lib/limiter/overrides/pages.js'
import { swapPages } from '#lib/stores/redis/lua/sources.js'
import { fakeTime } from '../helpers/fake-time.js'
import { clientFor, manualsUser, newPrefix, OUTAGE_TIMEOUT_MS, times } from '../helpers/redis-apps.js'
import { startRedis } from '../helpers/redis-server.js'
import { mapBackend, onEveryStore, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const server = await startRedis()
tap.teardown(server.stop)
const login = await manualsUser(server)

const HOUR = 3_600_000
const policies = { api: { max: 10, timeWindow: '1 hour' } }
const steered = (t, store) => limiterFor(t, store, policies, { overrides: true })
const maxOf = async (limiter, key) => (await limiter.peek('api', key)).max
const backendStore = (update, timeout = PATIENT_TIMEOUT) => createStore({ update }, { timeout })
const isPage = name => name.includes(':page:')

/** A store of the manual's Redis user, on Redis's own clock. `beforeSwap` runs between a writer's read and its write. */
async function redisStore (t, { prefix = `fastify-limiter:${newPrefix()}`, beforeSwap } = {}) {
  const client = clientFor(t, server, login)
  await client.ping()
  const evaluate = client.eval.bind(client)
  client.eval = (...words) => words[0] === swapPages.source && beforeSwap ? beforeSwap().then(() => evaluate(...words)) : evaluate(...words)
  return Object.assign(new RedisStore({ client, prefix, timeout: PATIENT_TIMEOUT }), { testPrefix: prefix })
}

/** A backend whose clock the test sets. */
function withOwnClock () {
  const { update } = mapBackend()
  const own = { now: Date.now(), isDown: false }
  own.store = backendStore(async (keys, change) => {
    if (own.isDown) throw new Error('down')
    return update(keys, values => change(values, own.now))
  })
  return own
}

test('4,000 calls at once from four processes all succeed', async (t, { store }) => {
  const writers = Array.from({ length: 4 }, () => steered(t, store))
  await times(4000, key => writers[key % 4].override('api', { max: key }, { key }))
  for (const writer of writers) t.equal((await writer.overrides()).filter(({ key, values }) => values.max === Number(key)).length, 4000)
})

tap.test('on Redis, a far writer does not lose to one who changes other pages all the time', async t => {
  const nearStore = await redisStore(t)
  const near = steered(t, nearStore)
  await near.override('api', { max: 0 }, { key: 'near' })
  let swaps = 0
  const beforeSwap = () => near.override('api', { max: ++swaps }, { key: 'near' })
  const far = steered(t, await redisStore(t, { prefix: nearStore.testPrefix, beforeSwap }))
  await far.override('api', { max: 7 }, { key: 'far' })
  t.equal(swaps, 1)
  t.match(await steered(t, nearStore).overrides(), [{ key: 'far', values: { max: 7 } }, { key: 'near', values: { max: 1 } }])
})

tap.test('on Redis, writers that meet on one page lose nothing', async t => {
  const neighbours = Array.from({ length: 5000 }, (_, key) => `key ${key}`).filter(key => pageOf('api', key) === pageOf('api', 'far')).slice(0, 3)
  const nearStore = await redisStore(t)
  const near = steered(t, nearStore)
  await near.override('api', { max: 1 })
  const left = [...neighbours]
  const beforeSwap = async () => left.length > 0 && near.override('api', { max: 2 }, { key: left.pop() })
  const far = steered(t, await redisStore(t, { prefix: nearStore.testPrefix, beforeSwap }))
  await Promise.all(['far', 'a', 'b', 'c'].map(key => far.override('api', { max: 2 }, { key })))
  t.strictSame((await near.overrides()).map(({ key }) => key), [undefined, 'a', 'b', 'c', 'far', ...neighbours.sort()])
})

tap.test('a write that loses to others until it fails is made again, but not for ever', async t => {
  const { update } = mapBackend()
  let losses = 3
  const limiter = steered(t, backendStore(async (keys, change) => {
    if (!keys.some(isPage) || losses-- <= 0) return update(keys, change)
    for (let attempt = 0; attempt < 3; attempt++) change(keys.map(() => null))
    throw new Error('too many conflicts')
  }))
  await limiter.override('api', { max: 2 })
  t.equal(await maxOf(limiter, 'key'), 2)
  losses = Infinity
  await t.rejects(limiter.override('api', { max: 3 }), { code: 'FST_LIMITER_STORE_UNAVAILABLE', message: /too many conflicts/ })
})

tap.test('a far reader has every page after two round trips, while edits go on', async t => {
  const { update } = mapBackend()
  const writer = steered(t, backendStore(update))
  let [edits, roundTrips, trip] = [0, 0]
  async function roundTrip () {
    roundTrips++
    await times(40, () => writer.override('api', { max: 1 }, { key: `later ${edits++}` }))
    await nextTurn()
    trip = undefined
  }
  await times(2000, key => writer.override('api', { max: 2 }, { key }))
  const reader = steered(t, backendStore(async (keys, change) => {
    if (keys[0].includes('~overrides')) await (trip ??= roundTrip())
    return update(keys, change)
  }))
  // So that no poll adds to the count.
  await reader.close()
  t.equal(await maxOf(reader, 0), 2)
  t.equal(roundTrips, 2)

  await times(2000, key => writer.override('api', { max: 3 }, { key }))
  t.equal((await reader.overrides()).filter(({ values }) => values.max === 3).length, 2000)
  t.equal(roundTrips, 4)
})

for (const [what, name] of [['the index', ':index'], ['a page', ':page:']]) {
  tap.test(`a store that serves requests but cannot read ${what} gets one warning`, async t => {
    const { update } = mapBackend()
    await steered(t, backendStore(update)).override('api', { max: 1 })
    const warnings = []
    const logger = { info () {}, error () {}, warn: (_details, message) => warnings.push(message) }
    const store = backendStore((keys, change) => keys.at(-1).includes(name) ? Promise.reject(new Error('no right')) : update(keys, change))
    const limiter = limiterFor(t, store, policies, { overrides: true, logger })
    for (let read = 0; read < 8; read++) await limiter.overrides()
    t.match(warnings, { length: 1, 0: /overrides cannot be read.*no right/ })
    t.match(await limiter.tryAcquire('api', 'key'), { max: 10, degraded: false })
  })
}

test('a process that was frozen reads before it decides', async (t, { store, time }) => {
  const [support, limiter] = [steered(t, store), steered(t, store)]
  for (const max of [1, 2, 3]) {
    await limiter.tryAcquire('api', 'other')
    await support.override('api', { max }, { key: 'key' })
    time.set(Date.now() + 1000)
    t.has(await limiter.tryAcquire('api', 'key'), { allowed: true, max })
  }
})

tap.test('after a freeze, a silent store costs a decision one timeout and not two', async t => {
  const time = fakeTime(t)
  const { update } = mapBackend()
  const asked = []
  let isSilent = false
  const limiter = steered(t, backendStore((keys, change) => isSilent ? new Promise(() => asked.push(...keys)) : update(keys, change), OUTAGE_TIMEOUT_MS))
  await limiter.override('api', { max: 2 })
  isSilent = true
  time.set(Date.now() + HOUR)
  t.has(await limiter.tryAcquire('api', 'key'), { allowed: true, max: 2, degraded: true })
  t.notOk(asked.some(name => name.includes('{key}')), 'the decision knew of the outage')
})

for (const [kind, storeFor] of Object.entries({ redis: redisStore, backend: () => withOwnClock().store })) {
  tap.test(`a timed override outlasts a wall clock that steps forward and back (${kind})`, async t => {
    const limiter = steered(t, await storeFor(t))
    const time = fakeTime(t, { now: Date.now() })
    await limiter.override('api', { max: 2 }, { duration: HOUR })
    for (const stepMs of [2 * HOUR, -2 * HOUR, -2 * HOUR, 2 * HOUR]) {
      time.set(Date.now() + stepMs)
      t.strictSame([await maxOf(limiter, 'key'), (await limiter.overrides()).length], [2, 1])
    }
  })
}

tap.test('a step of the wall clock that is shorter than a poll ends no override', async t => {
  const time = fakeTime(t)
  const own = withOwnClock()
  const limiter = steered(t, own.store)
  await limiter.override('api', { max: 2 }, { duration: 200 })
  time.set(Date.now() + 300)
  t.equal(await maxOf(limiter, 'key'), 2)
  own.now += 200
  time.set(Date.now() + 300)
  t.equal(await maxOf(limiter, 'key'), 10)
})

tap.test('in memory, ticks of a fake timer serve a queue at once, as they do without overrides', async t => {
  fakeTime(t)
  const limiter = limiterFor(t, new MemoryStore(), { api: { max: 1, timeWindow: 1000, queue: { max: 9, maxWait: '10s' } } }, { overrides: true })
  await limiter.overrides()
  const results = times(6, () => limiter.acquire('api', 'key'))
  for (let second = 0; second < 20; second++) mock.timers.tick(1000)
  t.strictSame((await results).map(({ allowed }) => allowed), Array(6).fill(true))
})

tap.test("an override comes back with a store's clock that stepped past its end", async t => {
  const own = withOwnClock()
  const limiter = steered(t, own.store)
  await limiter.override('api', { max: 2 }, { duration: HOUR })
  own.now += 2 * HOUR
  t.equal((await limiter.overrides()).length, 0)
  own.now -= 2 * HOUR
  t.equal((await limiter.overrides()).length, 1)
})

tap.test('in an outage, an override ends on time though the wall clock swung and was set back', async t => {
  const time = fakeTime(t)
  const own = withOwnClock()
  const limiter = steered(t, own.store)
  await limiter.override('api', { max: 2 }, { duration: HOUR })
  own.isDown = true
  const maxAfter = stepMs => {
    time.set(Date.now() + stepMs)
    return maxOf(limiter, 'key')
  }
  await maxAfter(2 * HOUR)
  t.strictSame([await maxAfter(-2 * HOUR), await maxAfter(-5 * HOUR), await maxAfter(HOUR)], [2, 2, 10])
})

tap.test('a suspension in memory ends on time though the wall clock was set back', async t => {
  const time = fakeTime(t)
  const limiter = steered(t, new MemoryStore())
  await limiter.override('api', { max: 0 }, { key: 'key', duration: 2000 })
  const maxima = []
  for (const stepMs of [500, -HOUR, 1499, 1]) {
    time.set(Date.now() + stepMs)
    maxima.push(await maxOf(limiter, 'key'))
  }
  t.strictSame(maxima, [0, 0, 0, 10])
})

tap.test('on Redis, the next write mends a spoilt index', async t => {
  const store = await redisStore(t)
  const limiter = steered(t, store)
  for (const spoilt of ['{"1', '[1]', '5', `{"${pageOf('api', '')}":5}`]) {
    await server.command('SET', `${store.testPrefix}v1:{~overrides}:index`, spoilt)
    await limiter.override('api', { max: spoilt.length })
    t.equal(await maxOf(steered(t, store), 'key'), spoilt.length)
  }
})
