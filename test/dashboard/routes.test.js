import { readFileSync } from 'node:fs'
import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, START } from '../helpers/fake-time.js'
import { until } from '../helpers/redis-server.js'
import { API, appWithDashboard } from './app.js'

const MINUTE = 60_000
const HOUR = 60 * MINUTE
const sum = counts => counts.reduce((total, count) => total + count, 0)

tap.test('the overview has each policy with its limits, mode and traffic', async t => {
  const slots = { algorithm: 'concurrency', max: 1, queue: { max: 5 } }
  const policies = { api: API, trial: { ...API, dryRun: true }, plan: { ...API, max: request => request.user.max }, slots }
  const { app, get, send } = await appWithDashboard(t, { policies }, {}, app => { app.get('/items', { config: { rateLimit: 'api' } }, async () => '') })
  await send('api', 'a', 5)
  await send('trial', 'b', 4)
  const slot = await app.limiter.acquire('slots', 'c')
  const waiter = app.limiter.acquire('slots', 'c')
  await until(() => app.limiter.stats().slots.queued === 1)
  const overview = await get('overview')
  t.match(overview, {
    health: { store: 'up' },
    policies: [
      { name: 'api', mode: 'enforce', limits: { max: 3, timeWindow: HOUR }, lastHour: { admitted: 3, refused: 2, wouldRefuse: 0 } },
      { name: 'trial', mode: 'dry-run', lastHour: { admitted: 3, refused: 0, wouldRefuse: 1 } },
      { name: 'plan', limits: { max: 'per-request' } },
      { name: 'slots', lastHour: { admitted: 1, queued: 1 }, waiting: 1, inFlight: 1 }
    ]
  })
  t.match(overview.refusals, [{ key: 'b', policy: 'trial', reason: 'limit', dryRun: true }, { key: 'a', dryRun: false }])
  t.strictSame(overview.policies[0].routes, ['GET /items'])
  await slot.release()
  await (await waiter).release()
})

tap.test('the history holds the last hour, whatever the clock does', async t => {
  const time = fakeTime(t)
  const { get, send } = await appWithDashboard(t, { overrides: false })
  const admitted = async () => sum((await get('policy?policy=api')).history.admitted)
  await send('api', 'a', 1)
  time.set(START + 30 * MINUTE)
  await send('api', 'b', 2)
  time.set(START + 29 * MINUTE)
  t.equal(await admitted(), 3)
  time.set(START + 61 * MINUTE)
  const { history } = await get('overview')
  t.strictSame([history.admitted.length, history.stepMs], [60, MINUTE])
  t.equal(history.admitted.indexOf(2), Math.floor((START + 30 * MINUTE - history.from) / MINUTE))
  t.equal(await admitted(), 2)
  time.set(START + 1e6 * MINUTE)
  t.equal(await admitted(), 0)
})

tap.test('a look-up says why a key is refused and until when, and guesses no limit', async t => {
  fakeTime(t)
  const policies = { api: API, login: API, plan: { ...API, max: request => request?.max ?? 1 }, unused: API }
  const { app, post, send } = await appWithDashboard(t, { policies })
  await send('api', 'a', 4)
  await send('plan', 'a', 7, { request: { max: 100 } })
  await app.limiter.block('login', 'a', '1 hour')
  const { policies: [api, login, plan, unused] } = (await post('lookup', { key: 'a' })).json()
  t.match(api, { used: 3, max: 3, reason: 'limit', retryAfterMs: HOUR })
  t.match(login, { reason: 'blocked', blockedMs: HOUR })
  t.strictSame(plan, { policy: 'plan', key: 'a', hashed: false, mode: 'enforce', used: 7, resetMs: HOUR, blockedMs: 0 })
  t.match(unused, { used: 0, reason: undefined })
})

tap.test('a key that is listed by its hash can be looked up, suspended and reset', async t => {
  const { post, send } = await appWithDashboard(t)
  await send('api', 'zoë', 2)
  const [{ key }] = (await post('scan', { policy: 'api' })).json().heaviest
  t.match((await post('lookup', { key })).json(), { policies: [{ hashed: true, used: 2 }] })
  t.equal((await post('block', { policy: 'api', key, duration: '1 hour' })).statusCode, 400, 'since it would lock out nobody')
  await post('reset', { policy: 'api', key })
  t.equal(await send('api', 'zoë', 2), 0)
  await post('override', { policy: 'api', key, values: { max: 0 } })
  t.equal(await send('api', 'zoë'), 1)
})

tap.test('an address is found where it stood in for a missing key, and under its subnet', async t => {
  const policies = { api: API, user: { ...API, keyGenerator: () => undefined } }
  const { app, post } = await appWithDashboard(t, { policies }, {}, app => { app.get('/', { config: { rateLimit: ['api', 'user'] } }, async () => '') })
  const usedBy = async key => (await post('lookup', { key })).json().policies.filter(({ used }) => used > 0)
  for (const remoteAddress of ['203.0.113.7', '2001:db8::1']) await app.inject({ url: '/', remoteAddress })
  t.match(await usedBy('203.0.113.7'), [{ policy: 'api', key: '203.0.113.7' }, { policy: 'user', key: '~ip:203.0.113.7' }])
  await post('override', { policy: 'api', key: '2001:db8::2', values: { max: 9 } })
  t.match(await usedBy('2001:db8::3'), [{ policy: 'api', max: 9, override: { values: { max: 9 } } }])
})

