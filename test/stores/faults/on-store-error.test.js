import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { limitedApp } from '../../helpers/http-app.js'
import { appFor, clientFor, countAllowed, everyAlgorithm, limiterFor, serverFor, times, watchStore } from '../../helpers/redis-apps.js'
import { until } from '../../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../../helpers/stores.js'
import { limiterFor as limiterOnStore } from '../../helpers/timeline.js'

tap.jobs = 4

const hourly = { max: 2, timeWindow: '1 hour' }
const MODES = ['fallback', 'allow', 'reject']
const inEachMode = policy => Object.fromEntries(MODES.map(mode => [mode, { ...policy, onStoreError: mode }]))
const limitHeaders = ({ headers }) => Object.keys(headers).filter(name => /ratelimit|retry-after/.test(name))

async function redis (t) {
  const server = await serverFor(t)
  const client = clientFor(t, server)
  await client.ping()
  async function kill () {
    await server.kill()
    await until(() => client.status !== 'ready')
  }
  return { client, kill }
}

/** For an outage that must begin between two calls. */
function switchedStore () {
  const backend = mapBackend()
  const outage = { on: false }
  const update = (keys, change) => outage.on ? Promise.reject(new Error('gone')) : backend.update(keys, change)
  return { outage, store: createStore({ update }, { timeout: PATIENT_TIMEOUT }) }
}

tap.test('each mode answers in its way, and invents no quota', async t => {
  const { client, kill } = await redis(t)
  const app = await appFor(t, client, inEachMode({ ...hourly, headers: ['x-ratelimit', 'draft-11'] }))
  await kill()

  t.has((await app.get('fallback', 'a')).headers, { 'x-ratelimit-remaining': '1' }, 'fallback tells its own count')
  t.same(await app.statuses(2, 'fallback', 'a'), [200, 429])
  t.same(await app.statuses(3, 'allow', 'a'), [200, 200, 200])
  t.same(limitHeaders(await app.get('allow', 'a')), [])
  const rejected = await app.get('reject', 'a')
  t.has(rejected.json(), { statusCode: 503, message: 'The rate limit cannot be checked' })
  t.same(limitHeaders(rejected), [])

  t.has(app.limiter.stats(), { fallback: { storeErrors: 3 }, allow: { storeErrors: 4 }, reject: { storeErrors: 1 } })
  t.same(app.changes, ['down'])
  t.equal(app.lines.length, 1)
})

tap.test('fallback keeps the limit of every algorithm', async t => {
  const { client, kill } = await redis(t)
  const policies = everyAlgorithm(3)
  const limiter = limiterFor(t, client, policies)
  await kill()
  for (const name of Object.keys(policies)) {
    t.equal(countAllowed(await times(6, () => limiter.tryAcquire(name, 'a'))), name === 'leaky-bucket' ? 1 : 3, name)
  }
})

tap.test('mixed modes are still all or nothing, and a dry run never refuses', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, { ...inEachMode(hourly), trial: { ...hourly, dryRun: true, onStoreError: 'reject' } })
  await kill()
  t.has(await limiter.tryAcquire(['fallback', 'reject'], 'a'), { allowed: false, policy: 'reject', reason: 'store-unavailable', degraded: true })
  t.has(await limiter.tryAcquire(['allow', 'fallback', 'trial'], 'a'), { allowed: true, policy: 'fallback', remaining: 1, degraded: true })
})

tap.test('calls that only the store can confirm reject, and hold locally', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, inEachMode(hourly))
  const unavailable = { code: 'FST_LIMITER_STORE_UNAVAILABLE', statusCode: 503 }
  await kill()
  await times(2, () => limiter.tryAcquire('fallback', 'a'))

  await limiter.refund('fallback', 'a')
  t.has(await limiter.peek('fallback', 'a'), { remaining: 1 })
  await t.rejects(limiter.block('fallback', 'a', '1 minute'), unavailable)
  t.has(await limiter.tryAcquire('fallback', 'a'), { reason: 'blocked' })
  await t.rejects(limiter.reset('fallback', 'a'), unavailable)
  t.has(await limiter.peek('fallback', 'a'), { remaining: 2 })
  await t.rejects(limiter.peek('allow', 'a'), unavailable, 'there is no count to show')
})

tap.test('a refund of what the store charged counts in the fallback too', async t => {
  const { client, kill } = await redis(t)
  let decide
  const slowDecision = new Promise(resolve => { decide = resolve })
  const counts = [slowDecision]
  const app = await appFor(t, client, { login: { ...hourly, algorithm: 'token-bucket', countWhen: () => counts.pop() ?? true } })
  await app.get('login', 'a')
  await kill()
  t.same(await app.statuses(2, 'login', 'a'), [200, 429])
  const { storeErrors } = app.limiter.stats().login
  decide(false)
  await until(() => app.limiter.stats().login.storeErrors > storeErrors)
  t.same(await app.statuses(2, 'login', 'a'), [200, 429])
})

