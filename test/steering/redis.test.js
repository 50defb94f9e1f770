// The calls for running the limiter, on each Redis client, on Cluster, and in an outage.
import { RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { clientFor, ignore, newPrefix, OUTAGE_TIMEOUT_MS, serverFor, times, watchStore } from '../helpers/redis-apps.js'
import { CLIENTS, closeClient } from '../helpers/redis-clients.js'
import { startCluster, startRedis, until } from '../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const [server, cluster] = await Promise.all([startRedis(), startCluster()])
tap.teardown(() => Promise.all([server.stop(), cluster.stop()]))

const places = { single: { host: server.host, port: server.port }, nodes: cluster.nodes }
const policies = { api: { max: 1000, timeWindow: '1 hour' }, other: { max: 1000, timeWindow: '1 hour' } }
const steered = (t, client, prefix, timeout = PATIENT_TIMEOUT) => limiterFor(t, new RedisStore({ client, prefix, timeout }), policies, { overrides: true })

for (const [name, connect] of Object.entries({ ...CLIENTS.single, ...CLIENTS.cluster })) {
  tap.test(`${name} overrides, lists and resets`, async t => {
    const client = (await connect(places)).on('error', ignore)
    t.teardown(() => closeClient(client))
    const prefix = newPrefix()
    const [one, other] = [steered(t, client, prefix), steered(t, client, prefix)]
    t.strictSame(await one.list('api'), [], 'as the first call')

    await times(20, key => [one, other][key % 2].override('api', { max: 5 }, { key: `vip ${key}` }))
    t.match(await steered(t, client, prefix).tryAcquire('other', 'key'), { allowed: true })
    t.match(await steered(t, client, prefix).peek('api', 'vip 19'), { max: 5 })
    await times(300, key => one.charge('api', key, key + 1))
    t.strictSame((await other.list('api', { limit: 500 })).map(({ used }) => used), Array.from({ length: 300 }, (_, place) => 300 - place))
    await other.resetAll('api')
    t.strictSame([(await one.list('api')).length, (await one.list('other')).length], [0, 1])
    await other.resetAll()
    t.strictSame([(await one.list('other')).length, (await one.overrides()).length], [0, 20])
  })
}

tap.test('neither a prefix nor a keyPrefix is a pattern', async t => {
  const spellings = ['ab', 'a*', 'a?', 'a[b]', 'a\\b', 'a', '', 'a\u00e9']
  const client = clientFor(t, server, { db: 5 })
  const limiters = spellings.flatMap(text => [steered(t, client, text), steered(t, clientFor(t, server, { db: 6, keyPrefix: text }), 'p:')])
  for (const [index, limiter] of limiters.entries()) await limiter.charge('api', `key ${index}`, 1)
  for (const [index, limiter] of limiters.entries()) {
    t.strictSame((await limiter.list('api')).map(({ key }) => key), [`key ${index}`])
    await limiter.resetAll()
    t.strictSame(await limiter.list('api'), [])
  }
})

tap.test('in an outage peek is an estimate, charge and settle arrive later, and the rest reject', async t => {
  const server = await serverFor(t)
  const client = clientFor(t, server)
  await client.ping()
  const limiter = steered(t, client, 'app:', OUTAGE_TIMEOUT_MS / 2)
  const { reaches } = watchStore(limiter)
  await until(async () => !(await limiter.peek('api', 'key')).degraded)
  const job = await limiter.acquire('api', 'key', { cost: 10 })
  server.freeze()
  await reaches('down')

  await limiter.charge('api', 'key', 5)
  await job.settle('api', 30)
  t.match(await limiter.peek('api', 'key'), { used: 35, degraded: true })
  t.match(await limiter.health(), { store: 'down' })
  await Promise.all([limiter.list('api'), limiter.resetAll('other'), limiter.pause('other', 'key', '1 hour')]
    .map(call => t.rejects(call, { code: 'FST_LIMITER_STORE_UNAVAILABLE' })))
  t.match(await limiter.tryAcquire('other', 'key'), { allowed: false }, 'the pause holds in this process')

  server.thaw()
  await reaches('up')
  t.match(await limiter.list('api'), [{ key: 'key', used: 35 }])
})
