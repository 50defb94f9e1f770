// The store does no harm to the database that it shares with the app, and names what that refuses.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import tap from 'tap'
import { ROOT } from '../helpers/pages.js'
import { until } from '../helpers/redis-server.js'
import { connect, limiterAt, newDatabase, query } from './helpers/databases.js'
import { startUp } from './helpers/every-database.js'
import { startPostgres } from './helpers/servers.js'

const server = await startPostgres()
tap.teardown(server.stop)
await query(server, 'CREATE USER app; CREATE USER "Anon Role"')

const newPlace = async () => ({ connection: await newDatabase(server) })
const as = ({ connection }, user) => ({ connection: { ...connection, user } })

const MAKERS = {
  'the store': (t, place) => limiterAt(t, place).limiter.health(),
  "the manual's SQL": (t, place) => query(place, /^-- PostgreSQL[^`]*/m.exec(readFileSync(join(ROOT, 'docs/stores.md'), 'utf8'))[0])
}

for (const [maker, make] of Object.entries(MAKERS)) {
  tap.test(`default privileges give nobody a table made by ${maker}`, async t => {
    const place = await newPlace()
    await query(place, 'ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO "Anon Role"')
    await query(place, 'ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC')
    await make(t, place)
    t.match(await limiterAt(t, place).limiter.tryAcquire('api', 'k'), { degraded: false })
    for (const attempt of ['SELECT * FROM rate_limits', "INSERT INTO rate_limits VALUES ('a', '', 0)", 'DELETE FROM rate_limits', 'TRUNCATE rate_limits']) {
      await t.rejects(query(as(place, 'Anon Role'), attempt), /permission denied/, attempt)
    }
  })
}

tap.test('row-level security that refuses is named, and a policy mends it', async t => {
  const place = await newPlace()
  await limiterAt(t, place).limiter.health()
  await query(place, 'GRANT ALL ON rate_limits TO app; ALTER TABLE rate_limits ENABLE ROW LEVEL SECURITY')
  const { store, end } = connect(as(place, 'app'))
  t.teardown(end)
  await t.rejects(startUp(store), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message: /row-level security.*a policy for all rows/ })
  await query(place, 'CREATE POLICY limits ON rate_limits TO app USING (true)')
  t.match(await limiterAt(t, as(place, 'app')).limiter.tryAcquire('api', 'k'), { degraded: false })
})

tap.test('a read-only server logs little, and seldom', async t => {
  const place = await newPlace()
  await limiterAt(t, place).limiter.health()
  await query(place, `ALTER DATABASE ${place.connection.database} SET default_transaction_read_only = on`)
  let log = ''
  const record = chunk => { log += chunk }
  server.log().on('data', record)
  t.teardown(() => server.log().off('data', record))

  const { limiter, pool } = limiterAt(t, place, { timeout: 500 })
  let refusals = 0
  pool.on('release', failed => { if (failed) refusals++ })
  await limiter.tryAcquire('api', 'secret')
  for (let check = 0; check < 500; check++) await limiter.health()
  t.match(await limiter.health(), { store: 'down', error: { message: /read-only/ } })
  t.ok(refusals < 50, `${refusals} refusals for 500 checks`)
  await until(() => log.split('STATEMENT:').length > refusals)
  t.ok(log.length / refusals < 600, `${log.length} bytes for ${refusals} refusals`)
  t.notMatch(log, 'secret')
})

tap.test('a synchronous standby that is away holds two backends at most', async t => {
  const setStandby = async name => {
    await query(server, `ALTER SYSTEM SET synchronous_standby_names = '${name}'`)
    await query(server, 'SELECT pg_reload_conf()')
  }
  const place = await newPlace()
  const stuck = async () => (await query(place, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).length
  const { limiter, pool, events } = limiterAt(t, place, { timeout: 20 })
  await until(async () => !(await limiter.tryAcquire('api', 'k')).degraded)
  await setStandby('away')

  let givenUp = 0
  pool.on('remove', () => givenUp++)
  await until(async () => await Promise.all([limiter.tryAcquire('api', Math.random()), limiter.health()]) && givenUp >= 8)
  t.ok([1, 2].includes(await stuck()))
  await setStandby('')
  t.ok(await until(() => events.at(-1) === 'up'))
})
