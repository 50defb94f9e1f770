// What an override does, on every kind of store.
import Fastify from 'fastify'
import plugin from 'fastify-limiter'
import tap from 'tap'
import { everyAlgorithm } from '../helpers/redis-apps.js'
import { until } from '../helpers/redis-server.js'
import { onEveryStore } from '../helpers/stores.js'
import { brief, callers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

const DAY = 86_400_000
const api = { max: 10, timeWindow: '1 minute' }
const plans = { free: 5, pro: 101, partner: Infinity }
const byPlan = { max: (_request, key) => plans[key], timeWindow: '1 minute' }

const steered = (t, store, policies = { api }) => limiterFor(t, store, policies, { overrides: true })
const maxOf = (limiter, ...keys) => Promise.all(keys.map(async key => (await limiter.peek('api', key)).max))

test('one customer gets more for a day, in every process and after a restart', async (t, { store, time }) => {
  const [support, other] = [steered(t, store), steered(t, store)]
  await other.tryAcquire('api', 'tenant-7', { cost: 10 })
  t.equal(brief(await other.tryAcquire('api', 'tenant-7')), 'limit 60000')

  await support.override('api', { max: 5000 }, { key: 'tenant-7', duration: '1 day' })
  t.strictSame(await maxOf(support, 'tenant-7', 'tenant-8'), [5000, 10])
  await until(async () => (await other.peek('api', 'tenant-7')).max === 5000)
  t.equal(brief(await other.tryAcquire('api', 'tenant-7')), 'ok 4989', 'the count is kept')
  const restarted = steered(t, store)
  t.equal(brief(await restarted.tryAcquire('api', 'tenant-7')), 'ok 4988', 'from its first decision')

  const expiresAt = Date.now() + DAY
  t.strictSame(await other.overrides(), [{ policy: 'api', key: 'tenant-7', values: { max: 5000 }, expiresAt }])
  await time.settle()
  time.set(expiresAt - 1)
  t.strictSame(await maxOf(other, 'tenant-7'), [5000])
  await time.settle()
  time.set(expiresAt)
  t.strictSame([await maxOf(other, 'tenant-7'), await restarted.overrides()], [[10], []])
})

test('scale changes every plan, rounds up, and leaves a key its own max', async (t, { store }) => {
  const limiter = steered(t, store, { api: byPlan })
  await limiter.override('api', { max: 7 }, { key: 'special' })
  await limiter.override('api', { scale: 0.5 })
  t.strictSame(await maxOf(limiter, 'free', 'pro', 'partner', 'special'), [3, 51, Infinity, 7])
  await limiter.override('api', { max: 100, scale: 0.07 })
  t.strictSame(await maxOf(limiter, 'free', 'partner'), [7, 7])
  await limiter.override('api', { scale: 3 }, { key: 'free' })
  t.strictSame(await maxOf(limiter, 'free'), [300])
})

test('scale slows the refill of a token bucket', async (t, { store }) => {
  const limiter = steered(t, store, { api: { algorithm: 'token-bucket', max: 10, refill: 4, timeWindow: 1000 } })
  await limiter.override('api', { scale: 0.5 })
  await limiter.override('api', { refill: 10 }, { key: 'own' })
  for (const [key, expected] of [['any', 'limit 500'], ['own', 'limit 100']]) {
    await limiter.tryAcquire('api', key, { cost: 5 })
    t.equal(brief(await limiter.tryAcquire('api', key)), expected)
  }
})

test('field by field a key beats the policy, and a call replaces the earlier one', async (t, { store }) => {
  const limiter = steered(t, store)
  const standing = async () => {
    await limiter.reset('api', 7)
    const { max, resetMs } = await limiter.tryAcquire('api', 7)
    return [max, resetMs]
  }
  await limiter.override('api', { max: 20, timeWindow: '1 hour' })
  await limiter.override('api', { max: 30 }, { key: 7 })
  t.strictSame(await standing(), [30, 3_600_000])
  await limiter.override('api', { timeWindow: 500 }, { key: '7' })
  t.strictSame(await standing(), [20, 500])
  await limiter.clearOverride('api')
  t.strictSame(await standing(), [10, 500])
  await limiter.clearOverride('api', { key: 7n })
  await limiter.clearOverride('api', { key: 'never overridden' })
  t.strictSame([await standing(), await limiter.overrides('api')], [[10, 60_000], []])
})

test('max: 0 suspends a client without a limit, which block does not reach', async (t, { store }) => {
  const limiter = steered(t, store, { api: byPlan })
  await limiter.block('api', 'partner', '1 hour')
  t.equal(brief(await limiter.tryAcquire('api', 'partner')), 'ok Infinity')
  await limiter.override('api', { max: 0 }, { key: 'partner' })
  t.match(await limiter.tryAcquire('api', 'partner'), { allowed: false, max: 0 })
})

for (const values of [{ max: 0 }, { scale: 0 }]) {
  test(`${JSON.stringify(values)} stops every algorithm, and the counts outlast it`, async (t, { store }) => {
    const policies = { ...everyAlgorithm(5), 'plain-bucket': { algorithm: 'token-bucket', max: 5, timeWindow: '1 day' } }
    const limiter = steered(t, store, policies)
    for (const name of Object.keys(policies)) {
      await limiter.tryAcquire(name, 'key')
      const before = await limiter.peek(name, 'key')
      await limiter.override(name, values)
      const { allowed, degraded, resetMs } = await limiter.tryAcquire(name, 'key')
      t.strictSame([allowed, degraded, Number.isFinite(resetMs)], [false, false, true], name)
      await limiter.clearOverride(name)
      t.strictSame(await limiter.peek(name, 'key'), before, name)
    }
  })
}

test('mode turns a policy on, into a dry run, and off, and the headers follow', async (t, { store }) => {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, { store, overrides: true, policies: { api: { max: 1, timeWindow: '1 minute', dryRun: true } } })
  app.get('/', { config: { rateLimit: 'api' } }, async () => 'ok')
  const get = async () => {
    const { statusCode, headers } = await app.inject('/')
    return `${statusCode} ${headers['x-ratelimit-limit']}`
  }
  t.strictSame([await get(), await get()], ['200 undefined', '200 undefined'])
  await app.limiter.override('api', { mode: 'enforce', max: 3 })
  t.strictSame([await get(), await get()], ['200 3', '429 3'])
  await app.limiter.override('api', { mode: 'dry-run' }, { key: '127.0.0.1' })
  t.equal(await get(), '200 undefined')
  const counted = app.limiter.stats().api
  t.match(counted, { dryRunRejected: 2, rejected: 1 })
  await app.limiter.override('api', { mode: 'off' }, { key: '127.0.0.1' })
  t.equal(await get(), '200 undefined')
  t.strictSame(app.limiter.stats().api, counted)
})

