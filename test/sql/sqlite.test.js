// On node:sqlite where Node has it, and else on better-sqlite3.
import { chmodSync, existsSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { createLimiter } from 'fastify-limiter'
import { SqliteStore } from 'fastify-limiter/sqlite'
import tap from 'tap'
import { fakeTime, turns } from '../helpers/fake-time.js'
import { until } from '../helpers/redis-server.js'
import { connect, DAY, hasNodeSqlite, limiterAt, newFile, openSqlite, query } from './helpers/databases.js'
import { startUp, testDatabase } from './helpers/every-database.js'
import { startWorker } from './helpers/processes.js'
import { unprivileged } from './helpers/servers.js'

const MISCONFIGURED = 'FST_LIMITER_STORE_MISCONFIGURED'
const onHandle = t => ({ path: newFile(t), ownHandle: true })
/** By its path, where this Node can. */
const onFile = t => ({ path: newFile(t), ownHandle: !hasNodeSqlite })
const pragma = (database, name) => Object.values(database.prepare(`PRAGMA ${name}`).get())[0]

tap.test('on a handle', async t => testDatabase(t, onHandle))

if (hasNodeSqlite) {
  tap.test('on a path', async t => testDatabase(t, onFile))

  tap.test('the file is in WAL mode, and is closed with its last limiter', async t => {
    const path = newFile(t)
    const isOpen = () => existsSync(`${path}-wal`)
    const { store } = connect({ path })
    const [one, other] = [1, 2].map(() => createLimiter({ policies: { slots: { algorithm: 'concurrency', max: 1 } }, store }))
    const held = await one.tryAcquire('slots', 'k')
    await one.close()
    t.ok(isOpen())
    await other.close()
    t.notOk(isOpen())
    await held.release()
    await turns()
    t.notOk(isOpen(), 'also after a late release')
  })

  tap.test("':memory:' keeps its counts for as long as the store lives", async t => {
    const { store } = connect({ path: ':memory:' })
    for (const remaining of [4, 3]) {
      const limiter = createLimiter({ policies: { api: DAY }, store })
      t.match(await limiter.tryAcquire('api', 'k'), { remaining, degraded: false })
      await limiter.close()
    }
  })

  tap.test('a file that is deleted is made anew, and shared again', async t => {
    for (const endings of [[''], ['', '-wal', '-shm']]) {
      const place = onFile(t)
      const limiters = [1, 2].map(() => limiterAt(t, place).limiter)
      for (const limiter of limiters) await limiter.tryAcquire('api', 'k')
      for (const ending of endings) rmSync(place.path + ending)
      for (const limiter of limiters) t.match(await limiter.health(), { error: { message: /was deleted/ } })
      for (const limiter of limiters) await until(async () => (await limiter.health()).store === 'up')
      await limiters[0].tryAcquire('api', 'new')
      t.match(await limiters[1].tryAcquire('api', 'new'), { remaining: 3, degraded: false })
    }
  })

  tap.test("a path to a file of the app's stops start-up, and the file is left open", async t => {
    const path = newFile(t)
    await query({ path }, 'PRAGMA journal_mode = WAL')
    await query({ path }, 'CREATE TABLE orders (id)')
    await t.rejects(startUp(new SqliteStore({ path })), { code: MISCONFIGURED, message: /"orders".*as `database`/ })
    // Closing would delete the WAL, even if the app's own copy of SQLite still writes to it.
    t.ok(existsSync(`${path}-wal`))
    t.strictSame(await query({ path }, 'SELECT name FROM sqlite_schema'), [{ name: 'orders' }])
  })

  tap.test('so is a file that the app takes up later, but not one that two stores share', async t => {
    const place = onFile(t)
    const limiters = ['one', 'other'].map(table => limiterAt(t, place, { table }).limiter)
    for (const limiter of limiters) t.match(await limiter.health(), { store: 'up' })
    await query(place, 'CREATE TABLE orders (id)')
    t.match(await limiters[0].health(), { store: 'misconfigured' })
    for (const limiter of limiters) await limiter.close()
    t.ok(existsSync(`${place.path}-wal`))
  })

  tap.test('a folder that is missing, or one in place of the file, stops start-up', async t => {
    for (const path of [join(newFile(t), 'limits.db'), dirname(newFile(t))]) {
      await t.rejects(startUp(new SqliteStore({ path })), { code: MISCONFIGURED, message: /Name a file in a folder that exists/ })
    }
  })
} else {
  tap.test('a path needs node:sqlite, and the error shows what to write instead', async t => {
    t.throws(() => new SqliteStore({ path: newFile(t) }), { code: 'FST_LIMITER_NO_SQLITE', message: /better-sqlite3.*new SqliteStore\(\{ database/ })
  })
}

tap.test('the requests of one turn share a transaction, and a lone one waits for no timer', async t => {
  const { limiter, database } = limiterAt(t, onHandle(t))
  const exec = t.capture(database, 'exec', database.exec)
  const commits = () => exec().filter(({ args }) => args[0] === 'COMMIT').length
  const answered = []
  for (let key = 0; key < 500; key++) limiter.tryAcquire('api', key).then(result => answered.push(result))
  await turns(2)
  t.strictSame([answered.length, commits()], [500, 1])
  limiter.tryAcquire('api', 'lone').then(result => answered.push(result))
  await turns(2)
  t.equal(answered.length, 501)
})

tap.test('fake timers steer it', async t => {
  const time = fakeTime(t)
  const { limiter } = limiterAt(t, onFile(t))
  await limiter.tryAcquire('api', 'k', { cost: 5 })
  await time.advance(86_399_999)
  t.match(await limiter.tryAcquire('api', 'k'), { allowed: false, retryAfterMs: 1 })
  await time.advance(1)
  t.match(await limiter.tryAcquire('api', 'k'), { allowed: true })
})

tap.test("a user's handle keeps its settings, and stays open", async t => {
  const { limiter, database } = limiterAt(t, onHandle(t))
  database.exec('PRAGMA busy_timeout = 1234; PRAGMA synchronous = EXTRA')
  database.defaultSafeIntegers?.(true)
  t.match(await limiter.tryAcquire('api', 'k'), { degraded: false })
  t.match(await limiter.tryAcquire('api', 'k'), { remaining: 3, degraded: false })
  await limiter.close()
  t.strictSame(['busy_timeout', 'synchronous', 'journal_mode'].map(name => String(pragma(database, name))), ['1234', '3', 'delete'])
})

tap.test('a lock held elsewhere delays the request, and not the event loop', async t => {
  const place = onHandle(t)
  const { limiter, database } = limiterAt(t, place)
  // If this were in force, the lock below could never be released.
  database.exec('PRAGMA busy_timeout = 3600000')
  const other = openSqlite(place.path)
  for (const [index, lock] of ['BEGIN EXCLUSIVE', 'BEGIN IMMEDIATE', 'BEGIN; SELECT * FROM rate_limits'].entries()) {
    other.exec(lock)
    const asked = limiter.tryAcquire('api', 'k')
    t.equal(await Promise.race([asked, turns(20)]), undefined, `it waits during ${lock}`)
    other.exec('COMMIT')
    t.match(await asked, { remaining: 4 - index, degraded: false })
  }
  other.close()
})

tap.test('a lock that outlasts ten timeouts is an outage, and does not stop start-up', async t => {
  const place = onFile(t)
  const other = openSqlite(place.path)
  other.exec('BEGIN EXCLUSIVE')
  const { limiter, events, store } = limiterAt(t, place, { timeout: 50 })
  await startUp(store)
  t.match(await limiter.tryAcquire('api', 'k'), { allowed: true, degraded: true })
  await until(() => events.length > 0)
  other.close()
  await until(() => events.at(-1) === 'up')
  t.match(events[0], /lock/)
  t.ok(await until(async () => (await limiterAt(t, place).limiter.peek('api', 'k')).remaining === 4), "the fallback's charge arrives")
})

tap.test("a user's open transaction counts as a lock, and is left alone", async t => {
  const { limiter, database } = limiterAt(t, onHandle(t))
  database.exec('CREATE TABLE orders (id); BEGIN; INSERT INTO orders VALUES (1)')
  const asked = limiter.tryAcquire('api', 'k')
  t.equal(await Promise.race([asked, turns(20)]), undefined)
  t.equal(database.prepare('SELECT * FROM orders').all().length, 1)
  database.exec('ROLLBACK')
  t.match(await asked, { remaining: 4, degraded: false })
  t.equal(database.prepare('SELECT * FROM orders').all().length, 0)
})

tap.test("a user's open iterator is left alone too", async t => {
  const { limiter, database } = limiterAt(t, onHandle(t))
  await limiter.tryAcquire('api', 'k')
  database.exec('CREATE TABLE orders (id); INSERT INTO orders VALUES (1), (2)')
  const ids = []
  const asked = []
  for (const { id } of database.prepare('SELECT id FROM orders').iterate()) {
    ids.push(id)
    asked.push(limiter.tryAcquire('api', 'k'))
    await turns()
  }
  t.strictSame(ids, [1, 2])
  t.match(await Promise.all(asked), [{ remaining: 3, degraded: false }, { remaining: 2, degraded: false }])
})

tap.test('a write whose rows the app still reads is awaited, and not rolled back', async t => {
  const { limiter, database } = limiterAt(t, onHandle(t))
  await limiter.tryAcquire('api', 'k')
  database.exec('CREATE TABLE orders (paid); INSERT INTO orders VALUES (0), (0)')
  const asked = []
  for (const { paid } of database.prepare('UPDATE orders SET paid = 1 RETURNING paid').iterate()) {
    asked.push(limiter.tryAcquire('api', 'k', { cost: paid }))
    await turns(5)
  }
  t.match(await Promise.all(asked), [{ remaining: 3, degraded: false }, { remaining: 2, degraded: false }])
  t.equal(database.prepare('SELECT * FROM orders WHERE paid').all().length, 2)
})

tap.test('a lock that lasts several timeouts is no outage', async t => {
  const place = onFile(t)
  const { limiter, events } = limiterAt(t, place, { timeout: 200 })
  await limiter.tryAcquire('api', 'k', { cost: 5 })
  const other = openSqlite(place.path)
  other.exec('BEGIN IMMEDIATE')
  setTimeout(() => other.close(), 600)
  t.match(await limiter.tryAcquire('api', 'k'), { allowed: false, degraded: false })
  t.strictSame(events, [])
})

tap.test('a WAL that has outgrown the automatic checkpoints is emptied', async t => {
  const place = onFile(t)
  const other = openSqlite(place.path)
  t.teardown(() => other.close())
  other.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0')
  const { limiter } = limiterAt(t, place)
  await limiter.health()
  other.exec("INSERT INTO rate_limits VALUES ('large', hex(zeroblob(10000000)), 1e15)")
  const walBytes = () => statSync(`${place.path}-wal`).size
  t.ok(walBytes() > 20e6)

  other.exec('BEGIN; SELECT count(*) FROM rate_limits')
  t.match(await limiter.tryAcquire('api', 'k'), { degraded: false }, 'a reader puts that off, and holds up no request')
  other.exec('COMMIT')
  await limiter.tryAcquire('api', 'k')
  t.ok(walBytes() < 1e6)
})

tap.test("a deleted file is a wrong set-up on the app's handle", async t => {
  const place = onHandle(t)
  const { limiter, database } = limiterAt(t, place)
  database.exec('PRAGMA journal_mode = WAL')
  await limiter.health()
  rmSync(place.path)
  t.match(await limiter.health(), { store: 'misconfigured', error: { message: /limits.db was deleted or replaced/ } })
  writeFileSync(place.path, '')
  t.match(await limiter.health(), { store: 'misconfigured' }, 'also when another takes its place')
})

tap.test('a database that may not grow is an outage, until it may', async t => {
  const { limiter, database, events } = limiterAt(t, onHandle(t))
  await limiter.tryAcquire('api', 'k')
  database.exec('PRAGMA max_page_count = 1')
  t.match(await Promise.all(Array.from({ length: 500 }, (_, key) => limiter.tryAcquire('api', key))), Array(500).fill({ allowed: true, degraded: true }))
  await until(() => events.length > 0)
  t.match(await limiter.health(), { store: 'down' })
  database.exec('PRAGMA max_page_count = 100000')
  await until(() => events.at(-1) === 'up')
  t.match(events, [/disk is full/, 'up'])
  t.match(await limiter.tryAcquire('api', 'k'), { remaining: 3, degraded: false })
})

tap.test('a disk that takes no more is an outage, and spoils nothing', async t => {
  const place = onFile(t)
  const worker = await startWorker(t, { place, policies: { api: DAY } }, { fileBlocks: 200 })
  const results = await worker.run('ask', Array.from({ length: 3000 }, (_, key) => ['api', key]))
  t.match([results[0], results.at(-1)], [{ allowed: true, degraded: false }, { allowed: true, degraded: true }])
  await worker.kill()
  t.strictSame(await query(place, 'PRAGMA integrity_check'), [{ integrity_check: 'ok' }])
  const stored = new Set((await query(place, 'SELECT key FROM rate_limits')).map(({ key }) => key))
  t.ok(results.every(({ degraded }, key) => degraded || stored.has(`v1:{${key}}:api:fixed-window`)))
})

tap.test('a read-only file is a wrong set-up', async t => {
  const place = onFile(t)
  await limiterAt(t, place).limiter.health()
  chmodSync(dirname(place.path), 0o777)
  chmodSync(place.path, 0o444)
  const worker = await startWorker(t, { place, policies: { api: DAY }, uid: unprivileged()?.uid })
  t.match(await worker.run('health'), { store: 'misconfigured', message: /Let this process write/ })

  const database = openSqlite(place.path, { readOnly: true })
  await t.rejects(startUp(new SqliteStore({ database })), { code: MISCONFIGURED, message: /readonly database/ })
  database.close()
})

tap.test('a file that is no database, or a closed handle, stops start-up', async t => {
  const place = onFile(t)
  writeFileSync(place.path, 'These are words, and not a database.\n'.repeat(100))
  const { store, end } = connect(place)
  await t.rejects(startUp(store), { code: MISCONFIGURED, message: /not a database. Name another file/ })
  end()

  const database = openSqlite(':memory:')
  database.close()
  await t.rejects(startUp(new SqliteStore({ database })), { code: MISCONFIGURED, message: /is not open/ })
})

tap.test('wrong options are refused at once', async t => {
  const database = openSqlite(':memory:')
  const wrong = [
    [undefined, /options is missing/], ['limits.db', /must be an object/], [{}, /either path/], [{ path: 'limits.db', database }, /not both/],
    [{ path: '' }, /path of a file/], [{ database: 'limits.db' }, /DatabaseSync/],
    [{ database: { exec () {}, prepare () {}, parallelize () {} } }, /DatabaseSync/],
    [{ database, tabel: 'a' }, /'table'/], [{ database, table: '' }, /table/], [{ database, table: 'a\0b' }, /table/],
    [{ database, table: 'é'.repeat(27) }, /52 bytes/], [{ database, timeout: 0 }, /timeout/], [{ database, fallbackShare: 2 }, /fallbackShare/]
  ]
  for (const [options, message] of wrong) t.throws(() => new SqliteStore(options), { code: 'FST_LIMITER_INVALID_OPTION', message })
  database.close()
})
