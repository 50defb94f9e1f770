import fastifyPostgres from '@fastify/postgres'
import Fastify from 'fastify'
import plugin, { createLimiter } from 'fastify-limiter'
import { PostgresStore } from 'fastify-limiter/postgres'
import pg from 'pg'
import tap from 'tap'
import { freePort, until } from '../helpers/redis-server.js'
import { NO_HEARTBEAT } from '../helpers/stores.js'
import { connect, DAY, limiterAt, newDatabase, PATIENT, query, session } from './helpers/databases.js'
import { startUp, testDatabase } from './helpers/every-database.js'
import { GUARDED_USER, startPostgres } from './helpers/servers.js'

const server = await startPostgres()
tap.teardown(server.stop)

const newPlace = async options => ({ connection: { ...await newDatabase(server), ...options } })
const as = ({ connection }, options) => ({ connection: { ...connection, ...options } })
const burst = (limiter, length) => Promise.all(Array.from({ length }, (_, key) => limiter.tryAcquire('api', key)))
const remaining = async (limiter, key) => (await limiter.peek('api', key)).remaining

testDatabase(tap, () => newPlace())

tap.test('the requests of one turn take two round trips, whose text holds no key', async t => {
  const { limiter, pool, store } = limiterAt(t, await newPlace(), NO_HEARTBEAT)
  const sent = []
  pool.on('connect', client => {
    const send = client.query.bind(client)
    client.query = message => sent.push(message.text) && send(message)
  })
  await limiter.health()
  sent.length = 0
  await burst(limiter, 100)
  t.match(sent.filter(text => !text.includes('SKIP LOCKED')), { length: 2, 0: /^BEGIN/, 1: /COMMIT$/ })

  // It starts only now, since its polls would add to the count.
  const steered = createLimiter({ policies: { api: DAY }, store, overrides: true })
  await steered.override('api', { max: 9 }, { key: 'secret' })
  await steered.tryAcquire('api', 'secret')
  await steered.list('api')
  await steered.resetAll('api')
  await steered.close()
  t.notMatch(sent.join(), /secret|v\d:/, 'which is what tracers export')
})

tap.test('it leaves nothing on a connection, and depends on no setting of one', async t => {
  const options = '-c standard_conforming_strings=off -c default_transaction_isolation=serializable -c extra_float_digits=-10 -c quote_all_identifiers=on'
  const { limiter, pool } = limiterAt(t, await newPlace({ max: 1, options }))
  await limiter.tryAcquire('api', "\\'")
  t.match(await limiter.tryAcquire('api', "\\'"), { remaining: 3, degraded: false })
  const { rows } = await pool.query(`SELECT current_setting('lock_timeout') AS setting, (SELECT count(*) FROM pg_prepared_statements) AS statements,
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') AS locks`)
  t.strictSame(rows, [{ setting: '0', statements: '0', locks: '0' }])
  await limiter.close()
  t.equal(pool.listenerCount('error'), 0)
})

tap.test("it works with each of pg's own modes", async t => {
  const types = { getTypeParser: () => () => 'parsed' }
  for (const options of [{ pipeline: true }, { binary: true }, { query_timeout: 30_000 }, { types }]) {
    const { limiter } = limiterAt(t, await newPlace(options))
    await limiter.tryAcquire('api', 'k')
    t.match(await limiter.tryAcquire('api', 'k'), { remaining: 3, degraded: false }, Object.keys(options)[0])
  }
})

tap.test('a search_path that the app leaves on a connection does not move the limits to another table', async t => {
  const place = await newPlace({ max: 1, options: '-c search_path="Odd.One"' })
  await query(place, 'CREATE SCHEMA "Odd.One"; CREATE SCHEMA tenant')
  const { limiter, pool } = limiterAt(t, place)
  const schemas = async () => (await query(place, "SELECT schemaname FROM pg_tables WHERE tablename = 'rate_limits'")).map(row => row.schemaname)
  await limiter.tryAcquire('api', 'k')
  await pool.query('SET search_path = tenant')
  t.match(await limiter.tryAcquire('api', 'k'), { remaining: 3, degraded: false })

  await query(place, 'DROP TABLE rate_limits')
  await limiter.health()
  await pool.query('SET search_path = tenant')
  t.match(await limiter.health(), { store: 'up' })
  t.strictSame(await schemas(), ['Odd.One'], 'nor is the table made again there')
})

tap.test("it works on @fastify/postgres's pool", async t => {
  const app = Fastify()
  await app.register(fastifyPostgres, (await newPlace()).connection)
  await app.register(plugin, { ...DAY, max: 2, store: new PostgresStore({ pool: app.pg.pool, timeout: PATIENT }) })
  app.get('/', async () => (await app.pg.query('SELECT key FROM rate_limits ORDER BY key')).rows)
  const responses = [await app.inject('/'), await app.inject('/'), await app.inject('/')]
  t.strictSame(responses.map(({ statusCode }) => statusCode), [200, 200, 429])
  t.match(responses[0].json(), [{ key: /^v1:\{127.0.0.1\}/ }])
  t.throws(() => new PostgresStore({ pool: app.pg }), { code: 'FST_LIMITER_INVALID_OPTION', message: /app\.pg\.pool/ })
  await app.close()
})

