// However a request reaches a budget, it meets the same slots and the same queue.
import limiter from 'fastify-limiter'
import compat from 'fastify-limiter/compat'
import tap from 'tap'
import { bareApp, limit, limitedApp, ok, statuses } from '../helpers/http-app.js'
import { deferred } from '../helpers/http-sockets.js'
import { until } from '../helpers/redis-server.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap)
const head = url => ({ method: 'HEAD', url })
const slot = fields => ({ algorithm: 'concurrency', max: 1, keyGenerator: () => 'all', ...fields })
const queuedSlot = () => slot({ queue: { max: 5 } })
const total = (app, figure) => Object.values(app.limiter.stats()).reduce((sum, stats) => sum + stats[figure], 0)

/** Each declares routes that share an inline policy, made by `policy()`, and gives requests that reach it in different ways. */
const WAYS = {
  'the HEAD that Fastify adds': (app, policy, handler) => {
    app.get('/', limit(policy()), handler)
    return ['/', '/', head('/'), head('/')]
  },
  'a hand-written HEAD': (app, policy, handler) => {
    app.head('/', limit(policy()), handler).get('/', limit(policy()), handler)
    return ['/', '/', head('/'), head('/')]
  },
  "a scope's root": (app, policy, handler) => {
    app.register(async scope => scope.get('/', limit(policy()), handler), { prefix: '/api' })
    return ['/api', '/api/', head('/api'), head('/api/')]
  },
  'a list': (app, policy, handler) => {
    app.get('/', limit([{ max: 100 }, policy()]), handler)
    return ['/', head('/'), '/', head('/')]
  },
  'a later hook': (app, policy, handler) => {
    app.get('/', limit({ ...policy(), hook: 'preHandler' }), handler)
    return ['/', '/', head('/'), head('/')]
  },
  'a route that setRateLimit planned again': (app, policy, handler) => {
    app.get('/', limit(policy()), handler).setRateLimit({ max: 100 })
    return ['/', '/', head('/'), head('/')]
  }
}

/** Sends all at once, and holds the handlers until each of the others shows in the stats' `figure`. */
async function together (app, declare, figure) {
  const held = deferred()
  let [running, most] = [0, 0]
  const requests = declare(async () => {
    most = Math.max(most, ++running)
    await held.promise
    running--
    return 'done'
  })
  const answers = Promise.all(requests.map(request => app.inject(request)))
  await until(() => running + total(app, figure) === requests.length)
  held.resolve()
  return { statuses: (await answers).map(({ statusCode }) => statusCode).sort(), most }
}

for (const [way, declare] of Object.entries(WAYS)) {
  test(`one slot and one queue, through ${way}`, async (t, { newStore, time }) => {
    time.restore()
    const queued = await limitedApp(t, { store: newStore(), global: false })
    t.same(await together(queued, handler => declare(queued, queuedSlot, handler), 'waiting'), { statuses: [200, 200, 200, 200], most: 1 })
    const plain = await limitedApp(t, { store: newStore(), global: false })
    t.same(await together(plain, handler => declare(plain, slot, handler), 'rejected'), { statuses: [200, 429, 429, 429], most: 1 })
  })
}

test('GET and HEAD wait in one queue for a window', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, global: false })
  app.get('/', limit({ max: 1, timeWindow: 1000, queue: { max: 5 } }), ok)
  await app.ready()
  const answers = Promise.all(['/', '/', head('/')].map(request => app.inject(request).then(({ statusCode }) => statusCode)))
  await until(() => total(app, 'waiting') === 2)
  await time.advance(1000)
  t.equal(total(app, 'waiting'), 1)
  await time.advance(1000)
  t.same(await answers, [200, 200, 200])
})

tap.test('not-found handlers that share a config object have a budget each', async t => {
  const app = await limitedApp(t, { global: false })
  const options = limit({ max: 1 })
  for (const prefix of ['/a', '/b']) app.register(async scope => scope.setNotFoundHandler(options, ok), { prefix })
  t.same(await statuses(app, ['/a/x', '/b/x', '/a/y', '/b/y']), [200, 200, 429, 429])
})

tap.test('routes that share a policy each call their own functions', async t => {
  const app = bareApp(t).register(limiter, { global: false })
  const upTo = max => limit({ max: () => max, errorResponseBuilder: () => ({ max }) })
  for (const max of [1, 3]) app.get('/', { constraints: { version: `${max}.0.0` }, ...upTo(max) }, ok)
  const version = major => ({ url: '/', headers: { 'accept-version': `${major}.x` } })
  t.same(await statuses(app, [1, 1, 3, 3].map(version)), [200, 429, 200, 200])
  for (const max of [3, 1]) t.same((await app.inject(version(max))).json(), { max })
})

for (const [entry, plugin] of Object.entries({ limiter, compat })) {
  tap.test(`a call from code with a request takes the functions of that request's route (${entry})`, async t => {
    const app = bareApp(t).register(plugin, { global: false })
    async function ask (request) {
      const [{ key, max }] = await app.limiter.usage('GET /', request)
      const others = await Promise.all(['peek', 'tryAcquire'].map(call => app.limiter[call]('GET /', key, { request })))
      return [key, max, ...others.map(({ max }) => max)]
    }
    const upTo = max => limit({ max: () => max, keyGenerator: () => `up to ${max}` })
    for (const max of [1, 3]) app.get('/', { constraints: { version: `${max}.0.0` }, ...upTo(max) }, ask)
    for (const max of [1, 3]) t.same((await app.inject({ url: '/', headers: { 'accept-version': `${max}.x` } })).json(), [`up to ${max}`, max, max, max])
    t.has(await app.limiter.peek('GET /', 'key', { request: {} }), { max: 1 }, "what is no request of a route gets the first route's")
  })
}

tap.test('in compat, a scope\'s root has one queue', async t => {
  const app = await bareApp(t).register(compat, { global: false })
  const declare = handler => {
    app.register(async scope => scope.get('/', limit(queuedSlot()), handler), { prefix: '/api' })
    return ['/api', '/api', '/api/', '/api/'].map(head)
  }
  t.same(await together(app, declare, 'waiting'), { statuses: [200, 200, 200, 200], most: 1 })
})

tap.test('in compat, hooks that are made for each request share one queue', async t => {
  const app = await bareApp(t).register(compat, { global: false })
  const declare = handler => {
    app.get('/', { preHandler: (request, reply) => app.rateLimit(queuedSlot())(request, reply) }, handler)
    return ['/', '/', '/']
  }
  t.same(await together(app, declare, 'waiting'), { statuses: [200, 200, 200], most: 1 })
})

tap.test('in compat, checks that are made in a handler each call their own functions', async t => {
  const app = await bareApp(t).register(compat, { global: false })
  const check = (request, user, max) => app.createRateLimit({ max: () => max, keyGenerator: async () => user })(request)
  app.get('/', request => Promise.all([check(request, 'ann', 2), check(request, 'bob', 5)]))
  await app.inject('/')
  t.match((await app.inject('/')).json(), [{ key: 'ann', max: 2, remaining: 0 }, { key: 'bob', max: 5, remaining: 3 }])
})