test('each policy that stats names can be overridden', async (t, { store }) => {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, { store, overrides: true, max: 5, timeWindow: '1 minute' })
  app.get('/', async () => 'ok')
  app.get('/files/*', { config: { rateLimit: { max: 6 } } }, async () => 'ok')
  await app.ready()
  const names = Object.keys(app.limiter.stats())
  t.strictSame(names, ['default', 'GET /files/*'])
  for (const name of names) await app.limiter.override(name, { scale: 10 }, { key: '2001:db8::1' })
  const limitOf = async url => (await app.inject({ url, remoteAddress: '2001:db8::2' })).headers['x-ratelimit-limit']
  t.strictSame([await limitOf('/'), await limitOf('/files/a')], ['50', '60'])
})

for (const [policy, values] of [
  [{ max: 1, timeWindow: '1 hour', queue: { max: 5 } }, { max: 3 }],
  [{ max: 1, timeWindow: '1 hour', queue: { max: 5 } }, { mode: 'off' }],
  [{ max: 1, timeWindow: '1 hour', queue: { max: 5 } }, { mode: 'dry-run' }],
  [{ algorithm: 'concurrency', max: 1, queue: { max: 5 } }, { scale: 3 }],
  [{ algorithm: 'leaky-bucket', max: 1, timeWindow: '1 hour', capacity: 5 }, { mode: 'off' }]
]) {
  test(`waiters of a ${policy.algorithm ?? 'window'} follow ${JSON.stringify(values)} from another process`, async (t, { store, time }) => {
    const [support, limiter] = [steered(t, store, { api: policy }), steered(t, store, { api: policy })]
    const { start, log } = callers(limiter, time)
    for (const name of 'abc') await start(name, 'api')
    t.strictSame(log, ['a at 0'])
    await support.override('api', values)
    await until(() => log.length === 3)
    t.strictSame(log, ['a at 0', 'b at 0', 'c at 0'])
  })
}