tap.test('a refused client stays refused, in every mode', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, inEachMode(hourly))
  for (const mode of MODES) await times(2, () => limiter.tryAcquire(mode, 'a', { cost: 2 }))
  await kill()
  await limiter.tryAcquire('allow', 'other')

  for (const mode of MODES) {
    const result = await limiter.tryAcquire(mode, 'a', { cost: 2 })
    t.has(result, { allowed: false, reason: 'limit', remaining: 0 }, mode)
    t.ok(result.retryAfterMs > 3_000_000 && result.retryAfterMs <= 3_600_000)
    t.has(await limiter.tryAcquire(mode, 'a'), { reason: 'limit' }, 'also at a lower cost that did not fit either')
    t.has(await limiter.tryAcquire(mode, 'a', { cost: 1000 }), { reason: 'cost' }, 'and at one above the limit')
    t.has(await limiter.peek(mode, 'a'), { remaining: 0 })
  }
})

tap.test('a result is degraded if any of its policies was decided without the store', async t => {
  const { client } = await redis(t)
  const limiter = limiterFor(t, client, { api: hourly, lenient: { ...hourly, onStoreError: 'allow' } })
  await limiter.tryAcquire('lenient', 'a')
  const [name] = await client.keys(`${limiter.prefix}*lenient*`)
  await client.set(name, 'unreadable')
  t.has(await limiter.tryAcquire(['api', 'lenient'], 'a'), { allowed: true, degraded: true })
})

tap.test('a refusal stands only for what did not fit, and only until its end', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, { api: { ...hourly, max: 3 }, brief: { max: 1, timeWindow: 300, onStoreError: 'allow' } })
  await times(2, () => limiter.tryAcquire('api', 'a', { cost: 2 }))
  t.equal(countAllowed(await times(2, () => limiter.tryAcquire('brief', 'a'))), 1)
  await kill()
  t.has(await limiter.tryAcquire('api', 'a'), { allowed: true })
  t.ok(await until(async () => (await limiter.tryAcquire('brief', 'a')).allowed))
})

tap.test('a lockout outlasts a refund in the outage, but not a reset', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, { login: { ...hourly, block: { duration: '1 day' } } })
  await times(3, () => limiter.tryAcquire('login', 'a'))
  await kill()
  await limiter.refund('login', 'a')
  t.has(await limiter.tryAcquire('login', 'a'), { reason: 'blocked' })
  t.has(await limiter.tryAcquire('login', 'a', { cost: 0 }), { reason: 'blocked' })
  await t.rejects(limiter.reset('login', 'a'))
  t.has(await limiter.tryAcquire('login', 'a'), { allowed: true })
})

tap.test('those who wait when the store fails are decided by their mode', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, inEachMode({ ...hourly, max: 1, queue: { max: 1 } }), { timeout: 1000 })
  for (const mode of MODES) await limiter.acquire(mode, 'a')
  const waiters = Promise.all(MODES.map(mode => limiter.acquire(mode, 'a')))
  await until(() => MODES.every(mode => limiter.stats()[mode].waiting === 1))
  await kill()
  await limiter.tryAcquire('allow', 'other')
  await until(() => limiter.stats().allow.waiting + limiter.stats().reject.waiting === 0)
  await limiter.close()
  t.has(await waiters, [{ reason: 'closed' }, { allowed: true }, { reason: 'store-unavailable' }], 'the fallback has no more to give than the store')
})

tap.test('a waiter keeps its place when the refusal of another stands', async t => {
  const { client, kill } = await redis(t)
  const limiter = limiterFor(t, client, { api: { ...hourly, max: 1, queue: { max: 1 } } }, { timeout: 1000 })
  await limiter.acquire('api', 'a')
  const waiter = limiter.acquire('api', 'a')
  await until(() => limiter.stats().api.waiting === 1)
  await until(async () => await limiter.peek('api', 'a') && !(await limiter.acquire('api', 'a')).allowed)
  await kill()
  await limiter.tryAcquire('api', 'other')
  t.has(await limiter.acquire('api', 'a'), { reason: 'queue-full' })
  t.has(limiter.stats().api, { waiting: 1 })
  await limiter.close()
  t.has(await waiter, { reason: 'closed' })
})

tap.test("an outage during a full queue's refusal lets nobody past the other policies", async t => {
  const { store, outage } = switchedStore()
  const policies = { rate: { ...hourly, max: 1, queue: { max: 1 }, onStoreError: 'allow' }, slots: { algorithm: 'concurrency', max: 1, queue: { max: 100 } } }
  const limiter = limiterOnStore(t, store, policies).on('queued', () => { outage.on = true })
  await limiter.acquire('rate', 'a')

  let peak = 0
  const results = await times(20, async () => {
    const result = await limiter.acquire(['rate', 'slots'], 'a')
    peak = Math.max(peak, limiter.stats().slots.inFlight)
    await result.release()
    return result
  })
  t.equal(peak, 1)
  t.equal(countAllowed(results), 20)
})

tap.test('a surcharge from an outage is refunded after it, and no more than that', async t => {
  const { store, outage } = switchedStore()
  const app = await limitedApp(t, { ...hourly, max: 100, store })
  const { reaches } = watchStore(app.limiter)
  await app.limiter.acquire('default', '127.0.0.1', { cost: 90 })
  app.get('/', async ({ rateLimit }) => {
    outage.on = true
    await rateLimit.settle('default', 81)
    outage.on = false
    await reaches('up')
    await rateLimit.settle('default', 1)
    return app.limiter.peek('default', '127.0.0.1')
  })
  t.has((await app.inject('/')).json(), { remaining: 9 })
})
