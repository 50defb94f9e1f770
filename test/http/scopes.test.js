import limiter from 'fastify-limiter'
import tap from 'tap'
import { bareApp, limit, limitedApp, ok, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const policies = Object.fromEntries(['flood', 'usual', 'outer', 'inner', 'own'].map(name => [name, perMinute(100)]))
const applied = async request => Object.keys(request.rateLimit).join()
const bodies = async (app, urls) => (await responses(app, urls)).map(({ body }) => body)

tap.test('the most specific choice wins', async t => {
  const app = await limitedApp(t, { policies, always: 'flood', defaultPolicy: 'usual' })
  app.register(async outer => {
    outer.setRateLimit('outer').get('/outer', applied)
    outer.register(async silent => silent.get('/silent', applied))
    outer.register(async inner => inner.setRateLimit(['inner']).get('/inner', applied).get('/own', limit('own'), applied))
    outer.register(async off => off.setRateLimit(false).get('/off', applied).get('/on-again', limit('own'), applied))
  })
  app.register(async sibling => sibling.get('/sibling', applied))
  t.same(
    await bodies(app, ['/outer', '/silent', '/inner', '/own', '/off', '/on-again', '/sibling']),
    ['flood,outer', 'flood,outer', 'flood,inner', 'flood,own', '', 'flood,own', 'flood,usual']
  )
})

test('setRateLimit covers the routes and scopes declared before it, at any stage', async (t, { store }) => {
  const app = await limitedApp(t, { store })
  app.register(async scope => {
    scope.get('/route', ok)
    await scope.register(async child => child.get('/child', ok))
    scope.setRateLimit({ max: 2, hook: 'preHandler' })
  })
  t.same(await statuses(app, ['/route', '/child', '/route', '/child', { method: 'HEAD', url: '/route' }]), [200, 200, 429, 429, 429])
})

test('scopes at one prefix keep their inline budgets apart', async (t, { store }) => {
  const app = await limitedApp(t, { store })
  for (const url of ['/a', '/b']) app.register(async scope => scope.setRateLimit({ max: 1 }).get(url, ok))
  t.same(await statuses(app, ['/a', '/b', '/a', '/b']), [200, 200, 429, 429])
})

tap.test('a wrong call of setRateLimit throws', async t => {
  const app = await limitedApp(t, { policies })
  t.throws(() => app.setRateLimit(), /was given undefined/)
  t.throws(() => app.setRateLimit([]), /would limit nothing/)
  t.throws(() => app.setRateLimit('outre'), /setRateLimit in scope '\/' is 'outre'.*'outer'/)
  app.setRateLimit('outer')
  t.throws(() => app.setRateLimit('inner'), /called twice/)
  await app.ready()
  t.throws(() => app.setRateLimit('inner'), /after the app was ready/)
})

tap.test("a second registration in the first one's scope stops start-up", async t => {
  const child = async scope => { await scope.register(limiter) }
  for (const [name, first, second] of [['same scope', limiter, limiter], ['inside', limiter, child], ['around', child, limiter]]) {
    const app = bareApp(t).register(first).register(second)
    await t.rejects(app.ready(), { code: 'FST_LIMITER_NESTED', message: /always.*setRateLimit/ }, name)
  }
})

test('sibling scopes register their own, and share no unnamed budget in one store', async (t, { newStore }) => {
  for (const prefixes of [['/one', '/two'], ['', ''], ['/same', '/same']]) {
    const app = bareApp(t)
    const store = newStore()
    for (const [index, prefix] of prefixes.entries()) {
      app.register(async scope => {
        await scope.register(limiter, { store, max: 1, always: { max: 2 } })
        scope.get(`/${index}`, ok)
        scope.register(async inner => inner.setRateLimit({ max: 1 }).get(`/${index}/inner`, ok))
      }, { prefix })
    }
    app.get('/outside', ok)
    const urls = prefixes.flatMap((prefix, index) => [`${prefix}/${index}`, `${prefix}/${index}/inner`])
    t.same(await statuses(app, [...urls, ...urls, '/outside', '/outside']), [...times(4, 200), ...times(4, 429), 200, 200], prefixes.join())
  }
})

test('a request without a route gets always and the default', async (t, { store }) => {
  const app = await limitedApp(t, { store, policies: { flood: perMinute(3), usual: perMinute(2) }, always: 'flood', defaultPolicy: 'usual' })
  app.get('/own', limit({ max: 100 }), ok)
  t.same(await statuses(app, ['/a', { method: 'POST', url: '/own' }, '/c', '/own', '/own']), [404, 404, 429, 200, 429])
})

tap.test('a request without a route skips the policies of later stages', async t => {
  const app = await limitedApp(t, { max: 1, hook: 'preHandler', keyGenerator: request => request.user.id })
  t.same(await statuses(app, ['/a', '/b']), [404, 404])
})

test('a not-found handler may choose for itself', async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 1 })
  for (const [prefix, choice] of [['/two', { max: 2 }], ['/off', false], ['/late', { hook: 'preHandler' }]]) {
    app.register(async scope => scope.setNotFoundHandler(limit(choice), (request, reply) => reply.code(404).send()), { prefix })
  }
  t.same(await statuses(app, [...times(3, '/two/x'), ...times(2, '/off/x'), ...times(2, '/x')]), [404, 404, 429, 404, 404, 404, 429])
  t.match((await app.inject('/late/x')).json(), { statusCode: 500, message: "takes only 'onRequest' policies" })
})

test('callNotFound charges once', async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 2 })
  app.get('/', (request, reply) => reply.callNotFound())
  t.same(await statuses(app, times(3, '/')), [404, 404, 429])
})
