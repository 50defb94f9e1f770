import tap from 'tap'
import { fakeTime } from '../../helpers/fake-time.js'
import { clientFor, countAllowed, limiterFor, scriptCallsDuring, serverFor, times } from '../../helpers/redis-apps.js'
import { NO_HEARTBEAT, steerClock } from '../../helpers/stores.js'

const server = await serverFor(tap)
const { client, settle } = await steerClock(clientFor(tap, server))
const hourly = { max: 1, timeWindow: '1 hour' }

/** Two limiters on the same keys, as two processes would be, under fake time. */
function pair (t, policies) {
  const time = fakeTime(t, { settle })
  // Real time ends a remembered refusal too, and must not depend on the machine's speed here.
  performance.now = () => Date.now() - performance.timeOrigin
  t.teardown(() => delete performance.now)
  const here = limiterFor(t, client, policies, NO_HEARTBEAT)
  return { time, here, there: limiterFor(t, client, policies, { ...NO_HEARTBEAT, prefix: here.prefix }) }
}

async function repeat (count, call) {
  const results = []
  while (results.length < count) results.push(await call(results.length))
  return results
}

tap.test('a flood of refusals costs Redis one call a second', async t => {
  const { time, here } = pair(t, { api: hourly })
  await repeat(2, () => here.tryAcquire('api', 'a'))
  const flood = async () => t.equal(countAllowed(await repeat(100, () => here.tryAcquire('api', 'a'))), 0)

  await time.advance(999)
  t.equal(await scriptCallsDuring(server, flood), 0)
  t.has(await here.tryAcquire('api', 'a'), { retryAfterMs: 3_599_001, resetMs: 3_599_001, degraded: false }, 'the figures run on')
  await time.advance(1)
  t.equal(await scriptCallsDuring(server, flood), 1)
  t.has(here.stats().api, { rejected: 202 })
})

tap.test('a flood that also asks for slots of ever new keys costs Redis no more', async t => {
  const { time, here } = pair(t, { api: hourly, slots: { algorithm: 'concurrency', max: 5 } })
  await here.tryAcquire('api', 'a')
  const ask = key => here.tryAcquire([{ policy: 'slots', key }, 'api'], 'a')
  await repeat(2, index => ask(`early ${index}`))
  t.equal(await scriptCallsDuring(server, async () => {
    t.equal(countAllowed(await repeat(100, ask)), 0)
    await time.advance(999)
  }), 0)
})

tap.test("another process's reset is seen within a second", async t => {
  const { time, here, there } = pair(t, { api: hourly })
  await repeat(2, () => here.tryAcquire('api', 'a'))
  await there.reset('api', 'a')
  await time.advance(1000)
  t.has(await here.tryAcquire('api', 'a'), { allowed: true })
})

tap.test('no refusal outlasts its Retry-After', async t => {
  const { time, here } = pair(t, { api: { max: 1, timeWindow: 300 } })
  await repeat(2, () => here.tryAcquire('api', 'a'))
  await time.advance(299)
  t.has(await here.tryAcquire('api', 'a'), { retryAfterMs: 1 })
  await time.advance(1)
  t.has(await here.tryAcquire('api', 'a'), { allowed: true })
})

for (const call of ['reset', 'refund']) {
  tap.test(`a local ${call} counts at once`, async t => {
    const { here } = pair(t, { api: hourly })
    await repeat(2, () => here.tryAcquire('api', 'a'))
    await here[call]('api', 'a')
    t.has(await here.tryAcquire('api', 'a'), { allowed: true })

    await Promise.all([here.tryAcquire('api', 'a'), here[call]('api', 'a')])
    t.has(await here.tryAcquire('api', 'a'), { allowed: true }, 'also against a refusal that was on its way')
  })
}

tap.test('a local block counts at once', async t => {
  const { here } = pair(t, { api: hourly })
  await repeat(2, () => here.tryAcquire('api', 'a'))
  await here.block('api', 'a', '1 day')
  t.has(await here.tryAcquire('api', 'a'), { reason: 'blocked', retryAfterMs: 86_400_000 })
})

tap.test('a refusal says nothing of a lower cost, a higher limit or another key', async t => {
  let max = 3
  const { here } = pair(t, { api: { ...hourly, max: () => max } })
  await repeat(2, () => here.tryAcquire('api', 'a', { cost: 2 }))
  t.has(await here.tryAcquire('api', 'a'), { allowed: true })
  t.has(await here.tryAcquire('api', 'a'), { allowed: false })
  t.has(await here.tryAcquire('api', 'b'), { allowed: true })
  max = 4
  t.has(await here.tryAcquire('api', 'a'), { allowed: true })
})

tap.test('a slot that another process frees is free at once', async t => {
  const { here, there } = pair(t, { slots: { algorithm: 'concurrency', max: 1 } })
  const held = await there.tryAcquire('slots', 'a')
  t.has(await here.tryAcquire('slots', 'a'), { allowed: false })
  await held.release()
  t.has(await here.tryAcquire('slots', 'a'), { allowed: true })
})

