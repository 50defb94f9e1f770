import limiter from 'fastify-limiter'
import tap from 'tap'
import { bareApp, limit, limitedApp, ok, ONE_A_MINUTE, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { until } from '../helpers/redis-server.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const HOOKS = ['onRequest', 'preParsing', 'preValidation', 'preHandler']

test('register without await limits the route on the next line', async (t, { newStore }) => {
  for (const policy of ONE_A_MINUTE) {
    const app = bareApp(t)
    app.register(limiter, { store: newStore(), ...policy })
    app.get('/default', ok).get('/inline', limit(policy), ok)
    t.same(await statuses(app, ['/default', '/default', '/inline', { method: 'HEAD', url: '/inline' }]), [200, 429, 200, 429], policy.algorithm)
  }
})

test('register without await limits concurrency too', async (t, { store }) => {
  const app = bareApp(t)
  let finish
  app.register(limiter, { store, algorithm: 'concurrency', max: 1 })
  app.get('/slow', () => new Promise(resolve => { finish = resolve })).get('/', ok)
  const slow = statuses(app, ['/slow'])
  await until(() => finish)
  t.same(await statuses(app, ['/']), [429])
  finish('ok')
  t.same([...await slow, ...await statuses(app, ['/'])], [200, 200])
})

test('early routes that differ in a constraint and in their policies keep their own budgets', async (t, { store }) => {
  const app = bareApp(t).register(limiter, { store })
  for (const max of [1, 2]) app.get('/', { constraints: { version: `${max}.0.0` }, ...limit({ max }) }, ok)
  const versions = [1, 2, 2, 1, 2].map(major => ({ url: '/', headers: { 'accept-version': `${major}.x` } }))
  t.same(await statuses(app, versions), [200, 200, 200, 429, 429])
})

test('routes and scopes declared before the plugin are covered', async (t, { store }) => {
  const app = bareApp(t)
  app.get('/root', limit('api'), ok).get('/off', limit(false), ok)
  await app.register(async scope => {
    scope.decorateRequest('user', null)
    scope.get('/child', async request => request.rateLimit.api.remaining)
  })
  await app.register(limiter, { store, policies: { api: perMinute(2) } })
  app.setRateLimit('api')
  t.match(await responses(app, ['/child', '/root', '/child', '/off']), [{ body: '1' }, { statusCode: 200 }, { statusCode: 429 }, { statusCode: 200 }])
})

tap.test('a route that came too early for its policy answers 500 each time, and says why', async t => {
  const app = bareApp(t)
  app.register(limiter, { policies: { api: perMinute(5) } })
  const faults = [
    ['/hook', { hook: 'preHandler' }, /GET \/hook: .*'preHandler'.*await app.register/],
    ['/name', 'apj', /GET \/name: config.rateLimit is 'apj'.*'api'/],
    ['/option', { max: 'two' }, /GET \/option: config.rateLimit.max is 'two'/]
  ]
  for (const [url, choice] of faults) app.get(url, limit(choice), ok)
  for (const [url, , message] of [...faults, ...faults]) t.match((await app.inject(url)).json(), { statusCode: 500, message }, url)
})

tap.test('a wrong choice on a route stops start-up, with its path, its value and the fix', async t => {
  for (const [choice, message] of [
    [{ max: 'two' }, /GET \/x: config.rateLimit.max is 'two'.*number/],
    [{ timeWindow: '1 month' }, /GET \/x: config.rateLimit.timeWindow is '1 month'.*'30 days'/],
    [{ hook: 'prehandler' }, /GET \/x: config.rateLimit.hook is 'prehandler'.*Did you mean 'preHandler'/],
    [{ timewindow: 1000 }, /GET \/x: config.rateLimit.*timewindow.*Did you mean 'timeWindow'/],
    ['apj', /GET \/x: config.rateLimit is 'apj'.*Did you mean 'api'/],
    [['api', { policy: 'api', cost: 0.5 }], /config.rateLimit\[1\].cost is 0.5/],
    [[], /would limit nothing/],
    [true, /config.rateLimit is true/],
    [0, /config.rateLimit is 0/],
    [times(17, { max: 1 }), /at most 16/]
  ]) {
    const app = await limitedApp(t, { policies: { api: perMinute(5) } })
    app.register(async scope => scope.get('/x', limit(choice), ok))
    await t.rejects(app.ready(), { message }, String(message))
  }
})

tap.test('a choice that is misplaced or misspelt is an error', async t => {
  const app = await limitedApp(t, { global: false })
  t.throws(() => app.get('/x', { rateLimit: { max: 1 } }, ok), /GET \/x: the route option rateLimit would be ignored. Write config/)
  t.throws(() => app.get('/x', { config: { ratelimit: { max: 1 } } }, ok), /GET \/x: config.ratelimit would be ignored/)
  t.doesNotThrow(() => app.get('/x', limit(undefined), ok))

  const early = bareApp(t).register(limiter).get('/x', { config: { rate_limit: false } }, ok)
  t.match((await early.inject('/x')).json(), { statusCode: 500, message: 'config.rate_limit would be ignored' })
})

tap.test("a choice that another plugin's onRoute makes is followed", async t => {
  const app = await limitedApp(t, { global: false })
  app.addHook('onRoute', route => {
    if (route.url === '/changed') route.config.rateLimit = { max: 1 }
    else route.config = { rateLimit: { max: 1 } }
  })
  app.get('/changed', ok).get('/replaced', ok)
  t.same(await statuses(app, ['/changed', '/changed', '/replaced', '/replaced']), [200, 429, 200, 429])
})

tap.test('such a choice may have a later hook, and a wrong one stops start-up', async t => {
  const appWith = async rateLimit => (await limitedApp(t, { global: false }))
    .addHook('onRoute', route => { route.config.rateLimit = rateLimit })
  const late = await appWith({ max: 1, hook: 'preHandler' })
  t.same(await statuses(late.get('/', ok), times(2, '/')), [200, 429])
  await t.rejects((await appWith('unknown')).get('/', ok).ready(), { code: 'FST_LIMITER_UNKNOWN_POLICY' })
})

test('routes that share an array of hooks keep their own limits', async (t, { newStore }) => {
  for (const hook of HOOKS) {
    const app = await limitedApp(t, { store: newStore(), hook })
    const shared = [async () => {}]
    app.get('/one', { [hook]: shared, ...limit({ max: 1 }) }, ok).get('/two', { [hook]: shared, ...limit({ max: 2 }) }, ok)
    t.same(await statuses(app, [...times(2, '/one'), ...times(3, '/two')]), [200, 429, 200, 200, 429], hook)
    t.equal(shared.length, 1)
  }
})

test("the guard runs ahead of a route's own authentication", async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 5 })
  app.get('/', { onRequest: async (request, reply) => reply.code(401).send() }, ok)
  t.same(await statuses(app, times(50, '/')), [...times(5, 401), ...times(45, 429)])
})

