import { setImmediate as nextTurn } from 'node:timers/promises'
import { createLimiter, createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import * as testing from 'fastify-limiter/testing'
import { Redis } from 'ioredis'
import tap from 'tap'
import { everyAlgorithm } from '../helpers/redis-apps.js'
import { startRedis } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../helpers/stores.js'

const { storeConformance } = testing
const storeOn = backend => createStore(backend, { timeout: PATIENT_TIMEOUT })

/** Runs the checks side by side, and gives the error of each that failed, by its name. */
async function failuresOf (makeStore, pattern = /./) {
  const failures = {}
  const checks = storeConformance(makeStore).filter(({ name }) => pattern.test(name))
  if (checks.length === 0) throw new Error(`no check matches ${pattern}`)
  await Promise.all(checks.map(({ name, run }) => run().catch(error => { failures[name] = error })))
  return failures
}

/** A Map backend with a fault in how it reads a value, writes one, or tells the time. */
function faulty ({ read = value => value, write = change => change, name = key => key, now = Date.now }) {
  const backend = mapBackend()
  return {
    update: (keys, change) => backend.update(keys.map(name), values =>
      change(values.map(read), now()).flatMap(each => write({ ...each, key: name(each.key) }) ?? []))
  }
}

/** A Map backend with a fault in its `keys`. */
function listing (alter, backend = mapBackend()) {
  return { update: backend.update, keys: prefix => alter(() => backend.keys(prefix)) }
}

/** Like LIMIT and OFFSET, which skip rows once earlier ones are deleted. */
async function * pagedByOffset (names) {
  for (let offset = 0; offset < names().length; offset += 500) yield * names().slice(offset, offset + 500)
}

function notAtomic (values = new Map()) {
  return {
    async update (keys, change) {
      const stale = keys.map(key => values.get(key))
      await nextTurn()
      await mapBackend(values).update(keys, () => change(stale))
    }
  }
}

/** Like SELECT FOR UPDATE, which finds nothing to lock where there is no row yet. */
function locksOnlyWhatExists (values = new Map()) {
  return { update: (keys, change) => (keys.some(key => values.has(key)) ? mapBackend : notAtomic)(values).update(keys, change) }
}

function writesOnlyTheFirstKey (backend = mapBackend()) {
  return { update: (keys, change) => backend.update(keys, values => change(values).slice(0, 1)) }
}

function keepsTheFirstExpiry (rows = new Map()) {
  return {
    update (keys, change) {
      for (const key of keys) if (rows.get(key)?.expiresAt <= Date.now()) rows.delete(key)
      for (const { key, value, expiresAt } of change(keys.map(key => rows.get(key)?.value))) rows.set(key, { expiresAt, ...rows.get(key), value })
    }
  }
}

/** Calls `change` again whenever another update came between its read and its write. */
function optimistic (values = new Map()) {
  return {
    async update (keys, change) {
      for (;;) {
        const read = keys.map(key => values.get(key))
        const writes = change(read)
        await nextTurn()
        if (keys.every((key, index) => values.get(key) === read[index])) return mapBackend(values).update(keys, () => writes)
      }
    }
  }
}

tap.test('the module exports the suite alone', async t => {
  t.strictSame(Object.keys(testing), ['storeConformance'])
})

tap.test('memory passes', async t => {
  const store = new MemoryStore()
  t.strictSame(await failuresOf(() => store), {})
})

/** The suite races one algorithm, since a backend sees no difference between them. */
async function raceEveryAlgorithm (t, stores) {
  const policies = everyAlgorithm(20)
  const limiters = stores.map(store => createLimiter({ store, policies, onStoreError: 'reject' }))
  for (const name of Object.keys(policies)) {
    const calls = limiters.flatMap(limiter => Array.from({ length: 16 }, () => limiter.tryAcquire(name, 'raced')))
    const admitted = (await Promise.all(calls)).filter(({ allowed }) => allowed)
    t.equal(admitted.length, name === 'leaky-bucket' ? 1 : 20, `${name} under contention`)
  }
  await Promise.all(limiters.map(limiter => limiter.close()))
}

tap.test('Redis passes, on two connections', async t => {
  const server = await startRedis()
  const clients = [new Redis(server.url), new Redis(server.url)]
  t.teardown(() => {
    clients.forEach(client => client.disconnect())
    return server.stop()
  })
  await Promise.all(clients.map(client => client.ping()))
  // One check at a time, so that each gets both clients.
  let made = 0
  for (const { name, run } of storeConformance(() => new RedisStore({ client: clients[made++ % 2], timeout: PATIENT_TIMEOUT }))) {
    await t.resolves(run(), name)
  }
  await raceEveryAlgorithm(t, clients.map(client => new RedisStore({ client, timeout: PATIENT_TIMEOUT })))
})

tap.test('a Map backend passes, also on data that an earlier run left', async t => {
  const backend = mapBackend()
  t.strictSame(await failuresOf(async () => storeOn(backend)), {})
  const reused = storeOn(backend)
  t.strictSame(await failuresOf(() => reused), {})
})

tap.test('a backend that retries after conflicts passes', async t => {
  const backend = optimistic()
  t.strictSame(await failuresOf(() => storeOn(backend)), {})
  await raceEveryAlgorithm(t, [storeOn(backend), storeOn(backend)])
})

const BROKEN = [
  ['is not atomic', notAtomic(), /exactly its limit/, /exactly 20 fit/],
  ['locks only the keys that exist', locksOnlyWhatExists(), /does not exist yet/, /exactly 1 fit/],
  ['drops writes', faulty({ write: () => undefined }), /all or nothing/, /should have/],
  ['writes only the first key', writesOnlyTheFirstKey(), /all or nothing/, /should have|allowed/],
  ['ignores deletes', faulty({ write: each => each.value === null ? undefined : each }), /reset deletes/, /should have/],
  ['ignores the case of keys', faulty({ name: key => key.toLowerCase() }), /odd keys/, /should have/],
  ['cuts keys short', faulty({ name: key => key.slice(0, 191) }), /long names/, /should have/],
  ['cuts values short', faulty({ read: value => value?.slice(0, 4000) }), /kilobytes/, /other than the one that was written/],
  ['tells the time in seconds', faulty({ now: () => Date.now() / 1000 }), /clock/, /count milliseconds/],
  ['tells the time in microseconds', faulty({ now: () => Date.now() * 1000 }), /clock/, /count milliseconds/],
  ['lists only the first page', listing(names => names().slice(0, 1000)), /large policy/, /list found \d+ of 1200/],
  ['pages by offset', listing(pagedByOffset), /large policy/, /resetAll left keys behind/],
  ['lists names in lower case', listing(names => names().map(name => name.toLowerCase())), /odd names/, /deep-equal/],
  ['keeps nothing that lasts for years', faulty({ write: each => each.expiresAt > 2 ** 42 ? undefined : each }), /override reaches/, /should have 50/],
  ['throws', { update () { throw new Error('no such table') } }, /^(?!keys)/, /the store failed.*no such table/],
  ['never calls change', { update () {} }, /^(?!keys)/, /without calling change/]
]

for (const [fault, backend, pattern, message] of BROKEN) {
  tap.test(`a backend fails that ${fault}`, async t => {
    const failures = await failuresOf(() => storeOn(backend), pattern)
    for (const { name } of storeConformance(() => storeOn(backend)).filter(({ name }) => pattern.test(name))) {
      t.match(failures[name], { code: 'ERR_ASSERTION', message }, name)
    }
  })
}

tap.test('a backend fails that keeps the first expiry of a key', async t => {
  const backend = keepsTheFirstExpiry()
  t.match(Object.values(await failuresOf(() => storeOn(backend), /moves the expiry/)), [{ code: 'ERR_ASSERTION' }])
})

tap.test('a lack of atomicity shows even if the same store is given twice', async t => {
  const store = storeOn(notAtomic())
  t.match(Object.values(await failuresOf(() => store, /admits exactly/)), [{ message: /exactly 20 fit/ }])
})

tap.test('a store error fails a check even where a refusal was expected', async t => {
  const backend = mapBackend()
  let updates = 0
  // The second update is the check's refusal.
  const flaky = { update: (keys, change) => ++updates === 2 ? Promise.reject(new Error('deadlock')) : backend.update(keys, change) }
  t.match(Object.values(await failuresOf(() => storeOn(flaky), /all or nothing/)), [{ message: /deadlock/ }])
})

tap.test('a backend that hangs fails within its timeout', async t => {
  const hanging = { update: () => new Promise(() => {}) }
  t.match(Object.values(await failuresOf(() => createStore(hanging, { timeout: 20 }), /all or nothing/)), [{ message: /longer than its timeout/ }])
})

tap.test('a backend in place of a store is named as the mistake', async t => {
  await t.rejects(storeConformance(mapBackend)[0].run(), /must give a store, such as createStore\(backend\)/)
})
