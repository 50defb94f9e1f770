// What the compat entry does that a comparison with @fastify/rate-limit cannot show.
import cors from '@fastify/cors'
import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import limiter, { RedisStore } from 'fastify-limiter'
import compat from 'fastify-limiter/compat'
import fp from 'fastify-plugin'
import RedisMock from 'ioredis-mock'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { clientFor, OUTAGE_TIMEOUT_MS, serverFor, times } from '../helpers/redis-apps.js'
import { until } from '../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../helpers/stores.js'

const handler = async () => 'ok'
const limited = rateLimit => ({ config: { rateLimit } })
const as = name => ({ url: '/', headers: { 'x-user': name } })

function bareApp (t) {
  const warnings = []
  const app = Fastify({ logger: { level: 'warn', stream: { write: line => warnings.push(JSON.parse(line).msg) } } })
  t.teardown(() => app.close())
  return app.decorate('warnings', warnings)
}

async function appWith (t, options) {
  const app = bareApp(t)
  await app.register(compat, { max: 1, ...options })
  return app
}

async function statuses (app, ...requests) {
  const found = []
  for (const request of requests) found.push((await app.inject(request)).statusCode)
  return found
}

tap.test('CORS that is registered later answers preflights, and marks the 429', async t => {
  const app = await appWith(t)
  await app.register(cors)
  app.get('/', handler)
  const headers = { origin: 'https://app.example', 'access-control-request-method': 'GET' }
  const preflight = { method: 'OPTIONS', url: '/', headers }
  t.strictSame(await statuses(app, preflight, preflight, '/'), [204, 204, 200])
  t.match(await app.inject({ url: '/', headers }), { statusCode: 429, headers: { 'access-control-allow-origin': '*' } })
  t.strictSame(app.warnings, [])
})

for (const isAwaited of [true, false]) {
  tap.test(`auth that is added later has run, ${isAwaited ? 'with' : 'without'} an await of the plugin`, async t => {
    const app = bareApp(t)
    const loading = app.register(compat, { max: 1, keyGenerator: request => request.user ?? request.ip })
    if (isAwaited) await loading
    app.get('/', { onRequest: async request => { request.user = request.headers['x-user'] } }, handler)
    app.get('/free', limited(false), handler)
    app.register(async scope => scope.get('/later', limited({ max: 2 }), handler))
    t.strictSame(await statuses(app, as('ann'), as('bob'), as('ann')), [200, 200, 429])
    t.strictSame(await statuses(app, '/free', '/free', '/none', '/none', '/later', '/later', '/later'), [200, 200, 404, 404, 200, 200, 429])
    t.equal(app.warnings.length, isAwaited ? 0 : 1)
  })
}

tap.test('a route that was declared before the plugin is limited at any hook', async t => {
  for (const hook of ['preParsing', 'preValidation', 'preHandler']) {
    const app = bareApp(t).register(compat, { max: 1, hook }).get('/', handler)
    t.strictSame(await statuses(app, '/', '/'), [200, 429], hook)
  }
})

tap.test('a limit that a later onRoute gives a route applies', async t => {
  const app = await appWith(t, { global: false })
  app.addHook('onRoute', route => { route.config = { ...route.config, rateLimit: { max: 2 } } })
  app.get('/', handler)
  t.strictSame(await statuses(app, '/', '/', '/'), [200, 200, 429])
})

tap.test('an app moves route by route', async t => {
  const app = await appWith(t, { ban: 0, policies: { shared: { algorithm: 'sliding-log', max: 2, timeWindow: '1 hour' } } })
  app.get('/old', handler)
  app.get('/new', limited('shared'), async request => request.rateLimit.shared)
  app.get('/mixed', limited({ algorithm: 'token-bucket', max: 4, cost: 2, statusCode: 420 }), handler)
  app.register(async scope => scope.get('/scoped', handler).setRateLimit('shared'))

  t.strictSame(await statuses(app, '/old', '/old'), [200, 403])
  t.match((await app.inject('/new')).json(), { remaining: 1 })
  t.strictSame(await statuses(app, '/scoped', '/new'), [200, 429])
  t.strictSame(await statuses(app, '/mixed', '/mixed', '/mixed'), [200, 200, 420])
  await app.limiter.reset('default', '127.0.0.1')
  t.strictSame(await statuses(app, '/old'), [200])
  t.match(app.limiter.stats(), { default: { allowed: 2, rejected: 1 }, shared: { allowed: 2, rejected: 1 } })
  t.match(app.printRateLimits(), /GET \/new +shared +sliding-log/)
})

