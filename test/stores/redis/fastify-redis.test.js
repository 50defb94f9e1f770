import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import plugin, { RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { bareApp, capturedLog } from '../../helpers/http-app.js'
import { clientFor, limiterFor, serverFor } from '../../helpers/redis-apps.js'
import { until } from '../../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../../helpers/stores.js'

const server = await serverFor(tap)
const address = { host: server.host, port: server.port }
const limit = { max: 1, timeWindow: '1 hour' }
tap.beforeEach(() => server.command('FLUSHALL'))

function newApp (t) {
  const app = Fastify()
  t.teardown(() => app.close())
  return app
}

async function countsInRedis (t, app) {
  app.get('/', async () => 'ok')
  // The default timeout is short, so on a busy machine the first requests may be counted in memory.
  await until(async () => await app.inject('/') && server.command('KEYS', '*{127.0.0.1}*').then(keys => keys.length > 0))
  t.equal((await app.inject('/')).statusCode, 429)
}

tap.test("store: 'redis' takes the client of @fastify/redis, without await", async t => {
  const app = newApp(t)
  app.register(fastifyRedis, address)
  app.register(plugin, { ...limit, store: 'redis' })
  await countsInRedis(t, app)
})

tap.test('redis: client takes a namespace', async t => {
  const app = newApp(t)
  await app.register(fastifyRedis, { ...address, namespace: 'limits' })
  await app.register(plugin, { ...limit, redis: app.redis.limits })
  await countsInRedis(t, app)
})

tap.test("the app leaves the user's own client open", async t => {
  const client = clientFor(t, server)
  const app = newApp(t)
  await app.register(plugin, { ...limit, redis: client })
  await countsInRedis(t, app)
  await app.close()
  t.equal(await client.ping(), 'PONG')
})

tap.test("store: 'redis' without a client stops start-up", async t => {
  const code = 'FST_LIMITER_NO_REDIS'
  await t.rejects(newApp(t).register(plugin, { store: 'redis' }).ready(), { code, message: /Register @fastify\/redis first/ })

  const app = newApp(t).register(fastifyRedis, { ...address, namespace: 'limits' })
  await t.rejects(app.register(plugin, { store: 'redis' }).ready(), { code, message: /of a namespace: redis: app\.redis\.name/ })
})

tap.test('a slot that is held as the app closes is given back before @fastify/redis quits', async t => {
  const app = newApp(t)
  await app.register(fastifyRedis, address)
  const policies = { slots: { algorithm: 'concurrency', max: 1 } }
  const observer = limiterFor(t, clientFor(t, server), policies)
  const slotsTaken = async () => (await observer.peek('slots', server.host)).used
  const store = new RedisStore({ client: app.redis, prefix: observer.prefix, timeout: PATIENT_TIMEOUT })
  await app.register(plugin, { policies, defaultPolicy: 'slots', store })
  let closing
  app.get('/', async (_request, reply) => {
    closing = app.close()
    reply.header('connection', 'close')
    return slotsTaken()
  })
  const response = await fetch(await app.listen({ host: server.host, port: 0 }))
  t.equal(await response.json(), 1)
  await closing
  t.equal(await slotsTaken(), 0)
})

tap.test('an app closes while Redis is dead', async t => {
  const own = await serverFor(t)
  const app = newApp(t)
  await app.register(fastifyRedis, { host: own.host, port: own.port, disconnectTimeout: 0 })
  app.redis.on('error', () => {})
  await app.register(plugin, { ...limit, store: 'redis' })
  app.get('/', async () => 'ok')
  await own.kill()
  await until(() => app.redis.status === 'reconnecting')
  t.equal((await app.inject('/')).statusCode, 200)
  await t.resolves(app.close())
})

tap.test('wrong options of a RedisStore are named', async t => {
  const client = clientFor(t, server, { lazyConnect: true })
  t.throws(() => new RedisStore({}), /client/)
  t.throws(() => new RedisStore({ client: Promise.resolve(client) }), /a client of ioredis, iovalkey or node-redis/)
  t.throws(() => new RedisStore({ client, prefix: '{app}' }), /without braces/)
  t.throws(() => new RedisStore({ client, timeout: 0 }), /timeout/)
})

tap.test('app.redis, read before @fastify/redis has loaded, gives a warning', async t => {
  for (const [redis, warnings] of [[undefined, 1], [null, 0]]) {
    const { lines, logger } = capturedLog()
    await bareApp(t, { logger }).register(fastifyRedis, address).register(plugin, { redis })
    t.equal(lines.filter(({ msg }) => msg.includes("store: 'redis'")).length, warnings)
  }
})

tap.test("a prefix among the plugin's options is not taken for the store's", async t => {
  const redis = clientFor(t, server, { lazyConnect: true })
  await t.rejects(newApp(t).register(plugin, { redis, prefix: 'shop:' }).ready(), { code: 'FST_LIMITER_INVALID_OPTION', message: /new RedisStore/ })
  await t.resolves(newApp(t).register(plugin, { redis, prefix: '/shop' }).ready(), 'a loader may pass a URL prefix')
})
