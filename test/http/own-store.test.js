// A policy's own store.
import fastifyRedis from '@fastify/redis'
import limiter, { createStore } from 'fastify-limiter'
import tap from 'tap'
import { bareApp, limit, limitedApp, ok, perMinute, statuses, times } from '../helpers/http-app.js'
import { clientFor, serverFor } from '../helpers/redis-apps.js'
import { until } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../helpers/stores.js'

tap.test("'redis' and 'memory' each stand for one store, whichever the limiter has", async t => {
  const client = clientFor(t, await serverFor(t))
  for (const store of ['redis', 'memory']) {
    await client.flushall()
    const app = bareApp(t).register(fastifyRedis, { client })
    const policies = { shared: perMinute(9, { store: 'redis' }), local: perMinute(9, { store: 'memory' }), plain: perMinute(9) }
    await app.register(limiter, { store, policies, always: Object.keys(policies) })
    await app.get('/', limit({ max: 9, store: 'redis' }), ok).inject('/')
    const expected = ['GET /', 'shared', ...store === 'redis' ? ['plain'] : []].sort()
    const inRedis = async () => (await client.keys('*127.0.0.1*')).map(key => /}:([^:]*)/.exec(key)[1]).sort()
    await until(async () => (await inRedis()).length >= expected.length)
    t.strictSame(await inRedis(), expected, store)
  }
})

tap.test('what one store charged is given back when another refuses', async t => {
  const store = createStore(mapBackend(), { timeout: PATIENT_TIMEOUT })
  const app = await limitedApp(t, { policies: { burst: perMinute(1) } })
  app.get('/', limit([{ max: 9, store }, 'burst']), ok)
  t.same(await statuses(app, [...times(2, '/'), { method: 'HEAD', url: '/' }]), [200, 429, 429])
  await until(async () => (await app.limiter.peek('GET /', '127.0.0.1')).used === 1)
})

tap.test("'redis' without a client stops start-up, and names the policy", async t => {
  await t.rejects(limitedApp(t, { policies: { api: perMinute(1, { store: 'redis' }) } }),
    { code: 'FST_LIMITER_NO_REDIS', message: "options.policies.api.store is 'redis'" })
})
