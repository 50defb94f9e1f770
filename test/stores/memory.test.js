import assert from 'node:assert/strict'
import { AsyncLocalStorage, createHook } from 'node:async_hooks'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { createLimiter, MemoryStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, turns } from '../helpers/fake-time.js'
import { between, holds, listOf } from '../helpers/property.js'
import { brief, limiterFor } from '../helpers/timeline.js'

setFlagsFromString('--expose-gc')
const gc = runInNewContext('gc')

const HOUR = 3_600_000
const hourly = { max: 5, timeWindow: HOUR }
const TIMED = [
  ...['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket'].map(algorithm => ({ algorithm, ...hourly })),
  { algorithm: 'calendar-window', max: 5, period: 'day' }
]

function bounded (t, maxKeys, policies) {
  const store = new MemoryStore({ maxKeys })
  const limiter = limiterFor(t, store, policies)
  const evicted = []
  limiter.on('evicted', ({ key }) => evicted.push(key))
  return { store, limiter, evicted }
}

let strangers = 0
async function flood (limiter, policy, count, options) {
  while (count-- > 0) await limiter.tryAcquire(policy, `stranger ${strangers++}`, options)
}

async function bytesInUse () {
  await turns()
  gc()
  // tap keeps a record of each promise, which it drops a turn after that is collected.
  await turns()
  gc()
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

for (const policy of TIMED) {
  tap.test(`a flood of new keys frees no client at its limit under ${policy.algorithm}`, async t => {
    const time = fakeTime(t)
    const { store, limiter, evicted } = bounded(t, 50, { api: policy })
    await limiter.tryAcquire('api', 'spent', { cost: 5 })
    await time.advance(1)
    await flood(limiter, 'api', 500)
    t.has(await limiter.tryAcquire('api', 'spent'), { allowed: false })
    t.equal(store.size, 50)
    t.equal(evicted.length, 451)
    t.equal(limiter.stats().api.evictedKeys, 451)
  })

  tap.test(`a refused client outlasts a flood of keys that spend as much under ${policy.algorithm}`, async t => {
    const time = fakeTime(t)
    const { limiter } = bounded(t, 50, { api: { ...policy, max: 1 } })
    await limiter.tryAcquire('api', 'refused')
    await limiter.tryAcquire('api', 'refused')
    await time.advance(1)
    await flood(limiter, 'api', 500)
    t.has(await limiter.tryAcquire('api', 'refused'), { allowed: false })
  })
}

tap.test('a full store drops expired keys, then those with most quota left, the refused, and last the locked out', async t => {
  const time = fakeTime(t)
  const { limiter, evicted } = bounded(t, 6, { api: hourly, brief: { max: 1, timeWindow: 10 }, slots: { algorithm: 'concurrency', max: 1 } })
  await limiter.block('api', 'locked out', HOUR)
  for (const [key, cost] of [['refused', 5], ['refused', 1], ['spent', 5], ['192.0.2.255', 1], ['busy', 4]]) await limiter.tryAcquire('api', key, { cost })
  await limiter.tryAcquire('brief', 'expired')
  await time.advance(10)
  await flood(limiter, 'slots', 6)
  t.strictSame(evicted, ['192.0.2.255', 'busy', 'spent', 'refused', 'locked out'])
})

tap.test('a refused client is at its limit, though some quota is left', async t => {
  fakeTime(t)
  const { limiter, evicted } = bounded(t, 3, { api: { max: 1000, timeWindow: HOUR } })
  await limiter.tryAcquire('api', 'heavy', { cost: 600 })
  await limiter.tryAcquire('api', 'heavy', { cost: 600 })
  await flood(limiter, 'api', 30, { cost: 700 })
  t.notOk(evicted.includes('heavy'))
})

tap.test('a leaky bucket is at its limit until it has drained', async t => {
  fakeTime(t)
  const { limiter } = bounded(t, 3, { api: hourly, paced: { algorithm: 'leaky-bucket', ...hourly } })
  await limiter.tryAcquire('paced', 'key')
  await flood(limiter, 'api', 30, { cost: 4 })
  t.has(await limiter.tryAcquire('paced', 'key'), { allowed: false })
})

tap.test('keys with leases or waiters are never dropped, and the store shrinks once they are gone', async t => {
  const time = fakeTime(t)
  const { store, limiter, evicted } = bounded(t, 2, { slots: { algorithm: 'concurrency', max: 9 }, api: { ...hourly, queue: { max: 5 } } })
  const holders = await Promise.all(['a', 'b', 'c'].map(key => limiter.acquire('slots', key)))
  await limiter.acquire('api', 'waited for')
  const waiter = limiter.acquire('api', 'waited for', { cost: 5 }).then(() => time.elapsed())
  await flood(limiter, 'api', 50, { cost: 5 })
  t.equal(store.size, 5)
  t.ok(evicted.every(key => key.startsWith('stranger')))
  t.has(await limiter.peek('slots', 'a'), { remaining: 8 })

  await time.advance(HOUR)
  t.equal(await waiter, HOUR)
  for (const holder of holders) await holder.release()
  await flood(limiter, 'slots', 2)
  t.equal(store.size, 2)
  t.ok(evicted.includes('waited for'))
})

const FILLINGS = {
  'keys that have spent more': (limiter, key) => limiter.tryAcquire('api', key, { cost: 2 }),
  'refused keys': (limiter, key) => Promise.all([100, 1].map(cost => limiter.tryAcquire('api', key, { cost }))),
  lockouts: (limiter, key) => limiter.block('api', key, HOUR),
  leases: (limiter, key) => limiter.acquire('slots', key)
}

for (const [filling, fill] of Object.entries(FILLINGS)) {
  for (const newcomers of [2, 20]) {
    tap.test(`${newcomers} new keys that take turns are limited in a store full of ${filling}`, async t => {
      fakeTime(t)
      const { store, limiter } = bounded(t, 200, { api: { max: 100, timeWindow: HOUR }, slots: { algorithm: 'concurrency', max: 1 } })
      for (let key = 0; key < 200; key++) await fill(limiter, `old ${key}`)
      const admitted = new Array(newcomers).fill(0)
      for (let call = 0; call < 12 * newcomers; call++) {
        admitted[call % newcomers] += (await limiter.tryAcquire('api', `new ${call % newcomers}`, { cost: call < newcomers ? 1 : 11 })).allowed
      }
      t.strictSame(admitted, admitted.map(() => 10))
      t.equal(store.size, filling === 'leases' ? 200 + newcomers : 200)
    })
  }
}

tap.test('a key whose waiter has left can be dropped again', async t => {
  fakeTime(t)
  const { limiter, evicted } = bounded(t, 20, { api: { ...hourly, queue: { max: 5 } } })
  const leaving = new AbortController()
  await limiter.acquire('api', 'waited for')
  const waiter = limiter.acquire('api', 'waited for', { cost: 5, signal: leaving.signal })
  await flood(limiter, 'api', 50, { cost: 5 })
  t.notOk(evicted.includes('waited for'))
  leaving.abort()
  await t.rejects(waiter)
  await flood(limiter, 'api', 1)
  t.equal(evicted.at(-1), 'waited for')
})

tap.test('the store keeps what a plain list with the same rule would keep', t => {
  const time = fakeTime(t)
  return holds(t, 60, {
    maxKeys: between(1, 40),
    steps: fc.array(fc.record({ key: fc.nat(60), cost: between(0, 3), pause: between(1, 3) }), { minLength: 100, maxLength: 200 })
  }, async ({ maxKeys, steps }) => {
    const store = new MemoryStore({ maxKeys })
    const limiter = createLimiter({ store, policies: { api: { max: 1000, timeWindow: HOUR } } })
    // In the order of their last use. A key that is reset leaves a gap among the recent ones.
    let list = []
    for (const { key, cost, pause } of steps) {
      time.set(Date.now() + pause)
      const entry = list.find(entry => entry.key === key) ?? { key, used: 0, ends: Date.now() + HOUR }
      list = list.filter(other => other !== entry)
      if (cost === 0) {
        await limiter.reset('api', `10.0.0.${key}`)
        continue
      }
      if (list.length === maxKeys) {
        const [lightest] = list.filter(({ isRecent }) => !isRecent).sort((one, other) => one.used - other.used || one.ends - other.ends)
        list = list.filter(other => other !== lightest)
      }
      list.push(Object.assign(entry, { used: entry.used + cost, isRecent: true }))
      const recent = list.filter(({ isRecent }) => isRecent)
      if (recent.length > Math.round(maxKeys / 10)) recent[0].isRecent = false
      assert.equal((await limiter.tryAcquire('api', `10.0.0.${key}`, { cost })).remaining, 1000 - entry.used)
      assert.equal(store.size, list.length)
    }
  })
})

tap.test('a full store drops no live key while one has expired', t => {
  const time = fakeTime(t)
  return holds(t, 60, {
    maxKeys: between(1, 20),
    steps: listOf(fc.record({ key: fc.nat(40), pause: between(1, 19) }), 120)
  }, async ({ maxKeys, steps }) => {
    const limiter = createLimiter({ store: new MemoryStore({ maxKeys }), policies: { api: { max: 1000, timeWindow: 200 } } })
    const ends = new Map()
    const dropped = []
    limiter.on('evicted', ({ key }) => dropped.push(key))
    for (const { key, pause } of steps) {
      time.set(Date.now() + pause)
      for (const [other, end] of ends) if (end <= Date.now()) ends.delete(other)
      if (!ends.has(`key ${key}`)) ends.set(`key ${key}`, Date.now() + 200)
      await limiter.tryAcquire('api', `key ${key}`)
      assert.equal(dropped.length, Math.max(0, ends.size - maxKeys))
      ends.delete(dropped.pop())
    }
  })
})

tap.test('after the clock steps back, a nearly full store keeps an idle key until its period ends', async t => {
  const time = fakeTime(t)
  const start = Date.now()
  const { limiter } = bounded(t, 32, { api: { algorithm: 'calendar-window', max: 1, period: 'hour' } })
  time.set(start + HOUR / 3)
  await limiter.tryAcquire('api', 'idle')
  time.set(start + HOUR / 6)
  // From here on time passes, which the store tells from a jump by the monotonic clock.
  performance.now = () => Date.now()
  t.teardown(() => delete performance.now)
  await flood(limiter, 'api', 27)
  time.set(start + 0.95 * HOUR)
  await flood(limiter, 'api', 3)
  t.has(await limiter.tryAcquire('api', 'idle'), { allowed: false, retryAfterMs: 0.05 * HOUR })
})

tap.test('expired keys leave as new ones come, and what spends nothing is not kept', async t => {
  const time = fakeTime(t)
  const { store, limiter, evicted } = bounded(t, 1000, { api: hourly })
  await flood(limiter, 'api', 100)
  await time.advance(HOUR)
  await flood(limiter, 'api', 50)
  await flood(limiter, 'api', 5, { cost: 0 })
  await flood(limiter, 'api', 5, { cost: 6 })
  await limiter.peek('api', 'unseen')
  t.strictSame([store.size, evicted, time.pending()], [50, [], 0])
})

tap.test('limiters that share a store share its budgets by name and algorithm', async t => {
  const store = new MemoryStore()
  const answers = []
  for (const algorithm of ['fixed-window', 'fixed-window', 'sliding-log']) {
    answers.push(brief(await limiterFor(t, store, { api: { algorithm, ...hourly } }).acquire('api', 'key')))
  }
  t.strictSame(answers, ['ok 4', 'ok 3', 'ok 4'])
})

tap.test('a store that outlives a limiter tells the next one of its evictions', async t => {
  const store = new MemoryStore({ maxKeys: 10 })
  const first = limiterFor(t, store, { api: hourly })
  await first.acquire('api', 'key')
  await first.close()
  const next = limiterFor(t, store, { api: hourly })
  await flood(next, 'api', 20)
  t.equal(next.stats().api.evictedKeys, 11)
})

tap.test('a window of 40 days sets no timer, and a wait for it overflows none', async t => {
  const limiter = limiterFor(t, undefined, { api: { max: 1, timeWindow: '40 days', queue: { max: 1 } } })
  const warnings = []
  process.on('warning', ({ name }) => name === 'TimeoutOverflowWarning' && warnings.push(name))
  let timers = 0
  const hook = createHook({ init: (_id, type) => { if (type === 'Timeout') timers++ } }).enable()
  const first = limiter.acquire('api', 'key')
  hook.disable()
  const second = limiter.acquire('api', 'key')
  await turns()
  await limiter.close()
  t.strictSame([brief(await first), brief(await second), timers, warnings], ['ok 0', 'closed -', 0, []])
})

tap.test('memory is flat under a flood of new keys, and under one busy log', async t => {
  const time = fakeTime(t)
  const limiter = limiterFor(t, new MemoryStore({ maxKeys: 1000 }), { log: { algorithm: 'sliding-log', max: 100, timeWindow: 50 } })
  async function load (count) {
    while (count-- > 0) {
      if (count % 100 === 0) await turns(1)
      time.set(Date.now() + 1)
      limiter.tryAcquire('log', 'busy')
      limiter.block('log', `stranger ${strangers++}`, HOUR)
    }
  }
  await load(5000)
  const before = await bytesInUse()
  await load(40_000)
  const growth = await bytesInUse() - before
  t.ok(growth < 400_000, `grew by ${growth} bytes`)
})

tap.test('a key keeps alive neither the text that it was cut from, nor its request, nor its async context', async t => {
  const limiter = limiterFor(t, undefined, { api: hourly, slots: { algorithm: 'concurrency', max: 1 }, log: { algorithm: 'sliding-log', ...hourly } })
  const context = new AsyncLocalStorage()
  const before = await bytesInUse()
  for (let index = 0; index < 40; index++) {
    const header = Buffer.alloc(500_000, `token ${index} `).toString('latin1')
    await context.run({ header }, () => limiter.acquire(['api', 'slots', 'log'], header.slice(0, 40), { request: { header } }))
  }
  const growth = await bytesInUse() - before
  t.ok(growth < 4_000_000, `20 MB passed through, and ${growth} bytes stayed`)
  t.has(limiter.stats().slots, { inFlight: 40 })
})