for (const [max, most] of [[2, 1], [10, 2]]) {
  tap.test(`it takes ${most} of a pool of ${max}, also while it waits for a lock`, async t => {
    const place = await newPlace()
    const { limiter, pool } = limiterAt(t, as(place, { max }), { overrides: true })
    await limiter.health()
    const other = await session(t, place)
    await other.query('BEGIN; LOCK TABLE rate_limits')
    const asked = Promise.all([burst(limiter, 1000), limiter.health(), limiter.list('api'), limiter.override('api', { max: 9 })])
    await until(async () => (await query(place, 'SELECT 1 FROM pg_locks WHERE NOT granted')).length === most)
    await other.query('COMMIT')
    t.notOk((await asked)[0].some(({ degraded }) => degraded))
    t.equal(pool.totalCount, most)
  })
}

const LOCKS = {
  'the table': 'LOCK TABLE rate_limits',
  'a row': 'SELECT * FROM rate_limits FOR UPDATE',
  'a key': "SELECT pg_advisory_xact_lock(hashtextextended('v1:{k}:api:fixed-window', 0))"
}

for (const [what, lock] of Object.entries(LOCKS)) {
  tap.test(`while another program locks ${what}, onStoreError decides`, async t => {
    const place = await newPlace()
    const patient = limiterAt(t, place).limiter
    await patient.tryAcquire('api', 'k')
    const other = await session(t, place)
    await other.query(`BEGIN; ${lock}`)
    const { limiter } = limiterAt(t, place, { timeout: 100, policies: { api: { ...DAY, onStoreError: 'reject' } } })
    t.match(await limiter.tryAcquire('api', 'k'), { allowed: false, reason: 'store-unavailable' })
    await other.query('COMMIT')
    t.ok(await until(async () => await remaining(patient, 'k') === 4), 'the refused request has cost nothing')
    t.ok(await until(async () => (await limiter.tryAcquire('api', 'other')).allowed))
  })
}

tap.test('the server frees the locks of a process that stalls in a transaction, and the process goes on', async t => {
  const place = await newPlace()
  const patient = limiterAt(t, place).limiter
  await patient.health()
  const { limiter, pool } = limiterAt(t, place, { timeout: 100, policies: { api: { ...DAY, onStoreError: 'allow' } } })
  let stalled
  pool.on('connect', client => {
    const { query: send, end } = client
    client.query = message => {
      if (stalled !== undefined || !/^\s*INSERT/.test(message.text)) return send.call(client, message)
      // A stalled process does not close its connection either.
      stalled = client
      client.end = done => client.connection.stream.destroyed ? end.call(client, done) : client.once('end', done)
      return new Promise(() => {})
    }
  })
  await until(async () => await limiter.tryAcquire('api', 'k') && stalled)
  t.match(await patient.tryAcquire('api', 'k'), { allowed: true, degraded: false })
  t.ok(await until(async () => !(await limiter.tryAcquire('api', 'k')).degraded))
})

tap.test('reading overrides takes no lock, so the polls of a fleet do not wait for each other', async t => {
  const place = await newPlace()
  const { limiter } = limiterAt(t, place, { overrides: true })
  await limiter.override('api', { max: 7 })
  const other = await session(t, place)
  await other.query("BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('v1:{~overrides}:index', 0))")
  const reader = limiterAt(t, as(place, { max: 1 }), { overrides: true }).limiter
  t.match(await reader.tryAcquire('api', 'k'), { max: 7, degraded: false })
  await other.query('COMMIT')
})

tap.test('an exhausted pool is an outage, in which requests do not pile up in its queue', async t => {
  const { limiter, pool, events } = limiterAt(t, await newPlace({ max: 2 }), { timeout: 50 })
  const taken = [await pool.connect(), await pool.connect()]
  t.match(await burst(limiter, 300), Array(300).fill({ allowed: true, degraded: true }))
  await until(async () => /no connection to give/.test((await limiter.health()).error.message))
  t.equal(pool.waitingCount, 1)
  t.match(events, [/pool/])
  taken.forEach(client => client.release())
  t.ok(await until(() => events.at(-1) === 'up'))
})

tap.test('a restart of the server is an outage, and loses nothing', async t => {
  const { limiter, events, pool } = limiterAt(t, await newPlace(), { policies: { api: DAY, busy: { ...DAY, max: 1e9 } } })
  await limiter.tryAcquire('api', 'k', { cost: 2 })
  // The server goes while some connections are idle and others in a transaction.
  await Promise.all([1, 2, 3, 4].map(() => pool.query('SELECT 1')))
  const traffic = [1, 2, 3, 4].map(async key => { while (!(await limiter.tryAcquire('busy', key)).degraded); })
  await server.halt()
  await Promise.all(traffic)
  await until(() => events.length > 0)
  t.match(await limiter.tryAcquire('api', 'k'), { allowed: true, degraded: true })
  t.match(await limiter.health(), { store: 'down' })

  await server.start()
  await until(() => events.at(-1) === 'up')
  t.equal(await remaining(limiter, 'k'), 2, "with the fallback's charge")
})