tap.test('adding policies keeps the default limit', async t => {
  const app = await appWith(t, { max: undefined, policies: { api: { max: 1, timeWindow: 1000 } } })
  t.equal((await app.get('/', handler).inject('/')).headers['x-ratelimit-limit'], '1000')
})

tap.test("a hook from rateLimit() stands in for the route's limit, but for no named policy", async t => {
  const app = await appWith(t, { always: 'site', policies: { site: { max: 2, timeWindow: '1 hour' } } })
  app.get('/', { onRequest: app.rateLimit({ max: 9 }) }, handler)
  t.strictSame(await statuses(app, '/', '/', '/'), [200, 200, 429])
})

tap.test('our own headers and a dry run work on a limit in their form', async t => {
  const app = await appWith(t, { enableDraftSpec: true })
  app.get('/draft', limited({ headers: 'draft-11' }), handler).get('/dry', limited({ dryRun: true }), handler)
  const namesAt = async url => Object.keys((await app.inject(url)).headers).filter(name => /ratelimit|retry/.test(name))
  t.strictSame([await namesAt('/draft'), await namesAt('/draft')], [['ratelimit', 'ratelimit-policy'], ['ratelimit', 'ratelimit-policy', 'retry-after']])
  t.strictSame([await namesAt('/dry'), await namesAt('/dry')], [[], []])
})

tap.test('an unknown option gives one warning', async t => {
  const app = await appWith(t, { whitelist: [], logLevel: 'warn' })
  await app.get('/a', limited({ timewindow: 5 }), handler).get('/b', limited({ timewindow: 5 }), handler).ready()
  t.match(app.warnings, [/options\.whitelist is not an option there/, /GET \/a: config\.rateLimit\.timewindow .* Did you mean 'timeWindow'/])
  t.equal(app.warnings.length, 2)
})

tap.test('a store class on a route is ignored as there, with a warning', async t => {
  const app = await appWith(t)
  t.strictSame(await statuses(app.get('/', limited({ store: class {} }), handler), '/', '/'), [200, 429])
  t.match(app.warnings, [/config\.rateLimit\.store is ignored/])
})

tap.test('a wrong value stops start-up', async t => {
  const wrong = [
    { max: 'two' }, { max: -0.5 }, { timeWindow: 'soon' }, { ban: 'one' }, { skipOnError: 'yes' }, { addHeaders: { 'retry-after': 'no' } }, { hook: 'onSend' },
    { onExceeded: true }, { allowList: '127.0.0.1' }, { ban: 1, algorithm: 'sliding-log' }, { continueExceeding: true, block: { duration: 5 } }
  ]
  const error = { code: 'FST_LIMITER_INVALID_OPTION' }
  for (const options of wrong) {
    await t.rejects(appWith(t, options), error)
    const app = await appWith(t)
    t.throws(() => app.get('/', limited(options), handler), error)
    t.throws(() => app.rateLimit(options), error)
  }
  const app = await appWith(t)
  t.throws(() => app.get('/', { rateLimit: { max: 1 } }, handler), error)
  t.throws(() => app.createRateLimit({ algorithm: 'concurrency' }), error)
})

tap.test('it does not nest with the main entry', async t => {
  for (const [first, second] of [[limiter, compat], [compat, limiter]]) {
    await t.rejects(bareApp(t).register(first).register(second).ready(), { code: 'FST_LIMITER_NESTED' })
  }
})

tap.test('plugins that depend on either name find it', async t => {
  const app = bareApp(t).register(compat).register(fp(async () => {}, { dependencies: ['@fastify/rate-limit', 'fastify-limiter'] }))
  await t.resolves(app.ready())
})

