import Fastify from 'fastify'
import plugin, { RedisStore } from 'fastify-limiter'
import { Cluster } from 'ioredis'
import tap from 'tap'
import { closing, countAllowed, everyAlgorithm, limiterFor, newPrefix, OUTAGE_TIMEOUT_MS, times } from '../../helpers/redis-apps.js'
import { startCluster, until } from '../../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../../helpers/stores.js'

const cluster = await startCluster()
tap.teardown(cluster.stop)
const client = closing(tap, new Cluster(cluster.nodes))

const hourly = max => ({ max, timeWindow: '1 hour' })
const keysOn = (master, prefix) => master.command('KEYS', `${prefix}*`)

/** Its route has all policies, each of which counts by the query parameter of its name. */
async function appWith (t, policies) {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, {
    policies: Object.fromEntries(Object.entries(policies).map(([name, policy]) => [name, { ...policy, keyGenerator: request => request.query[name] }])),
    store: new RedisStore({ client, prefix: newPrefix(), timeout: PATIENT_TIMEOUT })
  })
  app.get('/', { config: { rateLimit: Object.keys(policies) } }, async () => 'ok')
  return {
    limiter: app.limiter,
    get: query => app.inject({ url: '/', query }),
    left: async (policy, key) => (await app.limiter.peek(policy, key)).remaining
  }
}

tap.test('keys spread over all masters', async t => {
  const limiter = limiterFor(t, client, { api: hourly(1) })
  await times(300, index => limiter.tryAcquire('api', `user${index}`))
  for (const master of cluster.masters) t.ok((await keysOn(master, limiter.prefix)).length > 60)
})

tap.test("a turn's scripts for one master share one write", async t => {
  const limiter = limiterFor(t, client, { api: hourly(5) })
  const round = () => times(30, index => limiter.tryAcquire('api', `user${index}`))
  await round()
  const writes = client.nodes('master').map(({ stream }) => [t.capture(stream, '_write', stream._write), t.capture(stream, '_writev', stream._writev)])
  t.equal(countAllowed(await round()), 30)
  t.same(writes.map(([single, joined]) => single().length + joined().length), [1, 1, 1])
})

tap.test('policies that share an id are atomic, whatever braces it holds', async t => {
  const limiter = limiterFor(t, client, { narrow: hourly(2), wide: hourly(5) })
  for (const id of ['a', '{}', '{', '}', '{a}', '{a}b', '}{', '{}{a}']) {
    t.equal(countAllowed(await times(4, () => limiter.tryAcquire(['wide', 'narrow'], id))), 2, id)
    t.has(await limiter.peek('wide', id), { remaining: 3 })
  }
  t.same(limiter.changes, [])
})

tap.test('an address policy and a user policy count exactly', async t => {
  const { get, left } = await appWith(t, { ip: hourly(30), user: hourly(4) })
  const responses = await times(60, index => get({ ip: 'office', user: `{${index % 5}}` }))
  t.equal(responses.filter(({ statusCode }) => statusCode === 200).length, 20)
  t.equal(await left('ip', 'office'), 10)
})

tap.test('a contended wide budget is never over-admitted, and the refused keep their own', async t => {
  const { get, left } = await appWith(t, { site: hourly(10), user: hourly(1) })
  const responses = await times(40, user => get({ site: 'all', user }))
  t.equal(responses.filter(({ statusCode }) => statusCode === 200).length, 10)
  t.same(await times(40, user => left('user', user)), responses.map(({ statusCode }) => statusCode === 200 ? 0 : 1))
})

for (const [name, policy] of Object.entries(everyAlgorithm(1))) {
  tap.test(`what a refused request took is given back (${name})`, async t => {
    const { limiter, get } = await appWith(t, { first: policy, second: hourly(2) })
    await limiter.tryAcquire('second', 'spent', { cost: 2 })
    t.has(await get({ first: 'a', second: 'spent' }), { statusCode: 429 })
    t.has(await limiter.tryAcquire('first', 'a'), { allowed: true })
  })
}

tap.test('Retry-After is the longest wait, also of a key that was not charged', async t => {
  const { get } = await appWith(t, { brief: { max: 1, timeWindow: '10 minutes' }, long: { max: 2, timeWindow: '1 day' } })
  await get({ brief: 'a', long: 'x' })
  await get({ brief: 'b', long: 'x' })
  t.ok(Number((await get({ brief: 'a', long: 'x' })).headers['retry-after']) > 86_000)
})

tap.test('a waiter holds nothing in other slots, and spends all once it is admitted', async t => {
  const { limiter, get, left } = await appWith(t, { user: hourly(1), site: { ...hourly(2), queue: { max: 1 } } })
  await limiter.tryAcquire('site', 'all', { cost: 2 })
  const waiter = get({ user: 'a', site: 'all' })
  await until(async () => limiter.stats().site.waiting === 1 && await left('user', 'a') === 1)
  await limiter.refund('site', 'all')
  t.has(await waiter, { statusCode: 200 })
  t.same([await left('user', 'a'), await left('site', 'all')], [0, 0])
})

tap.test('a key that cannot be read leaves no charge in another slot', async t => {
  const { get, left } = await appWith(t, { user: hourly(1), site: { ...hourly(5), onStoreError: 'reject' } })
  await get({ user: 'a', site: 'spoilt' })
  const [key] = (await Promise.all(cluster.masters.map(master => master.command('KEYS', '*{spoilt}*')))).flat()
  await client.set(key, 'something else')
  t.has(await get({ user: 'b', site: 'spoilt' }), { statusCode: 503 })
  t.ok(await until(async () => await left('user', 'b') === 1))
})

tap.test('one frozen master is one outage, which the healthy ones do not end', async t => {
  const limiter = limiterFor(t, client, { api: hourly(100) }, { timeout: OUTAGE_TIMEOUT_MS })
  const round = () => times(30, index => limiter.tryAcquire('api', index))
  await round()
  cluster.masters[1].freeze()
  const thawAt = performance.now() + 2 * OUTAGE_TIMEOUT_MS
  await until(async () => await round() && performance.now() > thawAt)
  t.same(limiter.changes, ['down'])
  cluster.masters[1].thaw()
  await limiter.reaches('up')
  t.notOk((await round()).some(({ degraded }) => degraded))
  t.same(limiter.changes, ['down', 'up'])
})
