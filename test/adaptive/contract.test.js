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

test('results and peek give the limit of the moment', async (t, { store }) => {
  const limiter = open(t, store)
  t.strictSame(await figures(limiter), { max: 10, remaining: 10, used: 0 })
  t.match(await limiter.acquire('db', 'all', { cost: 3 }), { allowed: true, max: 10, remaining: 7 })
  t.strictSame(await figures(limiter), { max: 10, remaining: 7, used: 3 })
  const results = await ask(limiter, 9)
  t.equal(admitted(results).length, 7)
  t.match(results.at(-1), { allowed: false, reason: 'limit', max: 10, remaining: 0 })
})

test('a cost above the learnt limit runs alone', async (t, { store, time }) => {
  const limiter = open(t, store, { queue: { max: 100 } })
  const small = await limiter.acquire('db', 'all')
  const order = []
  const large = limiter.acquire('db', 'all', { cost: 60 }).finally(() => order.push('large'))
  await time.settle()
  const later = limiter.acquire('db', 'all').finally(() => order.push('later'))
  await time.advance(50)
  t.strictSame(order, [], 'it waits for the slots that are in use')
  await small.release()
  await time.advance(50)
  t.strictSame(order, ['large'])
  t.strictSame(await figures(limiter), { max: 10, remaining: 0, used: 60 })
  await (await large).release()
  t.match(await later, { allowed: true })
  t.match(await limiter.acquire('db', 'other', { cost: 101 }), { allowed: false, reason: 'cost' })
})

test('of two large costs that arrive together, one runs', async (t, { store }) => {
  const limiter = open(t, store)
  const results = await Promise.all([20, 20].map(cost => limiter.acquire('db', 'all', { cost })))
  t.strictSame(results.map(({ reason }) => reason), [undefined, 'limit'])
})

test('the limit rises to max for a healthy backend, for that key alone, and each change is told', async (t, { store, time }) => {
  const limiter = open(t, store, { max: 40 })
  const events = []
  limiter.on('adapted', event => events.push(event))
  const key = 'a key {that} is not stored as it is written'
  await rounds(limiter, time, { times: 8, count: 45, key })
  t.strictSame(events, [25, 40].map(limit => ({ policy: 'db', key, limit })))
  t.equal(admitted(await ask(limiter, 45, key)).length, 40)
  t.match(await figures(limiter, 'other'), { max: 10 })
})

test('calls that fail bring the limit down to min, and any other argument of release is ignored', async (t, { store, time }) => {
  const limiter = open(t, store, { max: 20, adaptive: { min: 4 } })
  await rounds(limiter, time, { times: 14, count: 20, end: ({ release }) => release({ failed: true }) })
  t.match(await figures(limiter), { max: 4 })
  const others = [true, 'failed', null, new Error('failed'), { failed: false }]
  await rounds(limiter, time, { times: 14, count: 20, end: ({ release }, index) => release(others[index % others.length]) })
  t.match(await figures(limiter), { max: 20 })
})

test('when calls that never end hold every slot, the limit rises by one, and that is told', async (t, { store, time }) => {
  const limiter = open(t, store)
  const limits = []
  limiter.on('adapted', ({ limit }) => limits.push(limit))
  await ask(limiter, 10)
  await time.advance(1100)
  t.match(await limiter.acquire('db', 'all'), { allowed: false })
  t.match(await limiter.acquire('db', 'all'), { allowed: true, max: 11 })
  t.strictSame(limits, [11])
})

test('a peek at another key leaves the limit in the stats', async (t, { store }) => {
  const limiter = open(t, store)
  await ask(limiter, 1)
  await limiter.peek('db', 'other')
  t.equal(limiter.stats().db.limit, 10)
})

test('the first limit is within min and max', async (t, { newStore }) => {
  t.match(await figures(open(t, newStore(), { adaptive: { min: 30 } })), { max: 30 })
  t.match(await figures(open(t, newStore(), { max: 3 })), { max: 3 })
  t.match(await figures(open(t, newStore(), { adaptive: false })), { max: 100 })
})

test('each process has a limit of its own, under one max for all', async (t, { store }) => {
  const [one, other] = [open(t, store, { max: 16 }), open(t, store, { max: 16 })]
  t.equal(admitted(await ask(one, 8)).length, 8)
  t.strictSame(await figures(one), { max: 10, remaining: 2, used: 8 })
  t.strictSame(await figures(other), { max: 10, remaining: 8, used: 8 })
  t.equal(admitted(await ask(other, 3)).length, 3)
  t.equal(admitted(await ask(one, 5)).length, 2, 'its own limit')
  t.equal(admitted(await ask(other, 9)).length, 3, 'max')
  t.strictSame(await figures(other), { max: 10, remaining: 0, used: 16 })
})

tap.test('in an outage the learnt limit holds, within the share of max', async t => {
  fakeTime(t)
  for (const [max, expected] of [[100, 10], [12, 6]]) {
    const backend = mapBackend()
    const limiter = open(t, createStore(backend, { fallbackShare: 0.5 }), { max })
    await ask(limiter, 2)
    backend.update = async () => { throw new Error('down') }
    t.match(await limiter.acquire('db', 'all'), { allowed: true, degraded: true, max: 10, remaining: expected - 3 })
    t.equal(admitted(await ask(limiter, 20)).length, expected - 3)
  }
})