tap.test('a server that refuses writes for now is an outage', async t => {
  const faults = [
    ['ALTER DATABASE $name SET default_transaction_read_only = on', 'ALTER DATABASE $name RESET ALL', /read-only transaction/],
    [`CREATE FUNCTION fail () RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
      CREATE TRIGGER fail BEFORE INSERT ON rate_limits FOR EACH ROW EXECUTE FUNCTION fail()`, 'DROP TRIGGER fail ON rate_limits', /disk_full/]
  ]
  for (const [spoil, mend, cause] of faults) {
    const place = await newPlace()
    await limiterAt(t, place).limiter.health()
    const other = await session(t, place)
    await other.query(spoil.replace('$name', place.connection.database))
    const { limiter, events, store } = limiterAt(t, place)
    await startUp(store)
    t.match(await limiter.tryAcquire('api', 'k'), { allowed: true, degraded: true })
    await until(() => events.length > 0)
    await other.query(mend.replace('$name', place.connection.database))
    await until(() => events.at(-1) === 'up')
    t.match(events, [cause, 'up'])
  }
})

tap.test('a table that another process is making is awaited, and not made again', async t => {
  const place = await newPlace()
  const other = await session(t, place)
  await other.query(`BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('rate_limits', 0));
    CREATE TABLE rate_limits (key text PRIMARY KEY, value text NOT NULL, expires_at float8 NOT NULL)`)
  const asked = limiterAt(t, place).limiter.tryAcquire('api', 'k')
  await until(async () => (await query(place, 'SELECT 1 FROM pg_locks WHERE NOT granted')).length > 0)
  await other.query('COMMIT')
  t.match(await asked, { degraded: false })
})

tap.test('a table that exists needs no right to create, and is not locked', async t => {
  const place = await newPlace()
  await limiterAt(t, place).limiter.health()
  await query(place, 'CREATE USER app; REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT SELECT, INSERT, UPDATE, DELETE ON rate_limits TO app')
  const other = await session(t, place)
  await other.query("BEGIN; INSERT INTO rate_limits VALUES ('open', '', 0); SELECT pg_advisory_xact_lock(hashtextextended('rate_limits', 0))")
  t.match(await limiterAt(t, as(place, { user: 'app' })).limiter.tryAcquire('api', 'k'), { degraded: false })
})

tap.test('a wrong set-up stops start-up, with its fix', async t => {
  const place = await newPlace()
  await limiterAt(t, place).limiter.health()
  await query(place, `CREATE USER ${GUARDED_USER} PASSWORD 'right'; CREATE USER reader; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
    GRANT SELECT, INSERT, UPDATE ON rate_limits TO reader`)
  const wrong = [
    [{ user: GUARDED_USER, password: 'wrong' }, /password authentication failed.*user name and password/],
    [{ user: GUARDED_USER }, /user name and password/],
    [{ user: 'stranger' }, /user name and password/],
    [{ database: 'missing' }, /Create the database/],
    [{ ssl: true }, /`ssl`/],
    [{ user: 'reader' }, /permission denied for table.*Grant/],
    [{ user: 'reader' }, /permission denied for schema.*SQL on the manual/, 'missing']
  ]
  for (const [options, message, table] of wrong) {
    const { store, end } = connect(as(place, options), { table })
    await t.rejects(startUp(store), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message })
    await end()
  }
})

tap.test('createLimiter has no start-up to stop, so it warns of a wrong set-up, also without a logger', async t => {
  const warnings = t.capture(process, 'emitWarning')
  const { limiter, events } = limiterAt(t, as(server, { database: 'missing' }), { timeout: 500, logger: null })
  await limiter.tryAcquire('api', 'k')
  await until(() => events.length > 0)
  t.match(warnings(), { length: 1, 0: { args: [/set up wrongly.*Create the database/] } })
})

tap.test('a pool that has ended is a wrong set-up', async t => {
  const { store, end } = connect(server)
  await end()
  await t.rejects(startUp(store), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message: /End the pool only after/ })
})

tap.test('a server that is away does not stop start-up', async t => {
  const { store, limiter } = limiterAt(t, as(server, { port: await freePort() }))
  await startUp(store)
  t.match(await limiter.health(), { store: 'down' })
})

tap.test('wrong options are refused at once, without the password', async t => {
  const code = 'FST_LIMITER_INVALID_OPTION'
  for (const pool of [undefined, new pg.Client({ password: 'secret' }), 'postgres://app:secret@127.0.0.1/app', { password: 'secret' }]) {
    t.throws(() => new PostgresStore({ pool }), { code, message: /^(?!.*secret).*must be a Pool of pg/ })
  }
  t.throws(() => new PostgresStore({ pool: new pg.Pool({ Client: class NativeClient {} }) }), { code, message: /not of pg.native/ })
  t.throws(() => new PostgresStore({ pool: new pg.Pool(), table: 'x'.repeat(53) }), { code, message: /table/ })
})
