// A real twemproxy. It sends a whole script to the shard of its first key, and reports no error.
import { RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { clientFor, countAllowed, limiterFor, newPrefix, PLAIN_CLIENTS, serverFor, started, times } from '../../helpers/redis-apps.js'
import { startTwemproxy, until } from '../../helpers/redis-server.js'
import { PATIENT_TIMEOUT as timeout } from '../../helpers/stores.js'

const code = 'FST_LIMITER_STORE_MISCONFIGURED'
const policies = { api: { max: 5, timeWindow: '1 hour' }, other: { max: 100, timeWindow: '1 hour' } }
/** The options that the manual gives, since twemproxy drops the connection at HELLO, INFO and CLIENT. */
const OPTIONS = {
  ioredis: { protocol: 2, enableReadyCheck: false, disableClientInfo: true },
  'node-redis': { RESP: 2, disableClientInfo: true }
}
const KEYS = Array.from({ length: 30 }, (_, index) => `${index * 7919}-client`)

async function proxyFor (t, servers, options) {
  const proxy = await startTwemproxy(servers, options)
  t.teardown(proxy.stop)
  return proxy
}

const shards = await times(3, () => serverFor(tap))
const tagged = await proxyFor(tap, shards, { hashTag: '{}' })
const untagged = await proxyFor(tap, shards.slice(0, 2))

/** Twenty rounds in which each key asks once. Each round starts at another key, and so would reach another shard. */
async function admittedByKey (limiter) {
  const admitted = KEYS.map(() => 0)
  for (let round = 0; round < 20; round++) {
    await times(KEYS.length, async turn => {
      const index = (round + turn) % KEYS.length
      if ((await limiter.tryAcquire('api', KEYS[index])).allowed) admitted[index]++
    })
  }
  return admitted
}

for (const [name, plainClient] of Object.entries(PLAIN_CLIENTS)) {
  const connect = (t, proxy) => plainClient(t, proxy, OPTIONS[name])

  tap.test(`the limit is exact from the first call, with no start-up (${name})`, async t => {
    const limiter = limiterFor(t, connect(t, tagged), policies)
    t.same(await admittedByKey(limiter), KEYS.map(() => 5))
    t.same([limiter.changes, limiter.stats().api.storeErrors], [[], 0])
    t.has(await limiter.health(), { store: 'up' })
    const held = await Promise.all(shards.map(shard => shard.command('KEYS', `${limiter.prefix}*:api:*`)))
    t.equal(held.flat().length, KEYS.length, 'each key is on one shard')
    t.ok(held.every(keys => keys.length > 0), 'and every shard is in use')
  })

  tap.test(`several policies, overrides, list and resetAll reach every shard (${name})`, async t => {
    const { limiter, lines } = await started(t, new RedisStore({ client: connect(t, tagged), prefix: newPrefix(), timeout }), { policies, overrides: true })
    await limiter.override('other', { max: 50 })
    await times(KEYS.length, index => limiter.tryAcquire(['api', 'other'], KEYS[index]))
    t.same(await times(KEYS.length, async index => (await limiter.peek('other', KEYS[index])).remaining), KEYS.map(() => 49))
    t.same((await limiter.list('api')).map(({ key }) => key).sort(), KEYS.toSorted())
    await limiter.resetAll()
    t.same(await times(KEYS.length, async index => (await limiter.peek('api', KEYS[index])).used), KEYS.map(() => 0))
    t.same(lines, [])
  })

  tap.test(`a waiter polls, with one warning (${name})`, async t => {
    const prefix = newPrefix()
    const options = { policies: { queued: { max: 1, timeWindow: '1 hour', queue: { max: 1 } } } }
    const [here, there] = await times(2, () => started(t, new RedisStore({ client: connect(t, tagged), prefix, timeout }), options))
    await there.limiter.acquire('queued', 'a')
    const waiter = here.limiter.acquire('queued', 'a')
    await until(() => here.lines.length > 0)
    await there.limiter.reset('queued', 'a')
    t.has(await waiter, { allowed: true, degraded: false })
    t.match(here.lines.map(({ msg }) => msg).join('\n'), /^.*proxy passes on no Pub\/Sub.*$/)
  })

  tap.test(`without hash_tag, start-up stops and names it (${name})`, async t => {
    await t.rejects(started(t, new RedisStore({ client: connect(t, untagged), timeout })), { code, message: /hash_tag: "\{\}"/ })
  })

  tap.test(`without hash_tag and with no start-up, nothing is counted there, and the log says why (${name})`, async t => {
    const errors = []
    const logger = { error: (_details, message) => errors.push(message), warn () {}, info () {} }
    const limiter = limiterFor(t, connect(t, untagged), policies, { logger })
    t.same(await admittedByKey(limiter), KEYS.map(() => 5), 'the fallback counts')
    await limiter.reaches('down')
    t.match(errors, [/set up wrongly.*hash_tag/])
    t.match(await limiter.health(), { store: 'misconfigured', error: { code } })
    for (const shard of shards) t.same(await shard.command('KEYS', `${limiter.prefix}*:api:*`), [])
  })
}

tap.test('shards that are away at start-up are found when they return', async t => {
  const servers = await times(2, () => serverFor(t))
  const proxy = await proxyFor(t, servers, { hashTag: '{}' })
  for (const server of servers) await server.kill()
  const { limiter } = await started(t, new RedisStore({ client: clientFor(t, proxy, OPTIONS.ioredis), timeout }), { policies })
  t.has(await limiter.health(), { store: 'down' })
  for (const server of servers) await server.restart()
  await until(async () => (await limiter.health()).store === 'up')
  t.same(await admittedByKey(limiter), KEYS.map(() => 5))
  t.equal(limiter.stats().api.storeErrors, 0)
})

tap.test('a proxy that gains a shard is found out within a minute', async t => {
  const proxy = await proxyFor(t, shards.slice(0, 1))
  const limiter = limiterFor(t, clientFor(t, proxy, OPTIONS.ioredis), policies)
  t.equal(countAllowed(await times(9, () => limiter.tryAcquire('api', 'a'))), 5)
  await proxy.reshard(shards)
  await until(async () => (await limiter.health()).store === 'up')

  const now = performance.now.bind(performance)
  t.capture(performance, 'now', () => now() + 60_000)
  t.match(await until(async () => (await limiter.health()).error), { code, message: /hash_tag/ })
})

tap.test('list and resetAll reject if there are too many shards to be sure of all', async t => {
  const proxy = await proxyFor(t, await times(20, () => serverFor(t)), { hashTag: '{}' })
  const limiter = limiterFor(t, clientFor(t, proxy, OPTIONS.ioredis), policies)
  await t.rejects(limiter.list('api'), { message: /more than 16 shards/ })
  await t.rejects(limiter.resetAll(), { message: /more than 16 shards/ })
})
