// Busy is not down, and a lost answer counts once.
// `timeout` is four times the default and so are the waits, so that a loaded machine is no outage either.
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { until } from '../helpers/redis-server.js'
import { connect, DAY, limiterAt, newDatabase, query, session } from './helpers/databases.js'
import { startRelay } from './helpers/network.js'
import { startPostgres } from './helpers/servers.js'

const timeout = 1000
const BUSY_MS = 2400
const REFUSED = { allowed: false, degraded: false }

const server = await startPostgres()
tap.teardown(server.stop)
tap.jobs = 8

/** A database in which the quota of the key `k` is spent. */
async function spentPlace (t, options) {
  const place = { connection: { ...await newDatabase(server), ...options } }
  const { store, end } = connect(place)
  const limiter = createLimiter({ policies: { api: DAY }, store })
  await limiter.tryAcquire('api', 'k', { cost: 5 })
  await limiter.close()
  await end()
  return place
}

const LOCKS = {
  'the table': 'LOCK TABLE rate_limits',
  'a row': 'SELECT * FROM rate_limits FOR UPDATE',
  'a key': 'SELECT pg_advisory_xact_lock(hashtextextended(key, 0)) FROM rate_limits'
}

tap.test('twelve distant limiters that queue for one key admit its limit once', async t => {
  const { place } = await startRelay(t, await spentPlace(t), { roundTripMs: 120 })
  const fleet = Array.from({ length: 12 }, () => limiterAt(t, place, { timeout, policies: { api: { ...DAY, max: 300 } } }))
  const asked = []
  for (let round = 0; round < 50; round++) {
    asked.push(...fleet.map(({ limiter }) => limiter.tryAcquire('api', 'hot')))
    await sleep(80)
  }
  t.equal((await Promise.all(asked)).filter(({ allowed }) => allowed).length, 300)
  t.strictSame(fleet.flatMap(({ events }) => events), [])
})

for (const [what, lock] of Object.entries(LOCKS)) {
  tap.test(`a process that stalls with a lock on ${what} is awaited, also on a pool of one`, async t => {
    const place = await spentPlace(t, { max: 1 })
    const { limiter, events } = limiterAt(t, place, { timeout })
    await limiter.health()
    const stalled = await session(t, place)
    await stalled.query(`BEGIN; ${lock}`)
    await Promise.all([limiter.charge('api', 'k', 1), sleep(BUSY_MS).then(() => stalled.query('COMMIT'))])
    t.match(await limiter.peek('api', 'k'), { used: 6, degraded: false })
    t.strictSame(events, [])
  })
}

tap.test('a first call waits for its connection, and so does one after the pool has closed that', async t => {
  const { place } = await startRelay(t, await spentPlace(t, { idleTimeoutMillis: 50 }), { roundTripMs: 400 })
  const { limiter, events, pool } = limiterAt(t, place, { timeout })
  t.match(await limiter.tryAcquire('api', 'k'), REFUSED)
  await until(() => pool.totalCount === 0)
  t.match(await limiter.tryAcquire('api', 'k'), REFUSED)
  t.strictSame(events, [])
})

tap.test("a pool that the app's queries fill is awaited, by each limiter of the store", async t => {
  const place = await spentPlace(t, { max: 2 })
  const { limiter, events, pool, store } = limiterAt(t, place, { timeout })
  const other = createLimiter({ policies: { api: DAY }, store })
  await Promise.all([limiter.health(), other.health()])
  const queries = [1, 2].map(() => pool.query(`SELECT pg_sleep(${BUSY_MS / 1000})`))
  t.match(await Promise.all([limiter.tryAcquire('api', 'k'), sleep(20).then(() => other.tryAcquire('api', 'k'))]), [REFUSED, REFUSED])
  t.strictSame(events, [])

  await Promise.all([...queries, limiter.close(), other.close()])
  const connections = async () => (await query(server, `SELECT 1 FROM pg_stat_activity WHERE datname = '${place.connection.database}'`)).length
  t.ok(await until(async () => await connections() <= 2), "the heartbeat's connection closes with the last limiter")
})

