// Queues on a shared store: many waiters to a retry batch, and the full rate from a store that is some way off.
import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { mapBackend, NO_HEARTBEAT, onEveryStore, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { callers, leftovers, limiterFor } from '../helpers/timeline.js'

const TRIP_MS = 8
const test = await onEveryStore(tap, ['redis', 'backend'])
const range = length => Array.from({ length }, (_, index) => index)
const halfTrip = () => new Promise(resolve => setTimeout(resolve, TRIP_MS / 2))

/** Fake time, and a backend that takes `TRIP_MS` of it for each update. */
function farAway (t) {
  const near = mapBackend()
  const backend = {
    updates: 0,
    async update (keys, change) {
      backend.updates++
      await halfTrip()
      await near.update(keys, change)
      await halfTrip()
    }
  }
  const time = fakeTime(t)
  const open = policies => limiterFor(t, createStore(backend, { timeout: PATIENT_TIMEOUT, ...NO_HEARTBEAT }), policies)
  return { kind: 'backend', time, backend, values: near.values, open }
}

/** Starts calls, and gives the list to which each adds `{ index, at }` when it is admitted. */
function backlog (time, count, call) {
  const starts = []
  for (const index of range(count)) call(index).then(({ allowed }) => allowed && starts.push({ index, at: time.elapsed() }))
  return starts
}

const indexes = starts => starts.map(({ index }) => index)

test('mixed costs start in order, and no cheap waiter passes a costly one', async (t, context) => {
  const limiter = limiterFor(t, context.store, { api: { max: 20, timeWindow: 1000, queue: { max: 1000, maxWait: '1 minute' } } })
  const costs = range(60).map(index => [1, 7, 2, 1, 12, 3][index % 6])
  await limiter.acquire('api', 'key', { cost: 20 })
  const starts = backlog(context.time, costs.length, index => limiter.acquire('api', 'key', { cost: costs[index] }))
  await context.time.advance(20_000)
  let [at, left] = [0, 0]
  const expected = costs.map((cost, index) => {
    if (cost > left) [at, left] = [at + 1000, 20]
    left -= cost
    return { index, at }
  })
  t.strictSame(starts, expected)
  t.strictSame(leftovers(limiter, context), [])
})

test('waiters with keys of their own on a second policy are charged for both or neither', async (t, context) => {
  const limiter = limiterFor(t, context.store, { site: { max: 30, timeWindow: 1000, queue: { max: 100 } }, tenant: { max: 4, timeWindow: '1 hour' } })
  await limiter.acquire('site', 'all', { cost: 30 })
  const tenantOf = index => index % 2 ? 'greedy' : `tenant ${index}`
  const starts = backlog(context.time, 40, index => limiter.acquire([{ policy: 'site', key: 'all' }, 'tenant'], tenantOf(index)))
  await context.time.advance(1000)
  t.strictSame(indexes(starts), range(40).filter(index => index < 8 || index % 2 === 0))
  t.has(await limiter.peek('site', 'all'), { used: 24 })
  t.has(await limiter.peek('tenant', 'greedy'), { used: 4 })
  t.has(await limiter.peek('tenant', 'tenant 38'), { used: 1 })
  t.strictSame(leftovers(limiter, context), [])
})

for (const [name, costOf] of Object.entries({ 'one cost': () => 1, 'mixed costs': index => 1 + index % 3 })) {
  tap.test(`a window's worth of waiters starts in a few trips, with ${name}`, async t => {
    const { time, backend, open } = farAway(t)
    const limiter = open({ api: { max: 600, timeWindow: 1000, queue: { max: 5000 } } })
    limiter.acquire('api', 'key', { cost: 600 })
    const starts = backlog(time, 1500, index => limiter.acquire('api', 'key', { cost: costOf(index) }))
    await time.advance(900)
    for (const window of [1, 2]) {
      const before = backend.updates
      await time.advance(1000)
      t.equal(starts.reduce((sum, { index }) => sum + costOf(index), 0), 600 * window)
      t.ok(backend.updates - before <= 10, `${backend.updates - before} updates`)
    }
    t.strictSame(indexes(starts), range(starts.length))
    limiter.close()
    await time.advance(100)
  })
}

const PACES = {
  'leaky bucket': rate => ({ algorithm: 'leaky-bucket', max: rate, timeWindow: 1000, capacity: 10_000 }),
  'token bucket': rate => ({ algorithm: 'token-bucket', max: 1, refill: rate, timeWindow: 1000, queue: { max: 10_000 } })
}

for (const [name, policyFor] of Object.entries(PACES)) {
  for (const [rate, processes] of [[50, 1], [600, 1], [50, 3], [5000, 3]]) {
    tap.test(`a ${name} starts ${rate} a second, evenly, from ${processes} limiters`, async t => {
      const { time, open } = farAway(t)
      const limiters = range(processes).map(() => open({ paced: policyFor(rate) }))
      const starts = backlog(time, 1.2 * rate, index => limiters[index % processes].acquire('paced', 'key'))
      await time.advance(1000)
      const steady = starts.map(({ at }) => at).filter(at => at >= 500 && at < 1000)
      t.ok(steady.length >= 0.99 * rate / 2 && steady.length <= 1.01 * rate / 2 + 1, `${steady.length} started`)
      const drifts = steady.map((at, turn) => at - turn * 1000 / rate)
      const spreadMs = Math.max(...drifts) - Math.min(...drifts)
      t.ok(spreadMs <= 2, `all start within ${spreadMs} ms of an even pace`)
      for (const own of range(processes)) {
        const order = indexes(starts).filter(index => index % processes === own)
        t.strictSame(order, range(order.length).map(turn => own + turn * processes), "each limiter's waiters start in order")
      }
      limiters.forEach(limiter => limiter.close())
      await time.advance(100)
    })
  }
}

const EXITS = {
  'an abort': ({ calls }) => Object.values(calls).forEach(({ abort }) => abort()),
  close: ({ limiter }) => { limiter.close() }
}
const OTHERS = { slots: { algorithm: 'concurrency', max: 100, leaseTime: '1 hour' }, quota: { max: 100, timeWindow: '1 hour' } }

/** Twelve calls on `paced`, a lease and a quota. After `run`, the store must hold no more than the admitted ones took. */
async function assertNothingLeft (t, { time, open, values }, paced, key, run) {
  const limiter = open({ paced, ...OTHERS })
  const { log, calls, start } = callers(limiter, time)
  for (const name of range(12)) start(name, ['paced', 'slots', 'quota'], { key })
  await run({ limiter, calls, log })
  await time.advance(300)
  const admitted = Object.values(calls).filter(({ result }) => result?.allowed)
  const stored = policy => JSON.parse([...values].find(([name]) => name.startsWith(`v1:{${key}}:${policy}:`))?.[1] ?? '[]')
  const used = policy => stored(policy)[3] ?? 0
  const found = { answers: log.length, slots: used('slots'), quota: used('quota'), tickets: stored('paced')[6]?.line }
  admitted.forEach(({ result }) => result.release())
  await time.advance(100)
  t.strictSame(
    { ...found, left: leftovers(limiter, { time }) },
    { answers: 12, slots: admitted.length, quota: admitted.length, tickets: undefined, left: [] },
    key
  )
}

for (const [name, policyFor] of Object.entries(PACES)) {
  for (const [exit, leave] of Object.entries(EXITS)) {
    tap.test(`${exit} leaves nothing of a ${name}'s waiters, at any moment of a trip or a reservation`, async t => {
      const context = farAway(t)
      for (let atMs = 1; atMs < 80; atMs += 3) {
        await assertNothingLeft(t, context, policyFor(100), `at ${atMs}`, async running => {
          await context.time.advance(atMs)
          leave(running)
        })
      }
    })
  }

  tap.test(`close answers a ${name}'s waiters with reservations at once`, async t => {
    const context = farAway(t)
    await assertNothingLeft(t, context, policyFor(100), 'key', async ({ limiter, log }) => {
      await context.time.advance(65)
      limiter.close()
      await context.time.settle()
      t.equal(log.length, 12)
    })
  })
}

tap.test('a waiter whose deadline passes during a trip keeps the reservation that the trip made', async t => {
  const { time, open } = farAway(t)
  let admitted = 0
  for (let maxWait = 10; maxWait < 80; maxWait += 3) {
    const limiter = open({ paced: { ...PACES['token bucket'](200), queue: { max: 100, maxWait } } })
    const starts = backlog(time, 30, () => limiter.acquire('paced', `within ${maxWait}`))
    await time.advance(300)
    const waiters = starts.slice(1)
    const drifts = waiters.map(({ at }, turn) => at - turn * 5)
    t.ok(drifts.slice(8).every(drift => Math.abs(drift - drifts[8]) <= 2), `within ${maxWait}: ${waiters.map(({ at }) => at - starts[0].at)}`)
    admitted += waiters.length
  }
  t.ok(admitted > 100)
})

tap.test('a deadline leaves nothing of its waiters, at any moment of a trip', async t => {
  const context = farAway(t)
  for (let maxWait = 1; maxWait < 60; maxWait += 3) {
    const paced = { ...PACES['token bucket'](100), queue: { max: 100, maxWait } }
    await assertNothingLeft(t, context, paced, `within ${maxWait}`, () => context.time.advance(maxWait))
  }
})
