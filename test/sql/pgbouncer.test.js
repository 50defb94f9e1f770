import tap from 'tap'
import { connect, newDatabase } from './helpers/databases.js'
import { startUp, testDatabase } from './helpers/every-database.js'
import { startPgBouncer, startPostgres } from './helpers/servers.js'

const postgres = await startPostgres()
const pgbouncer = await startPgBouncer(postgres)
tap.teardown(async () => {
  await pgbouncer.stop()
  await postgres.stop()
})

testDatabase(tap, async () => ({ connection: { ...await newDatabase(postgres), port: pgbouncer.port } }))

tap.test('what PgBouncer refuses stops start-up', async t => {
  for (const [wrong, message] of [[{ statement_timeout: 1000 }, /ignore_startup_parameters/], [{ user: 'stranger' }, /user name and password/]]) {
    const { store, end } = connect({ connection: { ...pgbouncer.connection, ...wrong } })
    await t.rejects(startUp(store), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message })
    await end()
  }
})