test('a waiter follows the end of an override', async (t, { store, time }) => {
  const limiter = steered(t, store, { api: { max: 2, timeWindow: '1 hour', queue: { max: 5 } } })
  await limiter.override('api', { scale: 0.5 }, { duration: '1 minute' })
  const { start, log } = callers(limiter, time)
  for (const name of 'ab') await start(name, 'api')
  await time.advance(60_000)
  await until(() => log.length === 2)
  t.strictSame(log, ['a at 0', 'b at 60000'])
})

test("a leaky bucket's waiters take up a new pace", async (t, { store, time }) => {
  const limiter = steered(t, store, { api: { algorithm: 'leaky-bucket', max: 1, timeWindow: '10 seconds', capacity: 5 } })
  const { start, log } = callers(limiter, time)
  for (const name of 'abc') await start(name, 'api')
  await limiter.override('api', { scale: 10 })
  await time.advance(2000)
  t.strictSame(log, ['a at 0', 'b at 1000', 'c at 2000'])
})

test('a request that began under other limits still settles and releases', async (t, { store }) => {
  const limiter = steered(t, store, { api, slots: { algorithm: 'concurrency', max: 5 } })
  const job = await limiter.acquire(['api', 'slots'], 'key', { cost: 4 })
  for (const name of ['api', 'slots']) await limiter.override(name, { mode: 'off' })
  await job.settle('api', 1)
  await job.release()
  const uncounted = await limiter.acquire(['api', 'slots'], 'key')
  for (const name of ['api', 'slots']) await limiter.clearOverride(name)
  await uncounted.settle('api', 5)
  await uncounted.release()
  t.match([await limiter.peek('api', 'key'), await limiter.peek('slots', 'key')], [{ used: 1 }, { used: 0 }])
})

test('a waiter is refused once its key is suspended', async (t, { store, time }) => {
  const limiter = steered(t, store, { api: { max: 1, timeWindow: '1 hour', queue: { max: 5 } } })
  const { start, log } = callers(limiter, time)
  for (const name of 'abc') await start(name, 'api')
  await limiter.override('api', { max: 0 }, { key: 'key' })
  await time.settle()
  t.strictSame(log, ['a at 0', 'b cost at 0', 'c cost at 0'])
})

test('any key can be overridden, and what overrides gives can be cleared', async (t, { store }) => {
  const limiter = steered(t, store, { api, other: api })
  const keys = ['{a}', '*', '__proto__', 'caf\u00e9', '\ud800', 'x'.repeat(200), 'y'.repeat(5000)]
  for (const key of keys) await limiter.override('api', { max: 99 }, { key })
  await limiter.override('other', { mode: 'off' })
  t.strictSame(await maxOf(steered(t, store), ...keys), keys.map(() => 99))
  const listed = await limiter.overrides('api')
  t.strictSame(listed.map(({ key }) => key).filter(key => !key.startsWith('~')), keys.slice(0, -1).sort())
  t.strictSame(await limiter.overrides('other'), [{ policy: 'other', key: undefined, values: { mode: 'off' }, expiresAt: undefined }])
  for (const { policy, key } of await limiter.overrides()) await limiter.clearOverride(policy, { key })
  t.strictSame(await limiter.overrides(), [])
})

test('processes that write at once lose nothing, and the last call of each wins', async (t, { store }) => {
  const writers = [steered(t, store), steered(t, store), steered(t, store)]
  await Promise.all(writers.flatMap((writer, number) => Array.from({ length: 200 }, (_, index) =>
    writer.override('api', { max: index }, { key: `${number} ${index % 100}` }))))
  for (const writer of writers) {
    const listed = await writer.overrides()
    t.strictSame([listed.length, listed.every(({ values }) => values.max >= 100)], [300, true])
  }
})

test('a longer window reaches the keys that make a request, and quiet ones expire at the old time', async (t, { store, time }) => {
  const limiter = steered(t, store)
  for (const key of ['busy', 'quiet']) await limiter.tryAcquire('api', key, { cost: 10 })
  await limiter.override('api', { timeWindow: '1 hour' })
  await limiter.tryAcquire('api', 'busy')
  await time.advance(60_000)
  t.strictSame([brief(await limiter.tryAcquire('api', 'busy')), brief(await limiter.tryAcquire('api', 'quiet'))], ['limit 3540000', 'ok 9'])
})

