import { createLimiter, MemoryStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import tap from 'tap'
import { start, startError } from './start.js'

const api = { max: 10, timeWindow: '1 minute' }
const DAY = 86_400_000

async function windowOf (timeWindow) {
  const limiter = createLimiter({ policies: { api: { max: 1, timeWindow } } })
  const { resetMs } = await limiter.tryAcquire('api', 'key')
  await limiter.close()
  return resetMs
}

async function headersOf (options, rateLimit) {
  const app = await start(options, rateLimit)
  const { headers } = await app.inject({ method: 'POST', url: '/items' })
  await app.close()
  return headers
}

tap.test('durations, as people type them', async t => {
  for (const [milliseconds, ...spellings] of [
    [1, 1, '1ms', '1 millisecond'],
    [500, '500 ms', '500 msecs', '0.5s', '.5 seconds'],
    [1100, '1.1s'],
    [60_000, 60_000, '1 minute', '1 Minute', '1 MINUTES', '1min', '1 mins', '1m', '60s', '60 sec', ' 1  minute ', '1\u00a0minute'],
    [5_400_000, '1.5h', '1.5 hrs', '90 minutes'],
    [7 * DAY, '7d', '7 days', '1 week', '1w'],
    [365.25 * DAY, '1 year', '1y']
  ]) {
    for (const spelling of spellings) t.equal(await windowOf(spelling), milliseconds, JSON.stringify(spelling))
  }
})

tap.test('what is no duration', async t => {
  for (const spelling of [
    0, -1, 0.5, NaN, Infinity, '', '60', '0s', '-1s', '0.1ms', '1 month', '1mo', '1h30m', '1 hd', '1,5h', '00:01:00', 'PT1M', '1e3ms', null, 60n, ['1s']
  ]) {
    await t.rejects(windowOf(spelling), { code: 'FST_LIMITER_INVALID_OPTION' }, String(spelling))
  }
})

tap.test('each size limit takes its largest value, and states it for the next', async t => {
  const names = count => Array.from({ length: count }, (_, index) => `p${index}`)
  const policies = Object.fromEntries(names(20).map(name => [name, api]))
  for (const [what, largest, build] of [
    ['segments', 1000, segments => [{ algorithm: 'sliding-window', segments }]],
    ['a sliding log', 100_000, max => [{ algorithm: 'sliding-log', max }]],
    ['policies on a route', 16, count => [{ policies }, names(count)]],
    ['policies on a route, with always', 16, count => [{ policies, always: 'p19' }, names(count - 1)]],
    ["a policy's name", 64, length => [{ policies: { ['x'.repeat(length)]: api } }]],
    ['an allowList', 100_000, count => [{ allowList: names(count) }]],
    ['years', 100, years => [{ timeWindow: `${years} years` }]],
    ['ipv6Subnet', 128, ipv6Subnet => [{ ipv6Subnet }]],
    ['statusCode', 599, statusCode => [{ statusCode }]],
    ["a lockout's factor", 1000, factor => [{ block: { duration: 1000, factor } }]]
  ]) {
    t.equal(await startError(...build(largest)), undefined, what)
    t.match(await startError(...build(largest + 1)), { code: 'FST_LIMITER_INVALID_OPTION', message: new RegExp(`but .*\\b${largest}\\b`) }, `${what}, one more`)
  }

  const client = new Redis({ lazyConnect: true })
  for (const [stated, largest, make] of [
    [/to 8000000/, 8_000_000, maxKeys => new MemoryStore({ maxKeys })],
    [/to 200 characters/, 200, length => new RedisStore({ client, prefix: 'x'.repeat(length) })],
    [/to 1 hour/, 3_600_000, timeout => new RedisStore({ client, timeout })]
  ]) {
    t.doesNotThrow(() => make(largest))
    t.throws(() => make(largest + 1), stated)
  }
})

tap.test('an undefined field counts as absent', async t => {
  const options = { max: undefined, store: undefined, policies: undefined, segments: undefined, ban: undefined }
  t.match(await headersOf(options, { algorithm: undefined, max: undefined, capacity: undefined }), { 'x-ratelimit-limit': '1000', 'x-ratelimit-reset': '60' })
})

tap.test('options may be frozen, have no prototype, or inherit their fields', async t => {
  const frozen = Object.freeze({ max: 3, allowList: Object.freeze([7]), queue: Object.freeze({ max: 1 }) })
  class Plan { get max () { return 3 } }
  for (const policy of [frozen, Object.assign(Object.create(null), { max: 3 }), Object.create({ max: 3 }), new Plan()]) {
    t.equal((await headersOf(policy))['x-ratelimit-limit'], '3', 'at the top level')
    t.equal((await headersOf({}, policy))['x-ratelimit-limit'], '3', 'on a route')
  }
})

tap.test("Fastify's own options of register pass", async t => {
  t.equal((await headersOf({ max: 3, prefix: '/v1', logLevel: 'warn' }))['x-ratelimit-limit'], '3')
})