tap.test("a policy of a later stage runs after the route's own hooks of that stage", async t => {
  const app = await limitedApp(t, { global: false })
  const steps = []
  const note = step => async () => { steps.push(step) }
  app.post('/', {
    ...Object.fromEntries(HOOKS.map(hook => [hook, note(`own ${hook}`)])),
    ...limit(HOOKS.toReversed().map(hook => ({ hook, keyGenerator: note(`limit ${hook}`) })))
  }, async request => request.body)
  t.same((await app.inject({ method: 'POST', url: '/', body: { intact: true } })).json(), { intact: true })
  t.same(steps, ['limit onRequest', 'own onRequest', ...HOOKS.slice(1).flatMap(hook => [`own ${hook}`, `limit ${hook}`])])
})

test('each stage is charged by itself', async (t, { store }) => {
  const app = await limitedApp(t, {
    store,
    policies: { flood: perMinute(4), account: perMinute(1, { hook: 'preHandler', keyGenerator: request => request.body.name }) }
  })
  app.post('/', limit(['account', 'flood']), ok)
  const login = name => ({ method: 'POST', url: '/', body: { name } })
  t.same(await statuses(app, ['ann', 'ann', 'ann', 'bob', 'cat'].map(login)), [200, 429, 429, 200, 429])
  t.equal((await app.limiter.peek('account', 'cat')).remaining, 1)
})

