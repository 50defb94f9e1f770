import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { asUser, byUser, limit, limitedApp, ok, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { mapBackend, onEveryStore, PATIENT_TIMEOUT } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const remaining = async (app, policy = 'default') => (await app.limiter.peek(policy, '127.0.0.1')).remaining

async function settleAsAsked (request) {
  for (const cost of [request.query.cost].flat()) await request.rateLimit.settle('default', Number(cost))
  return request.rateLimit.default.cost
}

test('request.rateLimit has the result of each policy that has run', async (t, { store }) => {
  const policies = { early: perMinute(10, { cost: 2 }), late: perMinute(5, { hook: 'preHandler' }), exempt: perMinute(1, { allowList: ['ann'] }) }
  const app = await limitedApp(t, { store, policies, always: Object.keys(policies), keyGenerator: byUser })
  let before
  app.get('/', { preValidation: async request => { before = Object.keys(request.rateLimit) } }, async request => request.rateLimit)
  const common = { allowed: true, resetMs: 60_000, retryAfterMs: 0, degraded: false, key: 'ann' }
  t.strictSame((await app.inject(asUser('ann'))).json(), {
    early: { ...common, policy: 'early', max: 10, used: 2, remaining: 8, cost: 2 },
    late: { ...common, policy: 'late', max: 5, used: 1, remaining: 4, cost: 1 }
  })
  t.same(before, ['early'])
})

test('the error handler sees the refusal in request.rateLimit', async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 1 })
  app.setErrorHandler(async (_error, request) => request.rateLimit.default)
  t.has((await responses(app, ['/', '/']))[1].json(), { allowed: false, reason: 'limit', remaining: 0, retryAfterMs: 60_000 })
})

test('settle corrects the estimate up or down, and the last word counts', async (t, { newStore }) => {
  for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket']) {
    const app = await limitedApp(t, { store: newStore(), algorithm, max: 100, cost: 10 })
    app.get('/', settleAsAsked)
    const seen = []
    for (const query of ['cost=3', 'cost=25', 'cost=0', 'cost=40&cost=2&cost=2']) seen.push([(await app.inject(`/?${query}`)).json(), await remaining(app)])
    t.same(seen, [[3, 97], [25, 72], [0, 72], [2, 70]], algorithm)
  }
})

test('an overdraft delays later requests', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, algorithm: 'token-bucket', max: 10, refill: 1, timeWindow: '1s' })
  app.get('/', settleAsAsked)
  const [, refused] = await responses(app, ['/?cost=30', '/?cost=1'])
  t.has(refused.headers, { 'retry-after': '21', 'x-ratelimit-remaining': '0' })
  await time.advance(21_000)
  t.same(await statuses(app, ['/?cost=1']), [200])
})

test('countWhen gives back the settled cost', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 100, cost: 10, countWhen: request => 'counts' in request.query })
  app.get('/', settleAsAsked)
  await responses(app, ['/?cost=30&counts', '/?cost=4', '/?cost=20'])
  await time.settle()
  t.equal(await remaining(app), 70)
})

test('reset forgets the failures of a user who logs in, and nothing later', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 3, countWhen: (request, reply) => reply.statusCode === 401 })
  app.get('/wrong', (request, reply) => reply.code(401).send())
  app.get('/right', async request => {
    await request.rateLimit.reset('default')
    await app.inject('/wrong')
    return 'welcome'
  })
  await responses(app, ['/wrong', '/wrong', '/right'])
  await time.settle()
  t.equal(await remaining(app), 2)
})

test('reset reaches the budget of a request that had no key', async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 1, keyGenerator: byUser })
  app.get('/', request => request.rateLimit.reset('default').then(ok))
  t.same(await statuses(app, times(2, '/')), [200, 200])
})

tap.test('settle works after callNotFound, which changes the route', async t => {
  const app = await limitedApp(t, { policies: { api: perMinute(10, { cost: 5 }) } })
  app.addHook('onSend', request => request.rateLimit.settle('api', 1))
  app.get('/', limit('api'), (request, reply) => reply.callNotFound())
  t.same([await statuses(app, ['/']), await remaining(app, 'api')], [[404], 9])
})

tap.test('a wrong call throws at once, and a call for an exempt client does nothing', async t => {
  const policies = { api: perMinute(10), other: perMinute(10), slots: { algorithm: 'concurrency', max: 1 }, exempt: perMinute(() => Infinity) }
  const app = await limitedApp(t, { policies })
  app.get('/', limit(['api', 'slots', 'exempt']), async ({ rateLimit }) => {
    t.throws(() => rateLimit.settle('apj', 1), /Did you mean 'api'/)
    t.throws(() => rateLimit.reset('other'), /does not apply to this route/)
    t.throws(() => rateLimit.settle('slots', 1), /makes no sense/)
    for (const cost of [-1, 0.5, NaN, '', undefined]) t.throws(() => rateLimit.settle('api', cost), /the cost given to settle/)
    return Promise.all([rateLimit.settle('exempt', 5), rateLimit.reset('exempt')]).then(ok)
  })
  t.same(await statuses(app, ['/']), [200])
})

tap.test('an outage does not fail a request whose work is done', async t => {
  const backend = mapBackend()
  const app = await limitedApp(t, { store: createStore({ update: (...args) => backend.update(...args) }, { timeout: PATIENT_TIMEOUT }) })
  app.get('/', async ({ rateLimit }) => {
    backend.update = () => Promise.reject(new Error('down'))
    await rateLimit.settle('default', 5)
    await rateLimit.reset('default')
    return 'done'
  })
  t.same(await statuses(app, ['/']), [200])
})

tap.test('no policy can take the name of a method', async t => {
  for (const name of ['settle', 'reset']) await t.rejects(limitedApp(t, { policies: { [name]: perMinute(1) } }), { code: 'FST_LIMITER_INVALID_OPTION' }, name)
})

test('a request that resets its concurrency policy leaves no slot taken', async (t, { store }) => {
  const app = await limitedApp(t, { store, algorithm: 'concurrency', max: 1 })
  app.get('/', async request => {
    await request.rateLimit.reset('default')
    return 'ok'
  })
  t.strictSame(await statuses(app, times(3, '/')), [200, 200, 200])
  t.equal(await remaining(app), 1)
})
