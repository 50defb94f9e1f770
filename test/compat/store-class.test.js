// A `store` class. differential.test.js compares its answers with those of @fastify/rate-limit.
import peer from '@fastify/rate-limit'
import compat from 'fastify-limiter/compat'
import tap from 'tap'
import { bareApp, limit, ok, perMinute, statuses, times } from '../helpers/http-app.js'

/** Notes each call in `calls`, and counts all keys together. */
const storeClass = (calls = []) => class Counter {
  current = 0

  constructor ({ max, timeWindow, routeInfo, table }) {
    calls.push({ max, timeWindow, table, method: routeInfo?.method, url: routeInfo?.url, config: routeInfo?.config?.rateLimit })
  }

  incr (key, done, timeWindow, max) {
    calls.push([key, timeWindow, max])
    setImmediate(() => key === 'down' ? done(new Error('no database')) : done(null, { current: ++this.current, ttl: 5000 }))
  }

  child (options) {
    return new Counter(options)
  }
}

tap.test('the class gets the calls that @fastify/rate-limit makes', async t => {
  const found = []
  for (const plugin of [peer, compat]) {
    const calls = []
    const app = await bareApp(t).register(plugin, { store: storeClass(calls), global: false, keyGenerator: request => request.query.key ?? 7 })
    app.get('/own', limit({ max: 1, timeWindow: '2 seconds', table: 'limits' }), ok)
    app.get('/top', { onRequest: app.rateLimit() }, ok).get('/hook', { onRequest: app.rateLimit({ max: 3 }) }, ok)
    app.get('/skip', limit({ skipOnError: true }), ok)
    found.push({ calls, statuses: await statuses(app, ['/own', '/own?key={é}', '/top', '/hook', '/top?key=down', '/skip?key=down']) })
  }
  t.strictSame(found[1], found[0])
  t.strictSame(found[1].statuses, [200, 429, 200, 200, 500, 200])
})

tap.test('what a class cannot do is an error, unless that policy has a store of its own', async t => {
  const store = storeClass()
  for (const options of [{ algorithm: 'sliding-log' }, { cost: 2 }, { overrides: true }, { policies: { api: perMinute(1) } }]) {
    await t.rejects(bareApp(t).register(compat, { store, ...options }).ready(), { code: 'FST_LIMITER_INVALID_OPTION', message: /class/ })
  }
  const app = await bareApp(t).register(compat, { store, policies: { api: perMinute(1, { store: 'memory' }) } })
  t.throws(() => app.get('/queue', limit({ queue: { max: 1 } }), ok), /has queue, which a store class cannot do/)
  app.get('/', limit(['default', 'api']), ok).get('/bucket', limit({ algorithm: 'token-bucket', max: 1, store: 'memory' }), ok)
  t.same(await statuses(app, [...times(2, '/'), ...times(2, '/bucket')]), [200, 429, 200, 429])
  await t.rejects(app.limiter.reset('default', 'ann'), /a store class can only count/)
})
