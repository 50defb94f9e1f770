// The manual's SQL for migrations makes the same table as the stores do, and that layout is frozen.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import tap from 'tap'
import { ROOT } from '../helpers/pages.js'
import { limiterAt, newDatabase, newFile, query } from './helpers/databases.js'
import { startPostgres } from './helpers/servers.js'

const manual = readFileSync(join(ROOT, 'docs/stores.md'), 'utf8')
const server = await startPostgres()
tap.teardown(server.stop)
await query(server, 'CREATE USER app')

const DATABASES = {
  SQLite: {
    newPlace: t => ({ path: newFile(t), ownHandle: true }),
    layout: "SELECT name, replace(sql, '\"', '') AS sql FROM sqlite_master ORDER BY name"
  },
  PostgreSQL: {
    newPlace: async () => ({ connection: await newDatabase(server) }),
    layout: `SELECT concat_ws(' ', column_name, data_type, collation_name, is_nullable) FROM information_schema.columns WHERE table_name = 'rate_limits'
      UNION SELECT indexdef FROM pg_indexes WHERE tablename = 'rate_limits' ORDER BY 1`
  }
}

for (const [name, { newPlace, layout }] of Object.entries(DATABASES)) {
  tap.test(name, async t => {
    const [migrated, made] = [await newPlace(t), await newPlace(t)]
    await query(migrated, new RegExp(`^-- ${name}[^\`]*`, 'm').exec(manual)[0])
    await limiterAt(t, made).limiter.health()
    t.strictSame(await query(made, layout), await query(migrated, layout))

    const expiresAt = Date.now() + 3_600_000
    const value = JSON.stringify({ since: Date.now(), used: 3, expiresAt })
    await query(migrated, `INSERT INTO rate_limits VALUES ('v1:{k}:api:fixed-window', '${value}', ${expiresAt})`)
    const asApp = migrated.connection ? { connection: { ...migrated.connection, user: 'app' } } : migrated
    t.match(await limiterAt(t, asApp).limiter.tryAcquire('api', 'k'), { remaining: 1, degraded: false })
  })
}
