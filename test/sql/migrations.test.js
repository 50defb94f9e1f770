// Tables that the store did not make: by the manual's SQL, and by an earlier release.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { mock } from 'node:test'
import tap from 'tap'
import { ROOT } from '../helpers/pages.js'
import { policies, RATES, WRITTEN_AT } from './fixtures/scenario.js'
import { limiterAt, newDatabase, newFile, query } from './helpers/databases.js'
import { startPostgres } from './helpers/servers.js'

const MINUTE = 60_000
const manual = readFileSync(join(ROOT, 'docs/stores.md'), 'utf8')
const server = await startPostgres()
tap.teardown(server.stop)
await query(server, 'CREATE USER app')

const DATABASES = {
  SQLite: {
    newPlace: t => ({ path: newFile(t), ownHandle: true }),
    layout: "SELECT name, replace(sql, '\"', '') AS sql FROM sqlite_master ORDER BY name",
    dump: 'sqlite.sql'
  },
  PostgreSQL: {
    newPlace: async () => ({ connection: { ...await newDatabase(server), options: '-c search_path=public,pg_catalog' } }),
    layout: `SELECT concat_ws(' ', column_name, data_type, collation_name, is_nullable) FROM information_schema.columns WHERE table_name = 'rate_limits'
      UNION SELECT indexdef FROM pg_indexes WHERE tablename = 'rate_limits' ORDER BY 1`,
    dump: 'postgres.sql',
    holdClock: `CREATE FUNCTION public.clock_timestamp () RETURNS timestamptz LANGUAGE sql AS 'SELECT to_timestamp(${WRITTEN_AT / 1000})'`
  }
}

for (const [name, { newPlace, layout, dump, holdClock }] of Object.entries(DATABASES)) {
  tap.test(`${name}: the manual's SQL makes the store's own table`, async t => {
    const [migrated, made] = [await newPlace(t), await newPlace(t)]
    await query(migrated, new RegExp(`^-- ${name}[^\`]*`, 'm').exec(manual)[0])
    await limiterAt(t, made).limiter.health()
    t.strictSame(await query(made, layout), await query(migrated, layout))

    const asApp = migrated.connection ? { connection: { ...migrated.connection, user: 'app' } } : migrated
    t.match(await limiterAt(t, asApp).limiter.tryAcquire('api', 'k'), { remaining: 4, degraded: false })
  })

  tap.test(`${name}: all that release 63ae3a7 stored still holds`, async t => {
    const place = await newPlace(t)
    await query(place, readFileSync(join(import.meta.dirname, 'fixtures', dump), 'utf8'))
    if (holdClock) await query(place, holdClock)
    const now = mock.method(Date, 'now', () => WRITTEN_AT)
    t.teardown(() => now.mock.restore())
    const { limiter, events } = limiterAt(t, place, { policies, overrides: true })

    for (const policy of [...RATES, 'slots']) {
      const max = policy === 'fixed-window' ? 9 : 5
      t.match(await limiter.list(policy), { length: 1, 0: { key: 'k', used: 3 } }, `${policy} is listed`)
      t.match(await limiter.tryAcquire(policy, 'k'), { allowed: true, max, remaining: max - 4 }, `${policy} counts on`)
    }
    t.match(await limiter.acquire('drip', 'k'), { allowed: false, reason: 'queue-full' }, 'two tickets fill the bucket')
    t.match(await limiter.tryAcquire('login', 'k'), { reason: 'blocked', retryAfterMs: 10 * MINUTE })
    t.match(await limiter.tryAcquire('api', 'blocked'), { reason: 'blocked', retryAfterMs: 120 * MINUTE })
    t.match(await limiter.tryAcquire('api', 'paused'), { allowed: false, retryAfterMs: 180 * MINUTE })
    t.match(await limiter.tryAcquire('api', 'customer'), { max: 7 })
    t.strictSame(events, [])
  })
}
