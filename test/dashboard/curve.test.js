// The curve's promises, against what the same requests get from a limiter that enforces each limit.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, START } from '../helpers/fake-time.js'
import { between, holds, listOf } from '../helpers/property.js'
import { API, appWithDashboard } from './app.js'

const HOUR = 3_600_000
const time = fakeTime(tap)
const windows = fc.constantFrom({ timeWindow: HOUR }, { algorithm: 'calendar-window', period: 'hour' })
const traffic = cost => listOf(fc.record({ key: between(1, 3), gapMs: between(0, HOUR / 20), cost }), 80)

/** Gives how many requests were refused, and in how many windows. */
async function play (limiter, requests) {
  const refusals = []
  time.set(START)
  for (const { key, gapMs, cost } of requests) {
    time.set(Date.now() + gapMs)
    const { allowed, resetMs } = await limiter.tryAcquire('api', key, { cost })
    if (!allowed) refusals.push(`${key} ${Date.now() + resetMs}`)
  }
  return { requests: refusals.length, windows: new Set(refusals).size }
}

async function enforce (window, max, requests) {
  const limiter = createLimiter({ policies: { api: { ...window, max } } })
  const refused = await play(limiter, requests)
  await limiter.close()
  return refused
}

async function curveOf (t, policy, requests) {
  const { app, get } = await appWithDashboard(t, { overrides: false, policies: { api: policy } })
  await play(app.limiter, requests)
  return (await get('policy?policy=api')).curve
}

tap.test('after a dry run, each point is what that limit refuses', t =>
  holds(t, 15, { window: windows, max: between(1, 12), requests: traffic(fc.constant(1)) }, async ({ window, max, requests }) => {
    const curve = await curveOf(t, { ...window, max, dryRun: true }, requests)
    assert.equal(curve.requests, requests.length)
    const real = []
    for (const { max } of curve.points) {
      const { requests: refused, windows } = await enforce(window, max, requests)
      real.push({ max, requests: refused, requestsAtMost: refused, windows, windowsAtMost: windows })
    }
    assert.deepEqual(curve.points, real)
  }))

tap.test('under enforcement it is exact up to the limit, and its bounds hold beyond', t =>
  holds(t, 15, { window: windows, max: between(1, 8), requests: traffic(fc.constant(1)) }, async ({ window, max, requests }) => {
    const wrong = []
    for (const point of (await curveOf(t, { ...window, max }, requests)).points) {
      const real = await enforce(window, point.max, requests)
      const isBounded = ['requests', 'windows'].every(field => point[field] <= real[field] && real[field] <= point[`${field}AtMost`])
      if (!isBounded || (point.max <= max && point.requests !== point.requestsAtMost)) wrong.push({ point, real })
    }
    assert.deepEqual(wrong, [])
  }))

tap.test('where costs vary, no more requests are refused than it shows', t =>
  holds(t, 10, { window: windows, requests: traffic(between(1, 4)) }, async ({ window, requests }) => {
    const curve = await curveOf(t, { ...window, max: 1000 }, requests)
    const wrong = []
    for (const point of curve.points.slice(3)) {
      const real = await enforce(window, point.max, requests)
      if (real.requests > point.requests || real.windows !== point.windows) wrong.push({ point, real })
    }
    assert.deepEqual(wrong, [])
  }))

tap.test("a dry run's curve is not bent by its own lockouts, nor by another policy's refusals", async t => {
  const policies = { flood: { ...API, max: 6 }, api: { ...API, dryRun: true, block: { duration: '1 day' } } }
  const { get, send } = await appWithDashboard(t, { policies })
  for (let window = 0; window < 2; window++) {
    await send(['flood', 'api'], 'a', 50)
    time.set(Date.now() + HOUR)
  }
  const { curve } = await get('policy?policy=api')
  t.match(curve, { requests: 12, windows: 2 })
  t.strictSame(curve.points[4], { max: 5, requests: 2, requestsAtMost: 2, windows: 2, windowsAtMost: 2 })
})

tap.test('large counts fall on round limits, exactly', async t => {
  const costs = [100, 101, 110, 111, 1000, 1001, 25_000, 25_001, 7e14, 7e14 + 1, 2 ** 53 - 1]
  const { points } = await curveOf(t, { timeWindow: HOUR, max: 2 ** 53 - 1 }, costs.map((cost, key) => ({ key, gapMs: 0, cost })))
  t.strictSame(points.filter(({ max, requests }) => requests !== costs.filter(cost => cost > max).length), [])
  t.strictSame(points.slice(98, 103).map(({ max }) => max), [99, 100, 110, 120, 130])
  t.ok(points.length < 1500)
})

tap.test('it suggests the lowest limit that spares 99% of the windows, and none that it cannot know', async t => {
  const requests = [...Array(199).fill(4), 5, 50, 60].flatMap((times, key) => Array(times).fill({ key, gapMs: 0, cost: 1 }))
  t.match(await curveOf(t, { timeWindow: HOUR, max: 1000 }, requests), { windows: 202, suggested: 5 })
  t.match(await curveOf(t, { timeWindow: HOUR, max: 1000 }, requests.slice(0, 4 * 99)), { windows: 99, suggested: undefined, obstacle: 'few-windows' })
  t.match(await curveOf(t, { timeWindow: HOUR, max: 3 }, requests), { windows: 202, suggested: undefined, obstacle: 'stopped' })
  t.match(await curveOf(t, { timeWindow: HOUR, max: 1 }, requests), { windows: 0, suggested: undefined, obstacle: 'stopped' })
})

tap.test('other algorithms and queues show use, and promise no refusals', async t => {
  const requests = Array(3).fill({ key: 1, gapMs: 0, cost: 1 })
  const policies = [
    ...['sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket'].map(algorithm => ({ ...API, algorithm })),
    { algorithm: 'concurrency', max: 3 },
    { ...API, queue: { max: 5 } }
  ]
  for (const policy of policies) {
    const points = [{ requests: 2 }, { requests: 1 }, { requests: 0 }]
    t.match(await curveOf(t, policy, requests), { obstacle: 'no-windows', windows: 0, suggested: undefined, points })
  }
  t.equal(await curveOf(t, { ...API, algorithm: 'leaky-bucket' }, requests), undefined)
})

tap.test('lockouts, pauses and suspensions are left out, and the curve can start again', async t => {
  const { app, get, post, send } = await appWithDashboard(t)
  await app.limiter.block('api', 'locked', '1 hour')
  await app.limiter.pause('api', 'paused', '1 hour')
  await app.limiter.override('api', { max: 0 }, { key: 'suspended' })
  for (const key of ['locked', 'paused', 'suspended', 'usual']) await send('api', key)
  t.equal((await get('policy?policy=api')).curve.requests, 1)
  await post('restart-curve', { policy: 'api' })
  t.equal((await get('policy?policy=api')).curve.requests, 0)
})
