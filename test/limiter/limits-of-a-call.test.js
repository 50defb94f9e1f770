// Limits that differ from call to call: `limits`, and what functions give.
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, callers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const api = { max: 1, timeWindow: 1000 }
const HOUR = 3_600_000

test("limits stand in for a policy's fields and functions, in every call", async (t, { store }) => {
  const limiter = limiterFor(t, store, { api, byPlan: { max: ({ plan }) => plan.max, timeWindow: ({ plan }) => plan.window } })
  const limits = { max: '10', timeWindow: '1 hour' }
  for (const name of ['api', 'byPlan']) {
    t.has(await limiter.acquire(name, 'key', { limits }), { max: 10, used: 1, resetMs: HOUR })
    t.equal(brief(await limiter.tryAcquire(name, 'key', { limits })), 'ok 8')
    await limiter.charge(name, 'key', 5, { limits })
    await limiter.refund(name, 'key', 1, { limits })
    t.has(await limiter.peek(name, 'key', { limits }), { max: 10, used: 6 })
    t.has(await limiter.acquire(name, 'key', { limits: { max: Infinity } }), { allowed: true, max: Infinity })
  }
  t.has(await limiter.acquire('api', 'other'), { max: 1 }, 'the next call has the policy\'s own')
})

test('a waiter keeps its limits', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { algorithm: 'token-bucket', ...api, queue: { max: 5 } } })
  const { log, start } = callers(limiter, time)
  for (const name of ['a', 'b', 'c']) await start(name, 'api', { limits: { refill: 4 } })
  await time.advance(1000)
  t.strictSame(log, ['a at 0', 'b at 250', 'c at 500'])
})

test('overrides apply on top of limits', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api }, { overrides: true })
  await limiter.override('api', { scale: '0.5' })
  await limiter.override('api', { max: '3' }, { key: 'own' })
  const maxOf = async (key, limits) => (await limiter.acquire('api', key, { limits })).max
  t.strictSame([await maxOf('key', { max: 10 }), await maxOf('key', { max: 20 }), await maxOf('own', { max: 10 })], [5, 10, 3])
})

test('functions may give text, and a fraction of max is rounded down', async (t, { store }) => {
  const limiter = limiterFor(t, store, {
    api: { max: ({ max }) => max, timeWindow: 1000, cost: async () => '2', allowList: () => 'false' }
  })
  for (const max of ['100', 100n, 100.9, '100.5']) {
    t.has(await limiter.acquire('api', `${typeof max} ${max}`, { request: { max } }), { max: 100, used: 2 })
  }
  for (const max of ['', '1,000', -1]) {
    await t.rejects(limiter.acquire('api', 'key', { request: { max } }), { code: 'FST_LIMITER_INVALID_RESULT' })
  }
})

test("a timeZone function gives each customer's own day", async (t, { store }) => {
  const limiter = limiterFor(t, store, { daily: { algorithm: 'calendar-window', period: 'day', max: 5, timeZone: ({ zone }) => zone } })
  const hoursLeft = { 'Asia/Tokyo': 15, 'America/New_York': 5, null: 24 }
  for (const zone of ['Asia/Tokyo', 'America/New_York', null]) {
    t.has(await limiter.acquire('daily', String(zone), { request: { zone } }), { resetMs: hoursLeft[zone] * HOUR })
  }
  for (const { key, resetMs } of await limiter.list('daily')) t.equal(resetMs, hoursLeft[key] * HOUR, `list, for ${key}`)
  await t.rejects(limiter.acquire('daily', 'key', { request: { zone: 'Paris' } }), /timeZone in policy 'daily'/)
})

tap.test('wrong limits are an error that names the field', async t => {
  const limiter = limiterFor(t, undefined, { api })
  for (const [limits, message] of [
    [5, /options.limits is 5/],
    [{ max: '' }, /options.limits.max is ''/],
    [{ timeWindow: '60' }, /options.limits.timeWindow is '60'/],
    [{ refill: 1 }, /'fixed-window', which has none/],
    [{ maxx: 1 }, /options.limits.maxx is not an option/]
  ]) await t.rejects(limiter.acquire('api', 'key', { limits }), { code: 'FST_LIMITER_INVALID_ARGUMENT', message })
})
