// The curve where counts are refunded, settled, charged or reset, against a limiter that enforces each limit.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter, createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, START } from '../helpers/fake-time.js'
import { between, holds, listOf, rarely } from '../helpers/property.js'
import { mapBackend, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { appWithDashboard } from './app.js'

const HOUR = 3_600_000
const FIXED = { timeWindow: HOUR }
const time = fakeTime(tap)

const windows = fc.constantFrom(FIXED, { algorithm: 'calendar-window', period: 'hour' })
/** A request is settled to `actual` once `lasts` more steps have passed. A step with `call` is a call from code. */
const step = fc.record({
  key: between(1, 2),
  cost: between(0, 3),
  actual: fc.oneof(fc.constant(0), between(0, 5)),
  lasts: between(0, 3),
  call: rarely(fc.constantFrom('charge', 'refund', 'reset'), undefined)
})
const hours = listOf(listOf(step, 14), 3)

/**
 * Plays each list of steps in an hour of its own, on the limiters in turn. Gives what each request was told, with its
 * window. Refunds that are due as an hour ends come after it.
 */
async function play (limiters, hours) {
  const results = []
  let running = []
  async function finish (isDue) {
    for (const { result, actual } of running.filter(isDue)) await result.settle('api', actual)
    running = running.filter(request => !isDue(request))
  }
  for (const [hour, steps] of hours.entries()) {
    time.set(START + 2 * HOUR * hour)
    const resets = {}
    for (const [index, { key, cost, actual, lasts = 0, call }] of steps.entries()) {
      const limiter = limiters[index % limiters.length]
      time.set(Date.now() + 1)
      if (call === 'reset') resets[key] = index
      if (call !== undefined) await limiter[call]('api', key, cost)
      else {
        const result = await limiter.tryAcquire('api', key, { cost })
        results.push({ ...result, window: `${key} ${hour} ${resets[key]}` })
        if (result.allowed) running.push({ result, cost, actual, due: Date.now() + lasts })
      }
      await finish(({ due }) => due <= Date.now())
    }
    await finish(({ cost, actual }) => actual > cost)
  }
  return results
}

const windowsOf = results => new Set(results.map(({ window }) => window)).size

async function refusedBy (policy, hours) {
  const limiter = createLimiter({ policies: { api: policy } })
  const results = await play([limiter], hours)
  await limiter.close()
  return results.filter(({ allowed }) => !allowed)
}

async function watch (t, policy, hours, stores = ['memory']) {
  const apps = await Promise.all(stores.map(store => appWithDashboard(t, { store, overrides: false, policies: { api: policy } })))
  const results = await play(apps.map(({ app }) => app.limiter), hours)
  return { results, curves: await Promise.all(apps.map(async ({ get }) => (await get('policy?policy=api')).curve)) }
}

tap.test('the windows that each limit really hits lie within the bounds', t =>
  holds(t, 40, { window: windows, max: between(3, 9), dryRun: fc.boolean(), hours }, async ({ window, max, dryRun, hours }) => {
    const { results, curves: [curve] } = await watch(t, { ...window, max, dryRun }, hours)
    for (const point of curve.points) {
      const hit = windowsOf(await refusedBy({ ...window, max: point.max }, hours))
      assert.ok(point.windows <= hit && hit <= point.windowsAtMost, `${hit} windows hit ${JSON.stringify(point)}`)
      if (dryRun) assert.equal(point.requests, results.filter(({ used }) => used > point.max).length)
    }
  }))

tap.test('no window counts twice, and none that kept a count is missed', t =>
  holds(t, 25, { window: windows, steps: listOf(step, 30), keys: between(1, 5) }, async ({ window, steps, keys }) => {
    const requests = steps.map(({ cost, actual }, index) => ({ key: index % keys, cost, actual }))
    const { curves: [curve] } = await watch(t, { ...window, max: 2, dryRun: true }, [requests, requests])
    const keysWhere = test => new Set(requests.filter(test).map(({ key }) => key)).size
    assert.equal(curve.windows, 2 * keysWhere(({ actual }) => actual > 0))
    assert.ok(curve.windowsAtMost >= 2 * keysWhere(({ cost, actual }) => cost + actual > 0))
  }))

tap.test('with countWhen, the suggestion leaves room for the login that follows the typos', async t => {
  const login = { ...FIXED, keyGenerator: ({ query }) => query.user, countWhen: (_request, reply) => reply.statusCode === 401 }
  async function signIn (policy) {
    const { app, get } = await appWithDashboard(t, { overrides: false, policies: { login: policy } }, {}, app => {
      app.get('/', { config: { rateLimit: 'login' } }, (request, reply) => reply.code(Number(request.query.status)).send())
    })
    // One user signs in again and again, 95 mistype once, and 5 twice.
    const users = [Array(500).fill(200), ...Array(95).fill([401, 200]), ...Array(5).fill([401, 401, 200])]
    let refused = 0
    for (const [user, statuses] of users.entries()) {
      for (const status of statuses) refused += (await app.inject(`/?user=${user}&status=${status}`)).statusCode === 429
    }
    return { refused, curve: (await get('policy?policy=login')).curve }
  }
  const { curve } = await signIn({ ...login, max: 1, dryRun: true })
  t.match(curve, { kind: 'demand', windows: 100, windowsAtMost: 600, suggested: 3 })
  t.strictSame(curve.points.slice(1, 3).map(({ requests }) => requests), [5, 0])
  t.equal((await signIn({ ...login, max: 2 })).refused, 5)
})

tap.test('where estimates are settled, the suggestion of each of two processes spares 99% of the windows', async t => {
  const sizes = fc.sample(fc.noBias(between(1, 400)), { seed: 1, numRuns: 8000 })
  const requests = sizes.map((size, index) => ({ key: index * size % 1999, cost: 300, actual: size, lasts: index % 3 }))
  const backend = mapBackend()
  const stores = [1, 2].map(() => createStore(backend, { timeout: PATIENT_TIMEOUT }))
  const { results, curves } = await watch(t, { ...FIXED, max: 1, dryRun: true }, [requests], stores)
  t.ok(Math.abs(curves[0].windows + curves[1].windows - windowsOf(results)) < 0.05 * windowsOf(results), 'each has its part of them')
  for (const { suggested } of curves) {
    const hitBy = async max => windowsOf(await refusedBy({ ...FIXED, max }, [requests])) / windowsOf(results)
    t.ok(await hitBy(suggested) <= 0.01, `${suggested} is high enough`)
    t.ok(await hitBy(0.75 * suggested) > 0.01, 'and not far too high')
  }
})

tap.test('a charge that is rolled back, or whose caller has left, is no window', async t => {
  const store = createStore(mapBackend(), { timeout: PATIENT_TIMEOUT })
  const policies = { api: { ...FIXED, max: 9 }, flood: { ...FIXED, max: 1, store: createStore(mapBackend(), { timeout: PATIENT_TIMEOUT }) } }
  const { app, get, send } = await appWithDashboard(t, { store, overrides: false, policies })
  t.equal(await send(['api', 'flood'], 'a', 5), 4)
  t.match((await get('policy?policy=api')).curve, { kind: 'refusals', requests: 1, windows: 1, windowsAtMost: 1 })

  const refunded = new Promise(resolve => app.limiter.on('adjusted', resolve))
  const caller = new AbortController()
  const left = app.limiter.acquire('api', 'b', { signal: caller.signal })
  caller.abort()
  await Promise.all([t.rejects(left), refunded])
  await send('api', 'b')
  t.match((await get('policy?policy=api')).curve, { windows: 2 })
})

tap.test("'adjusted' tells of each change to a count, and of nothing else", async t => {
  const policies = { api: { ...FIXED, max: 9 }, slots: { algorithm: 'concurrency', max: 1 } }
  const { app } = await appWithDashboard(t, { overrides: false, policies }, {}, app => {
    app.get('/', { config: { rateLimit: 'api' } }, async request => request.rateLimit.reset('api').then(() => ''))
  })
  const { limiter } = app
  const events = []
  limiter.on('adjusted', event => events.push(event))
  const result = await limiter.tryAcquire(['api', 'slots'], 'a')
  for (const actual of [5, 5, 3]) await result.settle('api', actual)
  await result.release()
  await limiter.charge('api', 'a', 10)
  await limiter.refund('api', 'a')
  await limiter.block('api', 'a', HOUR)
  await limiter.reset('api', 'a')
  await app.inject('/')
  const event = (type, amount, used, key = 'a') => ({ policy: 'api', key, type, amount, used, degraded: false })
  t.strictSame(events, [
    event('charge', 4, 5), event('refund', 2, 3), event('charge', 10, 13), event('refund', 1, 12),
    event('reset', undefined, 0), event('reset', undefined, 0, '127.0.0.1')
  ])
})