tap.test('printRateLimits lists each route with its policies', async t => {
  const app = await limitedApp(t, {
    always: 'flood',
    policies: {
      flood: { algorithm: 'token-bucket', max: 100, refill: 50, timeWindow: 1000 },
      export: { algorithm: 'concurrency', max: 2, queue: { max: 4 } },
      quota: { algorithm: 'calendar-window', max: () => 5, period: 'month', hook: 'preHandler', dryRun: true }
    }
  }, { exposeHeadRoutes: false })
  app.get('/health', limit(false), ok).post('/report', limit(['export', { policy: 'quota', cost: 20 }]), ok).put('/name', limit({ max: 3 }), ok)
  t.same(app.printRateLimits().split('\n'), [
    'ROUTE         POLICY       ALGORITHM        LIMIT                 HOOK        NOTES',
    'GET /health   (unlimited)',
    'POST /report  flood        token-bucket     100, +50 per 1000 ms  onRequest',
    'POST /report  export       concurrency      2 at once             onRequest   queue 4',
    'POST /report  quota        calendar-window  (function) per month  preHandler  cost 20, dryRun',
    'PUT /name     flood        token-bucket     100, +50 per 1000 ms  onRequest',
    'PUT /name     PUT /name    fixed-window     3 per 1 minute        onRequest',
    '(not found)   flood        token-bucket     100, +50 per 1000 ms  onRequest',
    ''
  ])
})

tap.test('printRateLimits notes fairBy and adaptive', async t => {
  const app = await limitedApp(t, { global: false })
  app.post('/', limit({ algorithm: 'concurrency', max: 9, adaptive: true, keyGenerator: () => 'all', queue: { max: 4, fairBy: request => request.ip } }), ok)
  t.match(app.printRateLimits(), 'queue 4, fairBy, adaptive, keyGenerator')
})

tap.test('printRateLimits says when there are routes that it cannot list', async t => {
  const app = bareApp(t).register(limiter).get('/early', ok)
  await app.ready()
  t.match(app.printRateLimits(), 'limited but not listed')
})

tap.test("a later policy follows, and survives, the hooks that another plugin's onRoute sets", async t => {
  const app = await limitedApp(t, { max: 1, hook: 'preHandler', keyGenerator: request => request.user })
  app.addHook('onRoute', route => { route.preHandler = async request => { request.user = request.query.user } })
  app.get('/', ok)
  t.same(await statuses(app, ['/?user=a', '/?user=b', '/?user=a', { method: 'HEAD', url: '/?user=b' }]), [200, 200, 429, 429])
})

tap.test('a later policy hides no error of a plugin', async t => {
  const app = await limitedApp(t, { hook: 'preHandler' })
  app.register(async () => { throw new Error('broken') })
  app.get('/', ok)
  await t.rejects(app.ready(), /broken/)
})

tap.test('each policy lists the routes that it applies to', async t => {
  const app = bareApp(t).get('/early', ok)
  await app.register(limiter, { max: 9, policies: { flood: perMinute(9), admin: perMinute(9) }, always: 'flood' })
  app.get('/items', ok).get('/off', limit(false), ok).route({ method: ['PUT', 'POST'], url: '/name', ...limit({ max: 1 }), handler: ok })
  app.register(async scope => scope.get('/', ok).head('/alive', ok).setRateLimit('admin'), { prefix: '/admin' })
  await app.inject('/early')
  t.strictSame(Object.fromEntries(app.limiter.policies().map(({ name, routes }) => [name, routes.toSorted()])), {
    flood: ['GET /admin', 'GET /early', 'GET /items', 'HEAD /admin/alive', 'POST /name', 'PUT /name'],
    admin: ['GET /admin', 'HEAD /admin/alive'],
    default: ['GET /early', 'GET /items'],
    'POST,PUT /name': ['POST /name', 'PUT /name']
  })
})
