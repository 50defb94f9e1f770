import tap from 'tap'
import { asUser, byUser, limit, limitedApp, ok, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const remaining = async (app, policy, key = '127.0.0.1') => (await app.limiter.peek(policy, key)).remaining

test('a named policy is one budget across routes', async (t, { store }) => {
  const app = await limitedApp(t, { store, policies: { api: perMinute(2) } })
  app.get('/a', limit('api'), ok).get('/b', limit('api'), ok)
  t.same(await statuses(app, ['/a', '/b', '/a']), [200, 200, 429])
})

test('an inline policy is one budget for its route, whatever the parameters', async (t, { store }) => {
  const app = await limitedApp(t, { store })
  const shared = limit({ max: 1 })
  app.get('/a/:id', shared, ok).get('/b', shared, ok).post('/b', shared, ok)
  const post = { method: 'POST', url: '/b' }
  t.same(await statuses(app, ['/a/1', '/a/2', '/b', '/b?again', post, post]), [200, 429, 200, 429, 200, 429])
})

test('routes that differ only in a constraint keep their inline budgets apart', async (t, { store }) => {
  const app = await limitedApp(t, { store })
  const hosts = ['one.test', 'two.test']
  for (const host of hosts) app.get('/', { constraints: { host }, ...limit({ max: 1 }) }, ok)
  t.same(await statuses(app, [...hosts, ...hosts].map(host => ({ url: '/', headers: { host } }))), [200, 200, 429, 429])
})

test('two inline policies on a route each count', async (t, { store, time }) => {
  const app = await limitedApp(t, { store })
  app.get('/', limit([{ max: 2, timeWindow: '1 second' }, { max: 3, timeWindow: '1 hour' }]), ok)
  t.same(await statuses(app, times(3, '/')), [200, 200, 429])
  await time.advance(1000)
  t.same(await statuses(app, times(2, '/')), [200, 429])
})

test('HEAD spends the budget of its GET', async (t, { store }) => {
  const app = await limitedApp(t, { store })
  app.get('/plain', limit({ max: 2 }), ok)
  app.route({ method: ['GET', 'POST'], url: '/both', ...limit({ max: 2 }), handler: ok })
  app.register(async scope => scope.get('/', limit({ max: 4 }), ok), { prefix: '/scope' })
  const head = url => ({ method: 'HEAD', url })
  for (const url of ['/plain', '/both']) t.same(await statuses(app, [head(url), url, head(url), url]), [200, 200, 429, 429], url)
  const spellings = ['/scope', '/scope/', head('/scope'), head('/scope/')]
  t.same(await statuses(app, [...spellings, ...spellings]), [...times(4, 200), ...times(4, 429)])
})

test("a hand-written HEAD shares its GET's inline budget only if their policies agree", async (t, { store, time }) => {
  const app = await limitedApp(t, { store })
  app.head('/same', limit({ max: 1 }), ok).get('/same', limit({ max: 1 }), ok)
  app.head('/other', limit({ max: 9, timeWindow: '1s' }), ok).get('/other', limit({ max: 1, timeWindow: '1h' }), ok)
  const head = url => ({ method: 'HEAD', url })
  t.same(await statuses(app, [head('/same'), '/same', head('/other'), '/other']), [200, 429, 200, 200])
  await time.advance(1000)
  t.same(await statuses(app, [head('/other'), '/other']), [200, 429])
})

test('a policy named twice is charged once, at the last cost given', async (t, { store }) => {
  const app = await limitedApp(t, { store, policies: { api: perMinute(100) }, always: { policy: 'api', cost: 2 } })
  app.get('/twice', limit(['api', 'api']), ok).get('/dear', limit([{ policy: 'api', cost: 10 }, 'api']), ok)
  await app.inject('/twice')
  t.equal(await remaining(app, 'api'), 98)
  await app.inject('/dear')
  t.equal(await remaining(app, 'api'), 88)
})

test("a route's cost overrides the policy's, and either may be a function", async (t, { store }) => {
  const app = await limitedApp(t, { store, policies: { api: perMinute(100, { cost: request => Number(request.query.rows) }) } })
  app.get('/rows', limit('api'), ok)
  app.get('/free', limit({ policy: 'api', cost: 0 }), ok)
  app.get('/async', limit({ policy: 'api', cost: async (request, key) => key.length }), ok)
  const answers = await responses(app, ['/rows?rows=7', '/free', '/async'])
  t.same(answers.map(({ headers }) => headers['x-ratelimit-remaining']), ['93', '93', '84'])
})

test('a large refusal leaves the rest to smaller requests', async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 6, cost: request => Number(request.query.cost) })
  app.get('/', ok)
  t.same(await statuses(app, ['/?cost=4', '/?cost=3', '/?cost=2']), [200, 429, 200])
})

test("one user's refusals do not drain a shared budget", async (t, { newStore }) => {
  const policies = { user: perMinute(1, { keyGenerator: byUser }), site: perMinute(3, { keyGenerator: () => 'all' }) }
  for (const order of [['user', 'site'], ['site', 'user']]) {
    const app = await limitedApp(t, { store: newStore(), policies })
    app.get('/', limit(order), ok)
    t.same(await statuses(app, [...times(5, 'ann'), 'bob', 'cat', 'dan'].map(user => asUser(user))), [200, 429, 429, 429, 429, 200, 200, 429])
    t.equal(await remaining(app, 'user', 'dan'), 1)
  }
})

