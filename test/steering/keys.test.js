// Seeing keys, and forgetting them.
import Fastify from 'fastify'
import plugin, { createStore } from 'fastify-limiter'
import tap from 'tap'
import { everyAlgorithm, times } from '../helpers/redis-apps.js'
import { mapBackend, onEveryStore, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { brief, callers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

const api = { max: 100, timeWindow: '1 minute' }
const keysOf = async listed => (await listed).map(({ key }) => key)

test('peek tells what is used, also in an overdraft, and how long a lockout lasts', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api })
  const unused = { max: 100, remaining: 100, resetMs: 0, queued: 0, used: 0, blockedMs: 0, degraded: false, retryAfterMs: 0, reason: undefined }
  t.strictSame(await limiter.peek('api', 'key'), unused)
  await limiter.charge('api', 'key', 130)
  await limiter.block('api', 'key', '10 seconds')
  await time.advance(1000)
  t.strictSame(await limiter.peek('api', 'key'),
    { ...unused, remaining: 0, resetMs: 59_000, used: 130, blockedMs: 9000, retryAfterMs: 59_000, reason: 'blocked' })
})

test('list gives the heaviest clients and the lockouts, and reset lets one back in', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api, other: api })
  await times(700, key => limiter.charge('api', `client ${key}`, key + 1))
  await limiter.charge('other', 'elsewhere', 5000)
  await limiter.block('api', 'client 3', '1 hour')
  await limiter.block('api', 'idle', '2 hours')
  await limiter.pause('api', 'paused', '1 hour')

  t.strictSame(await keysOf(limiter.list('api', { limit: 10 })), Array.from({ length: 10 }, (_, place) => `client ${699 - place}`))
  t.equal((await limiter.list('api')).length, 100)
  t.strictSame(await limiter.list('api', { blocked: true }), [
    { key: 'client 3', used: 4, resetMs: 3_600_000, blockedMs: 3_600_000 },
    { key: 'idle', used: 0, resetMs: 7_200_000, blockedMs: 7_200_000 }
  ])
  await limiter.reset('api', 'client 3')
  t.equal(brief(await limiter.tryAcquire('api', 'client 3')), 'ok 99')
  await time.advance(60_000)
  t.strictSame(await keysOf(limiter.list('api')), ['idle'])
})

const asFunctions = policy => Object.fromEntries(Object.entries(policy).map(([field, value]) =>
  [field, ['max', 'timeWindow', 'refill', 'anchor'].includes(field) ? request => request.plan && value : value]))

const PACES = {
  ...Object.fromEntries(Object.keys(everyAlgorithm(1)).map(algorithm => [algorithm, { algorithm, max: 60, timeWindow: '1 minute' }])),
  concurrency: { algorithm: 'concurrency', max: 60, leaseTime: '1 hour' },
  'calendar-window': { algorithm: 'calendar-window', max: 60, period: 'month', anchor: '2079-03-17T10:00Z' },
  refilled: { algorithm: 'token-bucket', max: 60, refill: 20, timeWindow: '1 minute' }
}

for (const [name, policy] of Object.entries(PACES)) {
  test(`list agrees with peek on a ${name} whose limits are functions`, async (t, { store, time }) => {
    const policies = { fixed: policy, functions: asFunctions(policy), maxAlone: { ...policy, max: request => request.plan && 60 } }
    const limiter = limiterFor(t, store, policies)
    const request = { plan: 'pro' }
    await limiter.tryAcquire(Object.keys(policies), 'key', { cost: 40, request })
    for (const passedMs of [0, 15_000, 50_000, 200_000]) {
      await time.advance(passedMs)
      for (const name of Object.keys(policies)) {
        const { used, resetMs } = await limiter.peek(name, 'key', { request })
        t.strictSame(await limiter.list(name), used > 0 ? [{ key: 'key', used, resetMs, blockedMs: 0 }] : [], `${name} at ${time.elapsed()}`)
      }
    }
  })
}