tap.test('a builder that gives nothing still refuses, and a callback that rejects is logged', async t => {
  const app = await appWith(t, { errorResponseBuilder () {}, onExceeding: () => Promise.reject(new Error('no')) })
  t.strictSame(await statuses(app.get('/', handler), '/', '/'), [200, 500])
  t.match(app.warnings[0], /a callback of 'default' failed/)
})

tap.test('a check that is made in a handler keeps its budget', async t => {
  const app = await appWith(t, { global: false })
  app.get('/', async (request, reply) => reply.code((await app.createRateLimit({ max: 2 })(request)).isExceeded ? 429 : 200).send())
  t.strictSame(await statuses(app, '/', '/', '/'), [200, 200, 429])
})

tap.test('a backoff holds for as long as it says, and starts anew after that', async t => {
  const app = await appWith(t, { timeWindow: 10_000, exponentialBackoff: true })
  await app.get('/', handler).ready()
  const time = fakeTime(t)
  const waits = []
  for (const pauseMs of [0, 0, 9000, 19_000, 40_000, 0]) {
    time.set(Date.now() + pauseMs)
    waits.push((await app.inject('/')).headers['retry-after'])
  }
  t.strictSame(waits, [undefined, '10', '20', '40', undefined, '10'])
})

tap.test('a check sees a ban that outlasts the window, and the refund of the last charge ends the window', async t => {
  const app = await appWith(t, { global: false })
  const [strict, plain] = [app.createRateLimit({ continueExceeding: true, ban: 1 }), app.createRateLimit()]
  app.get('/', async request => {
    await times(3, () => strict(request))
    await plain(request)
    return [await strict(request, { increment: false }), await plain(request, { refund: true })]
  })
  t.match((await app.inject('/')).json(), [{ isExceeded: true, isBanned: true }, { remaining: 1, ttl: 0 }])
})

tap.test('on Redis, a burst gets exactly as many 429s as ban says', async t => {
  const client = clientFor(t, await serverFor(t))
  for (const continueExceeding of [false, true]) {
    const store = new RedisStore({ client, prefix: `${continueExceeding}:`, timeout: PATIENT_TIMEOUT })
    const app = (await appWith(t, { store, max: 2, ban: 3, continueExceeding })).get('/', handler)
    const found = await times(8, async () => (await app.inject('/')).statusCode)
    t.strictSame(found.sort(), [200, 200, 403, 403, 403, 429, 429, 429])
  }
})

tap.test('nameSpace is the prefix of the keys, with either way to name Redis', async t => {
  const client = clientFor(t, await serverFor(t))
  for (const [options, pattern] of [[{ redis: client, nameSpace: 'one-' }, 'one-*'], [{ store: 'redis', nameSpace: '{two}' }, '%7Btwo%7D*']]) {
    const app = bareApp(t).register(fastifyRedis, { client })
    await app.register(compat, options)
    await app.get('/', handler).inject('/')
    t.equal(await until(async () => (await client.keys(pattern)).length), 1)
  }
})

tap.test('in an outage, skipOnError admits, refuses or, left out, falls back', async t => {
  const server = await serverFor(t)
  const app = await appWith(t, { store: new RedisStore({ client: clientFor(t, server), timeout: OUTAGE_TIMEOUT_MS }), global: false })
  for (const skipOnError of [true, false, undefined]) {
    const check = app.createRateLimit({ skipOnError })
    app.get(`/${skipOnError}`, limited({ skipOnError, exponentialBackoff: true }), handler)
    app.get(`/check/${skipOnError}`, async request => [await check(request), await check(request, { refund: true })].map(({ remaining }) => remaining))
  }
  await app.ready()
  await server.kill()
  t.strictSame(await statuses(app, '/true', '/true', '/false', '/check/false', '/undefined', '/undefined'), [200, 200, 503, 503, 200, 429])
  t.strictSame((await app.inject('/check/true')).json(), [1, 1])
  t.strictSame((await app.inject('/check/undefined')).json(), [0, 1])
})