test('a duration with a fraction is rounded up, and noise is not', async (t, { store }) => {
  const limiter = steered(t, store)
  await limiter.pause('api', 'paused', 1234.5)
  await limiter.block('api', 'blocked', 0.2)
  await limiter.override('api', { max: 1 }, { key: 'key', duration: 0.07 * 100_000 })
  await limiter.override('api', { max: 1 }, { key: 'other', duration: 99.01 })
  t.strictSame([brief(await limiter.tryAcquire('api', 'paused')), brief(await limiter.tryAcquire('api', 'blocked'))], ['limit 1235', 'blocked 1'])
  t.strictSame((await limiter.overrides()).map(({ expiresAt }) => expiresAt - Date.now()), [7000, 100])
  for (const duration of [-0.5, NaN, Infinity]) await t.rejects(limiter.pause('api', 'key', duration), { message: `the duration is ${duration}` })
})

test('a wrong argument gets a clear error, and changes nothing', async (t, { store }) => {
  const limiter = steered(t, store, { api, slots: { algorithm: 'concurrency', max: 1 }, log: { ...api, algorithm: 'sliding-log' } })
  await limiter.override('api', { max: 3 })
  for (const [args, message] of [
    [['apii', { max: 1 }], /Did you mean 'api'/],
    [['api'], /values is missing/],
    [['api', null], /values is null/],
    [['api', 5], /values is 5/],
    [['api', {}], /values is empty/],
    [['api', { max: undefined }], /values is empty/],
    [['api', { maxx: 1 }], /Did you mean 'max'/],
    [['api', { max: -1 }], /values.max is -1/],
    [['api', { max: '1,000' }], /values.max is '1,000'/],
    [['api', { max: () => 5 }], /values.max is/],
    [['api', { max: Infinity }], /values.max is Infinity/],
    [['log', { max: 100_001 }], /values.max is 100001/],
    [['api', { timeWindow: '60' }], /values.timeWindow is '60'/],
    [['api', { refill: 1 }], /'fixed-window', which has none/],
    [['slots', { timeWindow: 1000 }], /'concurrency', which has none/],
    [['api', { scale: NaN }], /values.scale is NaN/],
    [['api', { mode: 'dryrun' }], /values.mode is 'dryrun'/],
    [['api', { max: 1, key: 'a' }], /values.key is not an option/],
    [['api', { max: 1 }, 'tenant-7'], /options is 'tenant-7'/],
    [['api', { max: 1 }, { key: undefined }], /options.key is undefined/],
    [['api', { max: 1 }, { key: null }], /the key is null/],
    [['api', { max: 1 }, { key: '' }], /the key is empty/],
    [['api', { max: 1 }, { duration: 0 }], /options.duration is 0/]
  ]) await t.rejects(limiter.override(...args), { code: /INVALID_ARGUMENT|UNKNOWN_POLICY/, message })
  await t.rejects(limiter.clearOverride('api', 'tenant-7'), /options is 'tenant-7'/)
  await t.rejects(limiter.clearOverride(), { code: 'FST_LIMITER_UNKNOWN_POLICY' })
  await t.rejects(limiter.overrides('apii'), { code: 'FST_LIMITER_UNKNOWN_POLICY' })
  t.strictSame(await limiter.overrides(), [{ policy: 'api', key: undefined, values: { max: 3 }, expiresAt: undefined }])
})

test('without overrides: true the calls reject, and stored overrides do not apply', async (t, { store }) => {
  await steered(t, store).override('api', { max: 1 })
  const limiter = limiterFor(t, store, { api })
  for (const call of [limiter.override('api', { max: 2 }), limiter.clearOverride('api'), limiter.overrides()]) {
    await t.rejects(call, { code: 'FST_LIMITER_OVERRIDES_OFF', message: /overrides: true/ })
  }
  t.strictSame(await maxOf(limiter, 'key'), [10])
})

test('a waiter that leaves a leaky bucket does not drain it at the pace before the override', async (t, { store, time }) => {
  const limiter = steered(t, store, { api: { algorithm: 'leaky-bucket', max: 10, timeWindow: '1 second', capacity: 10 } })
  const controller = new AbortController()
  await limiter.acquire('api', 'key')
  const startedAt = []
  const wait = options => limiter.acquire('api', 'key', options).then(() => startedAt.push(time.elapsed()), () => {})
  wait()
  await time.settle()
  await limiter.override('api', { max: 1 }, { key: 'key' })
  wait({ signal: controller.signal })
  wait()
  await time.advance(1050)
  controller.abort()
  await time.advance(1000)
  t.strictSame(startedAt, [1000, 2000])
})