test('list finds the lockouts of every algorithm whose limits are functions, and understates no use', async (t, { store, time }) => {
  const policies = Object.fromEntries(Object.entries(PACES).map(([name, policy]) => [name, asFunctions(policy)]))
  const limiter = limiterFor(t, store, policies)
  const request = { plan: 'pro' }
  for (const name of Object.keys(policies)) {
    await limiter.tryAcquire(name, 'busy', { cost: 40, request })
    for (const key of ['busy', 'idle']) await limiter.block(name, key, '1 hour')
    await limiter.pause(name, 'paused', '1 hour')
  }
  await time.advance(15_000)
  for (const name of Object.keys(policies)) {
    const [busy, ...others] = await limiter.list(name)
    const { used } = await limiter.peek(name, 'busy', { request })
    t.strictSame([busy.key, busy.blockedMs, busy.used >= used && busy.used <= 40], ['busy', 3_585_000, true], name)
    t.strictSame(others, [{ key: 'idle', used: 0, resetMs: 3_585_000, blockedMs: 3_585_000 }], name)
    await limiter.resetAll(name)
    t.match(await limiter.peek(name, 'idle', { request }), { blockedMs: 0 })
  }
})

test('list is within a step of a stepped bucket whose limits are functions', async (t, { store, time }) => {
  const api = asFunctions({ algorithm: 'token-bucket', max: 60, refill: 10, refillMode: 'step', timeWindow: '10 seconds' })
  const limiter = limiterFor(t, store, { api })
  await limiter.charge('api', 'key', 40, { request: { plan: 'pro' } })
  await time.advance(15_000)
  const [{ used, resetMs }] = await limiter.list('api')
  t.strictSame([used > 20 && used <= 30, resetMs], [true, 25_000])
})

test('hashed, anonymous and IPv6 keys from list work in override and reset', async (t, { store }) => {
  const app = Fastify()
  t.teardown(() => app.close())
  const policies = { byKey: { ...api, keyGenerator: request => request.query.key }, byAddress: api }
  await app.register(plugin, { store, policies, overrides: true })
  app.get('/', { config: { rateLimit: ['byKey', 'byAddress'] } }, async request => request.rateLimit.byKey.max)
  const keys = ['', 'caf\u00e9', 'x'.repeat(500), '{a}', '~ip:192.0.2.1', '*', '[a-z]\\']
  const getAll = () => Promise.all(keys.map(async key => (await app.inject({ url: '/', query: { key }, remoteAddress: '2001:db8::1' })).body))
  await getAll()

  const listed = await keysOf(app.limiter.list('byKey'))
  t.equal(listed.length, keys.length)
  for (const key of listed) await app.limiter.override('byKey', { max: 7 }, { key })
  t.strictSame(await getAll(), keys.map(() => '7'))
  for (const name of Object.keys(policies)) {
    for (const [index, key] of (await keysOf(app.limiter.list(name))).entries()) {
      await app.limiter.reset(name, key)
      t.equal((await app.limiter.list(name)).length, name === 'byKey' ? keys.length - index - 1 : 0)
    }
  }
})

test('the name of an inline policy is no pattern', async (t, { store }) => {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, { store })
  for (const url of ['/a/*', '/a/b', '/[ab]', '/b']) app.get(url, { config: { rateLimit: api } }, async () => 'ok')
  for (const url of ['/a/c', '/a/b', '/a/b', '/[ab]', '/b', '/b']) await app.inject(url)
  for (const name of ['GET /a/*', 'GET /[ab]']) {
    t.match(await app.limiter.list(name), { length: 1, 0: { used: 1 } })
    await app.limiter.resetAll(name)
    t.strictSame(await app.limiter.list(name), [])
  }
  for (const name of ['GET /a/b', 'GET /b']) t.match(await app.limiter.list(name), [{ used: 2 }])
})

test('resetAll forgets charges, lockouts and pauses, but neither leases nor overrides', async (t, { store }) => {
  const policies = everyAlgorithm(1)
  const limiter = limiterFor(t, store, policies, { overrides: true })
  const names = Object.keys(policies)
  await limiter.override('fixed-window', { max: 9 }, { key: 'vip' })
  const held = await limiter.tryAcquire(names, 'spent')
  for (const name of names) {
    t.match(await limiter.tryAcquire(name, 'spent'), { allowed: false })
    await limiter.block(name, 'blocked', '1 hour')
    await limiter.pause(name, 'paused', '1 hour')
  }
  await limiter.resetAll()
  for (const name of names) {
    const results = await Promise.all(['spent', 'blocked', 'paused'].map(key => limiter.tryAcquire(name, key)))
    t.strictSame(results.map(({ allowed }) => allowed), [name !== 'concurrency', true, true], name)
  }
  await held.release()
  t.match(await limiter.tryAcquire('concurrency', 'spent'), { allowed: true })
  t.match(await limiter.peek('fixed-window', 'vip'), { max: 9 })
})