tap.test('an app keeps its own request.rateLimit and app.limiter', async t => {
  const assign = app => app.addHook('onRequest', async request => { request.rateLimit = 'mine' })
  const decorate = app => assign(app.decorateRequest('rateLimit', null).decorate('limiter', 'mine'))
  for (const [before, after] of [[decorate], [undefined, decorate], [undefined, app => { assign(app).limiter = 'mine' }]]) {
    const app = bareApp(t)
    before?.(app)
    await app.register(compat, { max: 1 })
    after?.(app)
    app.get('/', async request => [request.rateLimit, app.limiter])
    t.strictSame([(await app.inject('/')).json(), await statuses(app, '/')], [['mine', 'mine'], [429]])
  }

  const app = await appWith(t, { max: 9 })
  app.register(async scope => decorate(scope).get('/own', async request => [request.rateLimit, scope.limiter]))
  app.get('/ours', async request => request.rateLimit.default.max)
  t.strictSame([(await app.inject('/own')).json(), (await app.inject('/ours')).json()], [['mine', 'mine'], 9])
})

tap.test('routers that register it with equal options share one count on Redis, and none in memory', async t => {
  const redis = clientFor(t, await serverFor(t))
  const onRedis = () => new RedisStore({ client: redis, timeout: PATIENT_TIMEOUT })
  for (const [storeFor, otherMax, later] of [[onRedis, 2, 429], [onRedis, 3, 200], [() => 'memory', 2, 200]]) {
    for (const global of [true, false]) {
      await redis.flushall()
      const app = bareApp(t)
      for (const [prefix, max] of [['/a', 2], ['/b', otherMax]]) {
        app.register(async router => {
          await router.register(compat, { store: storeFor(), max, global })
          router.get('/', { preHandler: router.rateLimit() }, handler)
        }, { prefix })
      }
      t.strictSame(await statuses(app, '/a', '/b', '/a', '/b'), [200, 200, later, later])
    }
  }
})

tap.test('clientIp is the address, in a group too', async t => {
  const app = await appWith(t, { clientIp: 'x-real-ip' })
  app.get('/', handler).get('/group', limited({ groupId: 'otp' }), handler)
  for (const url of ['/', '/group']) {
    t.strictSame(await statuses(app, ...[1, 2, 1].map(host => ({ url, headers: { 'x-real-ip': `192.0.2.${host}` } }))), [200, 200, 429])
  }
})

tap.test('max may be text or a bigint', async t => {
  for (const max of ['2', 2n]) t.strictSame(await statuses((await appWith(t, { max })).get('/', handler), '/', '/', '/'), [200, 200, 429])
})

tap.test("'1M' is a minute, as there", async t => {
  const app = await appWith(t, { timeWindow: '1M' })
  t.equal((await app.get('/', handler).inject('/')).headers['x-ratelimit-reset'], '60')
})

tap.test('ioredis-mock stops start-up, with the cause and the fix', async t => {
  await t.rejects(appWith(t, { redis: new RedisMock() }), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message: /mock of ioredis.*leave out redis/ })
  await t.resolves(appWith(t, { redis: new RedisMock(), mode: 'off' }))
})

tap.test('a cost that never fits is not told to come back at once, by either entry', async t => {
  fakeTime(t)
  const cost = request => Number(request.query.cost)
  for (const [plugin, options, header] of [
    [compat, { enableDraftSpec: true }, 'ratelimit-reset'], [compat, {}, 'x-ratelimit-reset'], [limiter, {}, 'x-ratelimit-reset']
  ]) {
    const app = await bareApp(t).register(plugin, { max: 2, timeWindow: 5000, cost, ...options })
    app.get('/', handler)
    const answers = []
    for (const url of ['/?cost=3', '/?cost=1', '/?cost=3']) answers.push(await app.inject(url))
    t.same(answers.map(({ statusCode, headers }) => [statusCode, headers[header]]), [[429, undefined], [200, '5'], [429, '5']], header)
  }
})