test('a request that waits for one policy has spent none of the others', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, policies: { burst: { max: 1, timeWindow: 1000, queue: { max: 1 } }, quota: perMinute(10) } })
  app.get('/', limit(['quota', 'burst']), ok)
  await app.inject('/')
  const waiting = statuses(app, ['/'])
  await time.advance(999)
  t.equal(await remaining(app, 'quota'), 9)
  await time.advance(1)
  t.same(await waiting, [200])
  t.equal(await remaining(app, 'quota'), 8)
})

test('always is added to the choice, and false turns both off', async (t, { store }) => {
  const policies = { flood: perMinute(10), usual: perMinute(10), own: perMinute(10) }
  const app = await limitedApp(t, { store, policies, always: 'flood', defaultPolicy: 'usual' })
  const applied = async request => Object.keys(request.rateLimit)
  app.get('/default', applied).get('/null', limit(null), applied).get('/own', limit('own'), applied).get('/off', limit(false), applied)
  const answers = await responses(app, ['/default', '/null', '/own', '/off'])
  t.same(answers.map(answer => answer.json()), [['flood', 'usual'], ['flood', 'usual'], ['flood', 'own'], []])
  t.equal(await remaining(app, 'flood'), 7)
})

test('an inline always and an inline default are each one budget', async (t, { store }) => {
  const app = await limitedApp(t, { store, always: { max: 3 }, defaultPolicy: { max: 2 } })
  app.get('/a', ok).get('/b', ok).get('/own', limit({ max: 100 }), ok)
  t.same(await statuses(app, ['/a', '/b', '/a', '/own', '/own']), [200, 200, 429, 200, 429])
})

test('defaultPolicy: false turns always off for routes that choose nothing', async (t, { store }) => {
  const app = await limitedApp(t, { store, always: { max: 1 }, defaultPolicy: false })
  app.get('/plain', ok).get('/own', limit({ max: 100 }), ok)
  t.same(await statuses(app, ['/plain', '/plain', '/own', '/own']), [200, 200, 200, 429])
})

tap.test('the top-level fields form the default policy, unless told otherwise', async t => {
  const policies = { api: perMinute(5) }
  for (const [options, max] of [
    [undefined, '1000'],
    [{ max: 7 }, '7'],
    [{ max: 7, policies }, '7'],
    [{ max: 7, global: false }, undefined],
    [{ policies }, undefined],
    [{ max: 7, policies, defaultPolicy: 'api' }, '5']
  ]) {
    const app = await limitedApp(t, options)
    app.get('/', ok)
    t.equal((await app.inject('/')).headers['x-ratelimit-limit'], max, JSON.stringify(options))
  }
})

tap.test('policies inherit the top-level settings, and inline ones the limits too', async t => {
  const app = await limitedApp(t, {
    max: 1,
    timeWindow: '1 hour',
    keyGenerator: byUser,
    allowList: ['root'],
    statusCode: 420,
    headers: 'draft-6',
    policies: { inherits: perMinute(1), overrides: perMinute(1, { statusCode: 503, allowList: [] }) }
  })
  app.get('/inline', limit({}), ok).get('/inherits', limit('inherits'), ok).get('/overrides', limit('overrides'), ok)
  const users = ['ann', 'ann', 'bob', 'root', 'root']
  const send = url => statuses(app, users.map(user => asUser(user, url)))
  t.same(await send('/inline'), [200, 420, 200, 200, 200])
  t.same(await send('/inherits'), [200, 420, 200, 200, 200])
  t.same(await send('/overrides'), [200, 503, 200, 200, 503])
  t.equal((await app.inject(asUser('cat', '/inline'))).headers['ratelimit-policy'], '1;w=3600')
})

test('limits that are functions follow the request, and apply to a live key at once', async (t, { store }) => {
  const plans = { ann: 1, root: Infinity, banned: 0 }
  const app = await limitedApp(t, { store, keyGenerator: byUser, max: async (request, key) => plans[key], timeWindow: () => '90s' })
  app.get('/', ok)
  t.same(await statuses(app, ['ann', 'ann', 'root', 'root', 'banned'].map(user => asUser(user))), [200, 429, 200, 200, 429])
  plans.ann = 2
  t.match(await responses(app, times(2, asUser('ann'))), [{ statusCode: 200 }, { statusCode: 429, headers: { 'retry-after': '90' } }])
})

test('nonsense from a function is a 500 that names policy and field, and spends nothing', async (t, { newStore }) => {
  for (const [field, result] of [['max', undefined], ['max', ''], ['cost', NaN], ['cost', 0.5], ['cost', -1], ['timeWindow', '60'], ['keyGenerator', {}]]) {
    for (const give of [() => result, async () => result]) {
      const app = await limitedApp(t, { store: newStore(), policies: { sound: perMinute(5), odd: perMinute(5, { [field]: give }) } })
      app.get('/', limit(['sound', 'odd']), ok)
      t.match((await app.inject('/')).json(), { statusCode: 500, code: 'FST_LIMITER_INVALID_RESULT', message: `${field} in policy 'odd'` })
      t.equal(await remaining(app, 'sound'), 5)
    }
  }
})

tap.test('whatever a function throws, the request does not get through', async t => {
  for (const [thrown, status] of [[Object.assign(new Error('no token'), { statusCode: 401 }), 401], [new Error('broken'), 500], [undefined, 500], [0, 500]]) {
    for (const field of ['keyGenerator', 'max', 'cost', 'allowList']) {
      for (const raise of [() => { throw thrown }, () => Promise.reject(thrown)]) {
        const app = await limitedApp(t, { [field]: raise })
        app.get('/', ok)
        t.same(await statuses(app, ['/']), [status], `${field} throws ${thrown}`)
      }
    }
  }
})
