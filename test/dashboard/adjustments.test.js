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
    const emptied = {}
    for (const [index, { key, cost, actual, lasts = 0, call }] of steps.entries()) {
      const limiter = limiters[index % limiters.length]
      time.set(Date.now() + 1)
      if ((await limiter.peek('api', key)).used === 0) emptied[key] = index
      if (call !== undefined) await limiter[call]('api', key, cost)
      else {
        const result = await limiter.tryAcquire('api', key, { cost })
        results.push({ ...result, client: `${key} ${hour}`, window: `${key} ${hour} ${emptied[key]}` })
        if (result.allowed) running.push({ result, cost, actual, due: Date.now() + lasts })
      }
      await finish(({ due }) => due <= Date.now())
    }
    await finish(({ cost, actual }) => actual > cost)
  }
  return results
}

const windowsOf = results => new Set(results.map(({ window }) => window)).size

const clientsOf = results => new Set(results.map(({ client }) => client)).size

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

const sharedStores = count => {
  const backend = mapBackend()
  return Array.from({ length: count }, () => createStore(backend, { timeout: PATIENT_TIMEOUT }))
}

tap.test('the windows that each limit really hits lie within the bounds', t =>
  holds(t, 40, { window: windows, max: between(3, 9), dryRun: fc.boolean(), hours }, async ({ window, max, dryRun, hours }) => {
    const { results, curves: [curve] } = await watch(t, { ...window, max, dryRun }, hours)
    for (const point of curve.points) {
      const hit = windowsOf(results.filter(({ used }) => dryRun && used > point.max))
      if (dryRun) assert.ok(point.windows <= hit && hit <= point.windowsAtMost, `${hit} windows hit ${JSON.stringify(point)}`)
      if (dryRun) assert.equal(point.requests, results.filter(({ used }) => used > point.max).length)
      // What follows a client's first refusal differs from the dry run, even in where its windows end.
      const clients = clientsOf(await refusedBy({ ...window, max: point.max }, hours))
      assert.ok(clients <= point.windowsAtMost && (clients > 0 || point.windows === 0), `${clients} clients hit ${JSON.stringify(point)}`)
    }
  }))

tap.test('the curves of a fleet add up to exactly the windows above each limit, whichever process adjusts', t =>
  holds(t, 40, { window: windows, processes: between(1, 3), hours }, async ({ window, processes, hours }) => {
    const paying = hours.map(steps => steps.map(step => ({ ...step, cost: step.cost || 1 })))
    const { results, curves } = await watch(t, { ...window, max: 3, dryRun: true }, paying, sharedStores(processes))
    for (let max = 1; max <= 20; max++) {
      const points = curves.map(curve => curve.points.find(point => point.max === max) ?? { windows: 0, windowsAtMost: 0 })
      const hit = windowsOf(results.filter(({ used }) => used > max))
      for (const bound of ['windows', 'windowsAtMost']) assert.equal(points.reduce((sum, point) => sum + point[bound], 0), hit)
    }
  }))

tap.test('the charges of a billing worker, which has no dashboard, are in the suggestion', async t => {
  const [own, billing] = sharedStores(2)
  const policies = { api: { ...FIXED, max: 1, dryRun: true } }
  const { app, get } = await appWithDashboard(t, { store: own, overrides: false, policies })
  const worker = createLimiter({ store: billing, policies })
  t.teardown(() => worker.close())
  for (let key = 0; key < 100; key++) {
    await app.limiter.tryAcquire('api', key)
    await worker.charge('api', key, 48)
    await app.limiter.tryAcquire('api', key)
  }
  t.match((await get('policy?policy=api')).curve, { kind: 'demand', windows: 100, suggested: 50 })
})

tap.test('with countWhen, the curve counts the login that follows the typos', async t => {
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
  t.match(curve, { kind: 'refusals', windows: 100, windowsAtMost: 600, suggested: 3 })
  t.strictSame(curve.points.slice(0, 3).map(({ windows }) => windows), [100, 5, 0])
  for (const { max, requests } of curve.points.slice(0, 3)) t.equal((await signIn({ ...login, max })).refused, requests)
})

tap.test('where estimates are settled, the suggestion of each of two processes spares 99% of the windows', async t => {
  const sizes = fc.sample(fc.noBias(between(1, 400)), { seed: 1, numRuns: 8000 })
  const requests = sizes.map((size, index) => ({ key: index * size % 1999, cost: 300, actual: size, lasts: index % 3 }))
  const { results, curves } = await watch(t, { ...FIXED, max: 1, dryRun: true }, [requests], sharedStores(2))
  t.ok(Math.abs(curves[0].windows + curves[1].windows - windowsOf(results)) < 0.05 * windowsOf(results), 'each has its part of them')
  for (const { suggested } of curves) {
    const hitBy = async max => windowsOf(await refusedBy({ ...FIXED, max }, [requests])) / windowsOf(results)
    t.ok(await hitBy(suggested) <= 0.01, `${suggested} is high enough`)
    t.ok(await hitBy(0.75 * suggested) > 0.01, 'and not far too high')
  }
})

tap.test('a charge that is rolled back across stores leaves the curve as it was', async t => {
  const store = createStore(mapBackend(), { timeout: PATIENT_TIMEOUT })
  const policies = { api: { ...FIXED, max: 9 }, flood: { ...FIXED, max: 10, store: createStore(mapBackend(), { timeout: PATIENT_TIMEOUT }) } }
  const { get, send } = await appWithDashboard(t, { store, overrides: false, policies })
  await send('flood', 'a', 9)
  t.equal(await send(['api', 'flood'], 'a', 5), 4)
  await send('api', 'a', 2)
  const { curve } = await get('policy?policy=api')
  t.match(curve, { kind: 'refusals', requests: 3, windows: 1, windowsAtMost: 1 })
  t.strictSame(curve.points.slice(0, 3).map(({ windows }) => windows), [1, 1, 0])
})

tap.test("'emptied' tells of a key's last refund or its reset, after which the curve promises no refusals", async t => {
  const { app, get } = await appWithDashboard(t, { overrides: false, policies: { api: { ...FIXED, max: 9 } } }, {}, app => {
    app.get('/', { config: { rateLimit: 'api' } }, async request => request.rateLimit.reset('api').then(() => ''))
  })
  const events = []
  app.limiter.on('emptied', event => events.push(event))
  const result = await app.limiter.tryAcquire('api', 'a')
  for (const actual of [5, 3, 0]) await result.settle('api', actual)
  t.match((await get('policy?policy=api')).curve, { kind: 'refusals', windows: 0, windowsAtMost: 1 })
  await app.inject('/')
  t.match((await get('policy?policy=api')).curve, { kind: 'demand', windows: 1 })
  t.strictSame(events, [{ policy: 'api', key: 'a', by: 'refund' }, { policy: 'api', key: '127.0.0.1', by: 'reset' }])
})
