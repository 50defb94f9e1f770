// Release 1389977 had a PostgreSQL backend as an example. Its rows still count, and it shares a limit with the store.
import { execFileSync } from 'node:child_process'
import pg from 'pg'
import tap from 'tap'
import { importCommit } from '../helpers/earlier-release.js'
import { ROOT } from '../helpers/pages.js'
import { until } from '../helpers/redis-server.js'
import { DAY, limiterAt, newDatabase, PATIENT, query } from './helpers/databases.js'
import { startPostgres } from './helpers/servers.js'

const RELEASE = '1389977'
const source = execFileSync('git', ['show', `${RELEASE}:examples/postgres/store.js`], { cwd: ROOT })
const { postgresBackend } = await import(`data:text/javascript;base64,${source.toString('base64')}`)
const { createLimiter, createStore } = await importCommit(RELEASE)

const server = await startPostgres()
tap.teardown(server.stop)

const WINDOWED = ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket']
const policies = {
  ...Object.fromEntries(WINDOWED.map(algorithm => [algorithm, { ...DAY, algorithm }])),
  slots: { algorithm: 'concurrency', max: 5, leaseTime: '1 day' },
  api: { ...DAY, max: 50 }
}

async function example (t, { connection }) {
  const pool = new pg.Pool(connection)
  const backend = await postgresBackend(pool)
  const limiter = createLimiter({ policies, overrides: true, store: createStore(backend, { timeout: PATIENT }) })
  t.teardown(async () => {
    await limiter.close()
    backend.close()
    await pool.end()
  })
  return limiter
}

tap.test("the example's rows count", async t => {
  const place = { connection: await newDatabase(server) }
  const old = await example(t, place)
  await old.tryAcquire([...WINDOWED, 'slots'], 'k', { cost: 3 })
  await old.block('api', 'k', '1 day')
  await old.override('api', { max: 7 }, { key: 'customer' })

  const { limiter } = limiterAt(t, place, { policies, overrides: true })
  for (const name of [...WINDOWED, 'slots']) t.match(await limiter.tryAcquire(name, 'k'), { remaining: 1, degraded: false }, name)
  t.match(await limiter.tryAcquire('api', 'k'), { reason: 'blocked' })
  t.match(await limiter.peek('api', 'customer'), { remaining: 7 })
})

tap.test('both take the same locks, and so admit the limit once', async t => {
  const place = { connection: await newDatabase(server) }
  const { limiter } = limiterAt(t, place, { policies })
  await limiter.health()
  const limiters = [limiter, await example(t, place)]
  t.equal((await query(place, "SELECT 1 FROM pg_indexes WHERE tablename = 'rate_limits'")).length, 2, 'the example finds its index')

  const holder = new pg.Client(place.connection)
  await holder.connect()
  await holder.query("SELECT pg_advisory_lock(hashtextextended('v1:{k}:api:fixed-window', 0))")
  const asked = Promise.all([...limiters, ...limiters].map(async limiter => {
    let admitted = 0
    while ((await limiter.tryAcquire('api', 'k')).allowed) admitted++
    return admitted
  }))
  await until(async () => (await query(place, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")).length === 2)
  await holder.end()
  t.equal((await asked).reduce((sum, admitted) => sum + admitted), 50)
})