tap.test('bad input gets an error that names the cause, and changes nothing', async t => {
  const { app, get, post } = await appWithDashboard(t)
  const values = { max: 0 }
  for (const [route, body, status, message] of [
    ['override', { policy: 'api', values }, 400, 'either a key, or "everybody": true'],
    ['override', { policy: 'api', values, key: 'a', everybody: true }, 400, 'either a key'],
    ['override', { policy: 'api', values, key: null }, 400, 'the key is null'],
    ['override', { policy: 'api', values, key: 'a', duraton: '1 hour' }, 400, 'duration'],
    ['override', { policy: 'api', values: { max: -1 }, key: 'a' }, 400, 'values.max'],
    ['reset', { policy: 'apo', key: 'a' }, 404, 'apo'],
    ['scan', {}, 404, 'policy'],
    ['lookup', { key: '' }, 400, 'key'],
    ['lookup', [], 400, 'an object']
  ]) {
    const response = await post(route, body)
    t.match([response.statusCode, response.json().message], [status, message], JSON.stringify(body))
  }
  t.match(await get('policy?policy=__proto__'), { code: 'FST_LIMITER_UNKNOWN_POLICY' })
  t.strictSame(await app.limiter.overrides(), [])
})

tap.test('without overrides the rest works', async t => {
  const { get, post } = await appWithDashboard(t, { overrides: false })
  t.match(await get('overrides'), { enabled: false })
  t.match((await post('override', { policy: 'api', key: 'a', values: { max: 1 } })).json().message, 'overrides: true')
  t.equal((await post('block', { policy: 'api', key: 'a', duration: '1 hour' })).statusCode, 200)
  t.match((await post('lookup', { key: 'a' })).json().policies, [{ reason: 'blocked' }])
})

tap.test('in an outage it says so, and keeps estimates out of the curve', async t => {
  const store = createStore({ update: async () => { throw new Error('no route to host') } })
  const { get, post, send } = await appWithDashboard(t, { store, overrides: false, policies: { api: API, strict: { ...API, onStoreError: 'reject' } } })
  await send('api', 'a')
  t.match(await get('overview'), { health: { store: 'down', error: 'no route to host' } })
  t.equal((await get('policy?policy=api')).curve.requests, 0)
  t.match((await post('lookup', { key: 'a' })).json(), { policies: [{ policy: 'api', degraded: true }], failed: [{ policy: 'strict' }] })
  t.equal((await post('reset', { policy: 'api', key: 'a' })).statusCode, 503)
})

tap.test('only a scan goes through the keys, and those that overlap are one', async t => {
  let scansAsked = 0
  const { app, get, post, send } = await appWithDashboard(t, {}, {}, app => app.addHook('onRoute', route => {
    const { url, handler } = route
    if (url.endsWith('/scan')) route.handler = (request, reply) => ++scansAsked && handler(request, reply)
  }))
  await send('api', 'light', 1)
  await send('api', 'heavy', 3)
  await app.limiter.block('api', 'locked', '1 hour')
  const { list } = app.limiter
  let passes = 0
  app.limiter.list = async (policy, options) => {
    if (options.key === undefined) {
      passes++
      await until(() => scansAsked === 3)
    }
    return list(policy, options)
  }
  await Promise.all([...['overview', 'overrides', 'policy?policy=api'].map(get), post('lookup', { key: 'heavy' })])
  t.equal(passes, 0)
  const [scan] = await Promise.all([1, 2, 3].map(() => post('scan', { policy: 'api' })))
  t.equal(passes, 2, 'one for the heaviest, and one for the lockouts')
  t.match(scan.json(), { heaviest: [{ key: 'heavy', used: 3 }, { key: 'light' }], lockedOut: [{ key: 'locked' }] })
})

tap.test('what it keeps does not grow with the keys', async t => {
  const { get, send } = await appWithDashboard(t, { policies: { api: { ...API, max: 1 } } })
  for (let key = 0; key < 2000; key++) await send('api', key, 2)
  const { refusals } = await get('overview')
  t.strictSame(refusals.map(({ key }) => Number(key)), Array.from({ length: 20 }, (_, age) => 1999 - age))
  t.ok((await get('policy?policy=api')).curve.points.length < 5)
})

tap.test('the manual lists every route', async t => {
  const routes = []
  await appWithDashboard(t, {}, {}, app => app.addHook('onRoute', route => { routes.push(route) }))
  const manual = readFileSync(new URL('../../docs/dashboard.md', import.meta.url), 'utf8')
  const names = routes.filter(({ method, url }) => method !== 'HEAD' && url.includes('/api/')).map(({ method, url }) => `${method} ${url.split('/api/')[1]}`)
  t.strictSame([...manual.matchAll(/`((?:GET|POST) [\w-]+)/g)].map(([, name]) => name).sort(), names.sort())
})
