// What an adaptive policy promises its users, on every store.
import { createLimiter, createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { mapBackend, onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap)

function open (t, store, policy) {
  const limiter = createLimiter({ store, policies: { db: { algorithm: 'concurrency', max: 100, adaptive: true, ...policy } } })
  t.teardown(() => limiter.close())
  return limiter
}

const ask = (limiter, count, key = 'all') => Promise.all(Array.from({ length: count }, () => limiter.acquire('db', key)))
const admitted = results => results.filter(({ allowed }) => allowed)
const figures = async (limiter, key = 'all') => {
  const { max, remaining, used } = await limiter.peek('db', key)
  return { max, remaining, used }
}

/** In each round `count` ask at once, and those who are admitted hold their slots for 100 ms. */
async function rounds (limiter, time, { times, count, key, end = ({ release }) => release() }) {
  while (times-- > 0) {
    const results = admitted(await ask(limiter, count, key))
    await time.advance(100)
    await Promise.all(results.map(end))
  }
  await time.settle()
}

const fail = ({ release }) => release({ failed: true })

/** Calls fail until the limit is down at `min`. It stays there until one succeeds. */
async function lower (limiter, time, min, key) {
  while ((await figures(limiter, key)).max > min) await rounds(limiter, time, { times: 1, count: (await figures(limiter, key)).max, key, end: fail })
}

async function lowered (t, store, time, policy) {
  const limiter = open(t, store, { adaptive: { min: 10 }, ...policy })
  await lower(limiter, time, 10)
  return limiter
}

test('results and peek give the limit of the moment', async (t, { store, time }) => {
  const limiter = await lowered(t, store, time, { max: 20 })
  t.strictSame(await figures(limiter), { max: 10, remaining: 10, used: 0 })
  t.match(await limiter.acquire('db', 'all', { cost: 3 }), { allowed: true, max: 10, remaining: 7 })
  t.strictSame(await figures(limiter), { max: 10, remaining: 7, used: 3 })
  const results = await ask(limiter, 9)
  t.equal(admitted(results).length, 7)
  t.match(results.at(-1), { allowed: false, reason: 'limit', max: 10, remaining: 0 })
})

test('a cost above the learnt limit runs alone', async (t, { store, time }) => {
  const limiter = await lowered(t, store, time, { max: 60, queue: { max: 100 } })
  const small = await limiter.acquire('db', 'all')
  const order = []
  const large = limiter.acquire('db', 'all', { cost: 60 }).finally(() => order.push('large'))
  await time.settle()
  const later = limiter.acquire('db', 'all').finally(() => order.push('later'))
  await time.advance(50)
  t.strictSame(order, [], 'it waits for the slots that are in use')
  await fail(small)
  await time.advance(50)
  t.strictSame(order, ['large'])
  t.strictSame(await figures(limiter), { max: 10, remaining: 0, used: 60 })
  await (await large).release()
  t.match(await later, { allowed: true })
  t.match(await limiter.acquire('db', 'other', { cost: 61 }), { allowed: false, reason: 'cost' })
})

test('of two large costs that arrive together, one runs', async (t, { store, time }) => {
  const limiter = await lowered(t, store, time, { max: 40 })
  const results = await Promise.all([20, 20].map(cost => limiter.acquire('db', 'all', { cost })))
  t.strictSame(results.map(({ reason }) => reason), [undefined, 'limit'])
})

test('a healthy backend keeps max, however often that is reached', async (t, { store, time }) => {
  const limiter = open(t, store, { max: 10 })
  limiter.on('adapted', ({ limit }) => t.fail(`the limit went to ${limit}`))
  await rounds(limiter, time, { times: 12, count: 12 })
  await time.advance(8000)
  await rounds(limiter, time, { times: 2, count: 12 })
  t.equal(admitted(await ask(limiter, 12)).length, 10)
})

test('each change is told with its reason, and holds for its key alone', async (t, { store, time }) => {
  const limiter = open(t, store, { max: 40, adaptive: { min: 10 } })
  const events = []
  limiter.on('adapted', event => events.push(event))
  const key = 'a key {that} is not stored as it is written: 鍵'
  await lower(limiter, time, 10, key)
  t.match(await figures(limiter, 'other'), { max: 40 })
  await rounds(limiter, time, { times: 1, count: 1, key })
  t.strictSame(events, [[20, 'overload'], [10, 'overload'], [40, 'recovery']].map(([limit, reason]) => ({ policy: 'db', key, limit, reason })))
})

test('calls that fail bring the limit down to min, and any other argument of release is ignored', async (t, { store, time }) => {
  const limiter = open(t, store, { max: 20, adaptive: { min: 4 } })
  await rounds(limiter, time, { times: 14, count: 20, end: fail })
  t.match(await figures(limiter), { max: 4 })
  const others = [true, 'failed', null, new Error('failed'), { failed: false }]
  await rounds(limiter, time, { times: 14, count: 20, end: ({ release }, index) => release(others[index % others.length]) })
  t.match(await figures(limiter), { max: 20 })
})

test('when calls that never end hold every slot, the limit opens, and that is told', async (t, { store, time }) => {
  const limiter = await lowered(t, store, time, { max: 20 })
  const limits = []
  limiter.on('adapted', ({ limit }) => limits.push(limit))
  await ask(limiter, 10)
  await time.advance(7000)
  t.match(await limiter.acquire('db', 'all'), { allowed: false })
  await time.advance(1100)
  t.match(await limiter.acquire('db', 'all'), { allowed: true, max: 20 })
  t.strictSame(limits, [20])
})

test('a peek at another key leaves the limit in the stats', async (t, { store }) => {
  const limiter = open(t, store)
  await ask(limiter, 1)
  await limiter.peek('db', 'other')
  t.equal(limiter.stats().db.limit, 100)
})

test('the first limit is max', async (t, { newStore }) => {
  t.match(await figures(open(t, newStore(), { adaptive: { min: 30 } })), { max: 100 })
  t.match(await figures(open(t, newStore(), { max: 3 })), { max: 3 })
  t.match(await figures(open(t, newStore(), { adaptive: false })), { max: 100 })
})

test('each process has a limit of its own, under one max for all', async (t, { store, time }) => {
  const [one, other] = [await lowered(t, store, time, { max: 16 }), await lowered(t, store, time, { max: 16 })]
  t.equal(admitted(await ask(one, 8)).length, 8)
  t.strictSame(await figures(one), { max: 10, remaining: 2, used: 8 })
  t.strictSame(await figures(other), { max: 10, remaining: 8, used: 8 })
  t.equal(admitted(await ask(other, 3)).length, 3)
  t.equal(admitted(await ask(one, 5)).length, 2, 'its own limit')
  t.equal(admitted(await ask(other, 9)).length, 3, 'max')
  t.strictSame(await figures(other), { max: 10, remaining: 0, used: 16 })
})

tap.test('in an outage the learnt limit holds, within the share of what is left of max', async t => {
  const time = fakeTime(t)
  for (const [max, expected] of [[100, 10], [12, 7]]) {
    const backend = mapBackend()
    const limiter = await lowered(t, createStore(backend, { fallbackShare: 0.5 }), time, { max })
    await ask(limiter, 2)
    backend.update = async () => { throw new Error('down') }
    t.match(await limiter.acquire('db', 'all'), { allowed: true, degraded: true, max: 10, remaining: expected - 3 })
    t.equal(admitted(await ask(limiter, 20)).length, expected - 3)
  }
})