tap.test('every refusal counts towards a lockout, and the lockout then costs nothing', async t => {
  const { here } = pair(t, { login: { ...hourly, block: { duration: '1 day', after: 3 } } })
  const reasons = (await repeat(5, () => here.tryAcquire('login', 'a'))).map(({ reason }) => reason)
  t.strictSame(reasons, [undefined, 'limit', 'limit', 'limit', 'blocked'])
  t.equal(await scriptCallsDuring(server, () => repeat(20, () => here.tryAcquire('login', 'a'))), 0)
  t.has(here.stats().login, { blocked: 1 })
})

tap.test("a longer wait of a policy that was not asked before is not hidden by another's refusal", async t => {
  const { here, there } = pair(t, { api: hourly, daily: { max: 1, timeWindow: '1 day' } })
  await there.tryAcquire('daily', 'a')
  await repeat(2, () => here.tryAcquire('api', 'a'))
  t.has(await here.tryAcquire(['api', 'daily'], 'a'), { policy: 'daily', retryAfterMs: 86_400_000 })
})

tap.test('nor is it after several refusals that were on their way together', async t => {
  const { here, there } = pair(t, { api: hourly, daily: { max: 1, timeWindow: '1 day' } })
  await there.tryAcquire('daily', 'a')
  await times(3, () => here.tryAcquire('api', 'a'))
  t.has(await here.tryAcquire(['api', 'daily'], 'a'), { policy: 'daily', retryAfterMs: 86_400_000 })
})

tap.test("a place that another process's waiter gives up is free at once", async t => {
  const { time, here, there } = pair(t, { paced: { algorithm: 'leaky-bucket', max: 1, timeWindow: '1 hour', capacity: 1 } })
  const leaving = new AbortController()
  await there.acquire('paced', 'a')
  const waiter = t.rejects(there.acquire('paced', 'a', { signal: leaving.signal }))
  await time.settle()
  t.has(await here.acquire('paced', 'a'), { reason: 'queue-full' })
  leaving.abort()
  await waiter
  await time.settle()
  here.acquire('paced', 'a')
  await time.settle()
  t.has(here.stats().paced, { waiting: 1, rejected: 1 })
  const flood = async () => t.equal(countAllowed(await repeat(100, () => here.acquire('paced', 'a'))), 0)
  t.equal(await scriptCallsDuring(server, flood), 1, 'a flood behind a waiter of its own process is still refused there')
})

tap.test('it is free at once behind a waiter of this process too', async t => {
  const { time, here, there } = pair(t, { paced: { algorithm: 'leaky-bucket', max: 1, timeWindow: '1 hour', capacity: 2 } })
  const leaving = new AbortController()
  await there.acquire('paced', 'a')
  const waiter = t.rejects(there.acquire('paced', 'a', { signal: leaving.signal }))
  here.acquire('paced', 'a')
  await time.settle()
  t.has(await here.acquire('paced', 'a'), { reason: 'queue-full' })
  leaving.abort()
  await waiter
  await time.settle()
  here.acquire('paced', 'a')
  await time.settle()
  t.has(here.stats().paced, { waiting: 2, rejected: 1 })
})

tap.test('a flood on a leaky bucket without waiters costs Redis one call', async t => {
  const { here } = pair(t, { paced: { algorithm: 'leaky-bucket', ...hourly } })
  await here.tryAcquire('paced', 'a')
  t.equal(await scriptCallsDuring(server, () => repeat(100, () => here.tryAcquire('paced', 'a'))), 1)
})

tap.test('a full leaky bucket refuses newcomers, never those who hold a ticket', async t => {
  const { time, here } = pair(t, { paced: { algorithm: 'leaky-bucket', max: 2, timeWindow: '1 second', capacity: 3 } })
  const starts = times(8, async () => (await here.acquire('paced', 'a')).allowed && time.elapsed())
  await time.advance(2000)
  t.strictSame(await starts, [0, 500, 1000, 1500, false, false, false, false])
})

tap.test('a Redis that is too full for its mark still gives a refusal', async t => {
  const { here, there } = pair(t, { api: hourly })
  await there.tryAcquire('api', 'a')
  await server.command('CONFIG', 'SET', 'maxmemory', 1)
  t.teardown(() => server.command('CONFIG', 'SET', 'maxmemory', 0))
  t.has(await here.tryAcquire('api', 'a'), { reason: 'limit', degraded: false })
})

tap.test('a call that the client sends twice still finds a lockout', async t => {
  const policies = { login: { ...hourly, block: { duration: '1 day' } } }
  const { there } = pair(t, policies)
  await repeat(2, () => there.tryAcquire('login', 'a'))
  let calls = 0
  const evalsha = (...args) => client.evalsha(...args).then(reply => calls++ === 0 ? client.evalsha(...args) : reply)
  const twice = Object.assign(Object.create(client), { evalsha })
  const here = limiterFor(t, twice, policies, { ...NO_HEARTBEAT, prefix: there.prefix })
  t.has(await here.tryAcquire('login', 'a'), { reason: 'blocked', degraded: false })
})

tap.test('a lockout that ends before the window is not remembered past its end', async t => {
  const { time, here } = pair(t, { api: hourly })
  const ask = () => here.tryAcquire('api', 'a')
  await ask()
  await here.block('api', 'a', 100)
  t.has(await ask(), { reason: 'blocked' })
  await time.advance(99)
  t.equal(await scriptCallsDuring(server, async () => t.has(await ask(), { reason: 'blocked' })), 0)
  await time.advance(1)
  t.has(await ask(), { reason: 'limit' })
})
