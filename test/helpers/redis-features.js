// Uses each feature that needs something of Redis, to show that a restricted user or server can serve them all.
import { RedisStore } from 'fastify-limiter'
import { countAllowed, everyAlgorithm, started, subscribers, times } from './redis-apps.js'
import { until } from './redis-server.js'
import { PATIENT_TIMEOUT } from './stores.js'

const { 'leaky-bucket': paced, ...counted } = everyAlgorithm(200)
const policies = {
  ...counted,
  paced,
  queued: { max: 1, timeWindow: '1 hour', queue: { max: 1 } },
  login: { max: 1, timeWindow: '1 hour', block: { duration: '2 hours' } }
}

/** `client` must reach an empty `server`, since this counts under the default prefix. */
export async function usesEveryFeature (t, server, client) {
  const start = () => started(t, new RedisStore({ client, timeout: PATIENT_TIMEOUT }), { policies, overrides: true })
  const [{ limiter, lines }, other] = [await start(), await start()]
  const remaining = async (policy, key) => (await other.limiter.peek(policy, key)).remaining

  for (const policy of Object.keys(counted)) {
    const results = await times(8, index => limiter.tryAcquire(policy, index % 2, { cost: 60 }))
    t.equal(countAllowed(results), 6, policy)
    if (policy === 'concurrency') await results[0].release()
    else await limiter.refund(policy, 0, 60)
    t.equal(await remaining(policy, 0), 80)
  }
  t.has(await limiter.tryAcquire(['fixed-window', { policy: 'token-bucket', key: 'another' }], 'both'), { allowed: true })
  await (await limiter.tryAcquire('fixed-window', 'settled', { cost: 9 })).settle('fixed-window', 4)
  await limiter.charge('fixed-window', 'settled', 6)
  t.equal(await remaining('fixed-window', 'settled'), 190)

  // A log of more than 64 entries is read and written in parts. Each entry needs a millisecond of its own.
  for (let entries = 0; entries < 80; entries++) {
    await limiter.tryAcquire('sliding-log', 'long')
    const now = Date.now()
    await until(() => Date.now() > now)
  }
  t.equal(await remaining('sliding-log', 'long'), 120)

  for (let tries = 0; tries < 2; tries++) await limiter.tryAcquire('login', 'guesser')
  await limiter.block('login', 'blocked', '1 hour')
  for (const key of ['guesser', 'blocked']) t.has(await other.limiter.tryAcquire('login', key), { reason: 'blocked' })
  await limiter.pause('paced', 'paused', '1 hour')
  t.has(await other.limiter.tryAcquire('paced', 'paused'), { allowed: false })

  await limiter.override('fixed-window', { max: 300 })
  await limiter.override('fixed-window', { max: 400 }, { key: 'vip', duration: '1 hour' })
  await until(async () => await remaining('fixed-window', 'vip') === 400)
  await limiter.clearOverride('fixed-window', { key: 'vip' })
  t.equal((await limiter.overrides()).length, 1)

  for (const policy of ['queued', 'paced']) await limiter.acquire(policy, 0)
  const waiters = ['queued', 'paced'].map(policy => limiter.acquire(policy, 0))
  await until(() => subscribers(server, 'fastify-limiter:'))
  t.equal((await limiter.list('sliding-window')).length, 2)
  await other.limiter.resetAll()
  for (const waiter of waiters) t.has(await waiter, { allowed: true, degraded: false })

  t.has(await limiter.health(), { store: 'up' })
  for (const each of [limiter, other.limiter]) {
    t.same(Object.values(each.stats()).filter(({ storeErrors }) => storeErrors > 0), [])
    await each.close()
  }
  t.same([...lines, ...other.lines].filter(({ level }) => level > 30), [])
}
