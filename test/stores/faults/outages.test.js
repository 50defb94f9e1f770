// What docs/outages.md promises, on Redis and on a backend, under fake time.
import { createStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import tap from 'tap'
import { fakeTime, turns } from '../../helpers/fake-time.js'
import { everyAlgorithm, newPrefix, times } from '../../helpers/redis-apps.js'
import { startRedis } from '../../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT, steerClock } from '../../helpers/stores.js'
import { limiterFor } from '../../helpers/timeline.js'

const server = await startRedis()
const client = new Redis(server.url).setMaxListeners(0)
const steered = await steerClock(client)
tap.teardown(async () => {
  client.disconnect()
  await server.stop()
})

/** Each gives a function that makes stores on the same data, whose calls all go through `link`. */
const kinds = {
  redis (link, prefix = newPrefix()) {
    const via = command => (...args) => link(() => steered.client[command](...args))
    const linked = Object.assign(Object.create(steered.client), { eval: via('eval'), evalsha: via('evalsha') })
    return () => new RedisStore({ client: linked, prefix, timeout: PATIENT_TIMEOUT })
  },
  backend (link, backend = mapBackend()) {
    const update = (keys, change) => link(() => backend.update(keys, change))
    return () => createStore({ ...backend, update }, { timeout: PATIENT_TIMEOUT })
  }
}

function test (name, body) {
  for (const [kind, storesOn] of Object.entries(kinds)) {
    tap.test(`${name} (${kind})`, async t => {
      const time = fakeTime(t, { settle: steered.settle })
      const link = { isDown: false }
      const newStore = storesOn(send => link.isDown ? Promise.reject(new Error('away')) : send())
      const lines = []
      const logger = { info () {}, error () {}, warn: (_details, message) => lines.push(message) }
      await body(t, {
        time,
        link,
        lines,
        open: policy => limiterFor(t, newStore(), { api: policy }, { logger }),
        /** Begins an outage that the limiters know of. */
        async goDown (...limiters) {
          link.isDown = true
          for (const limiter of limiters) await limiter.peek('api', 'other')
          await time.settle()
        },
        comeBack () {
          link.isDown = false
          return time.advance(250)
        }
      })
    })
  }
}

const ask = limiter => limiter.tryAcquire('api', 'a')

const PER_FIVE_SECONDS = {
  'fixed window': {},
  'sliding window': { algorithm: 'sliding-window' },
  'sliding log': { algorithm: 'sliding-log' },
  'sliding counter': { algorithm: 'sliding-counter' },
  'token bucket': { algorithm: 'token-bucket', refill: 1 },
  'token bucket in steps': { algorithm: 'token-bucket', refill: 2, refillMode: 'step' },
  'leaky bucket': { algorithm: 'leaky-bucket', max: 1, capacity: 0 }
}

for (const [name, fields] of Object.entries(PER_FIVE_SECONDS)) {
  for (const before of [0, 2]) {
    test(`${name}: a Retry-After from an outage holds after it, with ${before} asked before`, async (t, { time, open, goDown, comeBack }) => {
      const limiter = open({ max: 5, timeWindow: 5000, ...fields })
      await times(Math.min(before, fields.max ?? 5), () => ask(limiter))
      await goDown(limiter)
      for (let count = 0; count < 5; count++) await ask(limiter).then(() => time.advance(130))
      const { allowed, degraded, retryAfterMs } = await ask(limiter)
      t.same([allowed, degraded], [false, true])
      await time.advance(3000)
      await comeBack()
      await time.advance(retryAfterMs - 3251)
      t.has(await ask(limiter), { allowed: false, degraded: false, retryAfterMs: 1 })
      await time.advance(1)
      t.has(await ask(limiter), { allowed: true, degraded: false })
    })
  }

  test(`${name}: a debt counts in full in a window that the store opened after it`, async (t, { time, link, open, goDown, comeBack }) => {
    const [one, other] = [1, 2].map(() => open({ max: 5, timeWindow: 5000, ...fields }))
    await goDown(one)
    await times(4, () => ask(one))
    await time.advance(50)
    link.isDown = false
    t.has(await ask(other), { allowed: true, degraded: false })
    await comeBack()
    await time.advance(3000)
    t.has(await ask(other), { allowed: false, degraded: false })
  })

  test(`${name}: a fleet's debts fill a key to its limit and no further`, async (t, { open, goDown, comeBack }) => {
    const fleet = Array.from({ length: 5 }, () => open({ max: 5, timeWindow: 5000, ...fields }))
    await goDown(...fleet)
    for (const limiter of fleet) await times(5, () => ask(limiter))
    const { retryAfterMs } = await ask(fleet[0])
    await comeBack()
    const after = await ask(fleet[0])
    t.has(after, { allowed: false, degraded: false })
    t.ok(after.retryAfterMs <= retryAfterMs, `${after.retryAfterMs} ms is within the ${retryAfterMs} ms of the outage`)
    t.equal((await fleet[0].peek('api', 'a')).used, fields.max ?? 5)
  })
}

test("a refusal does not make the fallback forget a leaky bucket's costly turn", async (t, { time, open, goDown }) => {
  const limiter = open({ algorithm: 'leaky-bucket', max: 20, timeWindow: 1000, capacity: 0 })
  await limiter.tryAcquire('api', 'a', { cost: 7 })
  t.has(await ask(limiter), { allowed: false, retryAfterMs: 350 })
  await goDown(limiter)
  await time.advance(100)
  t.has(await limiter.tryAcquire('api', 'a', { cost: 2 }), { allowed: false, degraded: true, retryAfterMs: 250 })
})

test('settle and charge overdraw through an outage, and the fallback does not', async (t, { open, goDown, comeBack }) => {
  const [one, other] = [1, 2].map(() => open({ max: 5, timeWindow: '1 hour' }))
  await times(5, () => ask(other))
  await goDown(one)
  await (await ask(one)).settle('api', 4)
  await one.charge('api', 'a', 10)
  await comeBack()
  t.has(await other.peek('api', 'a'), { used: 5 + 3 + 10 })
})

for (const fields of [{ timeWindow: '1 hour' }, { algorithm: 'calendar-window', period: 'hour' }]) {
  test(`${fields.algorithm ?? 'fixed-window'}: a refund and a fallback's settle both count in full`, async (t, { time, link, open, goDown, comeBack }) => {
    const [one, other] = [1, 2].map(() => open({ max: 100, ...fields }))
    await goDown(one)
    const admitted = await one.tryAcquire('api', 'a', { cost: 7 })
    await time.advance(50)
    link.isDown = false
    await other.tryAcquire('api', 'a', { cost: 10 })
    await one.refund('api', 'a', 3)
    await comeBack()
    t.has(await other.peek('api', 'a'), { used: 7 + 10 - 3 })
    await admitted.settle('api', 0)
    t.has(await other.peek('api', 'a'), { used: 10 - 3 })
  })
}

test('a charge of the last calendar period is not carried into this one', async (t, { time, open, goDown, comeBack }) => {
  const limiter = open({ algorithm: 'calendar-window', max: 5, period: 'hour' })
  time.set(Date.now() + 3_599_000)
  await goDown(limiter)
  await times(5, () => ask(limiter))
  await time.advance(2000)
  await times(2, () => ask(limiter))
  await comeBack()
  t.has(await limiter.peek('api', 'a'), { used: 2, degraded: false })
})

test('close sends what is owed, though no probe has found the store yet', async (t, { link, lines, open, goDown }) => {
  const [rate, slots] = ['fixed-window', 'concurrency'].map(name => everyAlgorithm(5)[name])
  const limiters = [open(rate), open(slots)]
  const held = await ask(limiters[1])
  await goDown(...limiters)
  await times(3, () => ask(limiters[0]))
  await held.release()
  link.isDown = false
  lines.length = 0
  for (const limiter of limiters) await limiter.close()
  t.same([(await open(rate).peek('api', 'a')).used, (await open(slots).peek('api', 'a')).used, lines], [3, 0, []])
})

tap.test('close logs what it cannot send, without the keys', async t => {
  const lines = []
  const logger = { info () {}, error () {}, warn: (_details, message) => lines.push(message) }
  const backend = mapBackend()
  const limiter = limiterFor(t, createStore(backend, { timeout: 500 }), everyAlgorithm(5), { logger })
  const held = await limiter.tryAcquire('concurrency', 'secret')
  backend.update = () => Promise.reject(new Error('away'))
  await held.release()
  await times(2, index => limiter.tryAcquire('fixed-window', `secret${index}`))
  await limiter.close()
  t.match(lines.filter(line => line.includes('closed')), [/happened to 3 key/])
  t.notMatch(lines.join(), 'secret')
})

/** A limiter on a backend whose next update fails, but only once the limiter has begun to close. */
function failingDuringClose (t) {
  const lines = []
  const logger = { info () {}, error () {}, warn: (_details, message) => lines.push(message) }
  const backend = mapBackend()
  const { update } = backend
  const store = createStore(backend, { timeout: PATIENT_TIMEOUT })
  backend.update = async () => {
    backend.update = update
    await turns()
    throw new Error('connection reset')
  }
  const open = () => limiterFor(t, store, everyAlgorithm(5), { logger })
  return { open, losses: () => lines.filter(line => /lost/.test(line)) }
}

tap.test('close sends a charge again that was under way and failed', async t => {
  const { open, losses } = failingDuringClose(t)
  const limiter = open()
  const charged = limiter.charge('fixed-window', 'k', 3)
  await turns(1)
  await Promise.all([limiter.close(), charged])
  t.same([(await open().peek('fixed-window', 'k')).used, losses()], [3, []])
})

tap.test('what the fallback counts after close is logged as lost', async t => {
  const { open, losses } = failingDuringClose(t)
  const limiter = open()
  await limiter.close()
  t.has(await limiter.tryAcquire('fixed-window', 'k'), { allowed: true, degraded: true })
  t.match(losses(), { length: 1, 0: /after close/ })
})