test('resetAll serves those who wait', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { max: 1, timeWindow: '1 hour', queue: { max: 5 } } })
  const { start, log } = callers(limiter, time)
  for (const name of 'ab') await start(name, 'api')
  await limiter.resetAll('api')
  await time.advance(1000)
  t.match(log, ['a at 0', /^b at/])
})

test('a job charges its tenant and the site together, and settles its real cost', async (t, { store }) => {
  const limiter = limiterFor(t, store, { tenant: api, site: { ...api, max: 150 }, other: api })
  const run = (tenant, cost) => limiter.acquire([{ policy: 'tenant' }, { policy: 'site', key: 'all' }], tenant, { cost })
  const used = () => Promise.all([['tenant', 'a'], ['tenant', 'b'], ['site', 'all']].map(async args => (await limiter.peek(...args)).used))
  const job = await run('a', 100)
  const refused = await run('b', 60)
  t.match(refused, { allowed: false, policy: 'site' })
  await refused.settle('tenant', 10)
  t.strictSame(await used(), [100, 0, 100])
  await job.settle('tenant', 120)
  await job.settle('site', 30)
  await job.settle('site', 40)
  t.strictSame(await used(), [120, 0, 40])
  t.throws(() => job.settle('other', 1), /which this call did not name/)
  t.throws(() => job.settle('site', -1), { code: 'FST_LIMITER_INVALID_ARGUMENT' })
})

test('a wrong argument gets a clear error, and changes nothing', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api, site: api, slots: { algorithm: 'concurrency', max: 1 } })
  await limiter.charge('api', 'key', 5)
  for (const [call, args, message] of [
    ['list', [], /no policy has that name/],
    ['list', ['api', { limit: 0 }], /options.limit is 0/],
    ['list', ['api', { blocked: 'yes' }], /options.blocked is 'yes'/],
    ['list', ['api', 10], /options is 10/],
    ['resetAll', ['apii'], /Did you mean 'api'/],
    ['resetAll', [null], /no policy has that name/],
    ['resetAll', [''], /no policy has that name/],
    ['pause', ['api', 'key'], /the duration is missing/],
    ['pause', ['api', 'key', '30'], /the duration is '30'/],
    ['pause', ['api', undefined, 1000], /the key is undefined/],
    ['charge', ['api', 'key'], /the cost is missing/],
    ['charge', ['api', 'key', 0.5], /the cost is 0.5/],
    ['charge', ['slots', 'key', 1], /charge makes no sense/],
    ['acquire', [['api', { policy: 'site', key: null }], 'key'], /the key is null/],
    ['acquire', [['api', { policy: 'api', key: 'all' }], 'key'], /one policy with two keys/],
    ['acquire', ['api', 'key', { priority: NaN }], /options.priority is NaN/]
  ]) await t.rejects(limiter[call](...args), { code: /INVALID_ARGUMENT|UNKNOWN_POLICY/, message })
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'ok 94')
})

test('list and resetAll let the event loop turn', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api })
  await times(5000, key => limiter.charge('api', key, 1))
  for (const call of ['list', 'resetAll']) {
    let turns = 0
    let next = setImmediate(function count () { next = setImmediate(count, turns++) })
    await limiter[call]('api')
    clearImmediate(next)
    t.ok(turns >= 4, `${call} took ${turns} turns`)
  }
})

tap.test("a backend's keys may be any iterable, and without it the calls say so", async t => {
  const { update, keys } = mapBackend()
  const limiterOn = keys => limiterFor(t, createStore({ update, keys }, { timeout: PATIENT_TIMEOUT }), { api })
  await limiterOn().charge('api', 'key', 1)
  for (const form of [keys, async prefix => keys(prefix), async function * (prefix) { yield * keys(prefix); yield * keys(prefix) }]) {
    t.strictSame(await keysOf(limiterOn(form).list('api')), ['key'])
  }
  for (const call of ['list', 'resetAll']) {
    await t.rejects(limiterOn()[call]('api'), { code: 'FST_LIMITER_NO_KEY_LISTING', message: /keys\(prefix\)/ })
    await t.rejects(limiterOn(() => { throw new Error('no such table') })[call]('api'), { code: 'FST_LIMITER_STORE_UNAVAILABLE', message: /no such table/ })
  }
})