tap.test('a lock that outlasts ten timeouts is named as the cause', async t => {
  const place = await spentPlace(t)
  const other = await session(t, place)
  await other.query(`BEGIN; ${LOCKS['the table']}`)
  t.match(await limiterAt(t, place, { timeout: 200 }).limiter.health(), { store: 'down', error: { message: /lock/ } })
  await other.query('COMMIT')
})

const WAITS = {
  'an answer': () => {},
  'a lock': async (t, { place }) => (await session(t, place)).query('BEGIN; LOCK TABLE rate_limits'),
  'the pool': async (t, { pool }) => {
    const client = await pool.connect()
    t.teardown(() => client.on('error', () => {}).release(true))
  }
}

for (const [what, causeWait] of Object.entries(WAITS)) {
  tap.test(`a server that freezes while a call waits for ${what} is found silent`, async t => {
    const place = await spentPlace(t, { max: 1 })
    const relay = await startRelay(t, place)
    const { limiter, events, pool } = limiterAt(t, relay.place, { timeout })
    await limiter.health()
    await causeWait(t, { place, pool })
    relay.isFrozen = what === 'an answer'
    const asked = limiter.tryAcquire('api', 'k')
    await sleep(timeout)
    relay.isFrozen = true
    t.match(await asked, { degraded: true })
    t.match(events, [new RegExp(`no answer within ${timeout} ms`)])
    relay.close()
  })
}

/** Each leaves the key `lost` with 50 used. */
const CALLS = {
  charge: limiter => () => limiter.charge('money', 'lost', 50),
  acquire: limiter => () => limiter.acquire('money', 'lost', { cost: 50 }),
  async settle (limiter) {
    const estimate = await limiter.acquire('money', 'lost', { cost: 10 })
    return () => estimate.settle('money', 50)
  },
  async 'a downward settle' (limiter) {
    const estimate = await limiter.acquire('money', 'lost', { cost: 80 })
    return () => estimate.settle('money', 50)
  }
}

for (const [name, prepare] of Object.entries(CALLS)) {
  tap.test(`${name} counts once, however often the connection is cut after its COMMIT`, async t => {
    const policies = { money: { ...DAY, max: 1000 } }
    const place = { connection: await newDatabase(server) }
    const observer = limiterAt(t, place, { policies }).limiter
    for (const cuts of [1, 3]) {
      await observer.reset('money', 'lost')
      const relay = await startRelay(t, place)
      const { limiter } = limiterAt(t, relay.place, { policies })
      const call = await prepare(limiter)
      relay.hangUps = { text: '{lost}', left: cuts }
      await call()
      await until(async () => !(await limiter.peek('money', 'lost')).degraded)
      t.equal(relay.hangUps.left, 0)
      await limiter.close()
      t.match(await observer.peek('money', 'lost'), { used: 50, degraded: false }, `${cuts} cuts`)
    }
  })
}

tap.test('a lockout that begins in an outage grows from the last, and then holds in every process', async t => {
  const policies = { login: { max: 1, timeWindow: 100, block: { duration: 100, factor: 1000 } } }
  const place = { connection: await newDatabase(server) }
  const relay = await startRelay(t, place)
  const [cutOff, other] = [relay.place, place].map(each => limiterAt(t, each, { policies }).limiter)
  const tryTwice = () => Promise.all([1, 2].map(() => cutOff.tryAcquire('login', 'k')))
  t.match(await tryTwice(), [{ allowed: true }, { allowed: false, retryAfterMs: 100 }])
  await sleep(200)

  relay.isAway = true
  t.match(await tryTwice(), [{ allowed: true, degraded: true }, { allowed: false, degraded: true }])
  relay.isAway = false
  const { retryAfterMs } = await until(async () => {
    const seen = await other.peek('login', 'k')
    return seen.reason === 'blocked' && seen
  })
  t.ok(retryAfterMs > 60_000)
})
