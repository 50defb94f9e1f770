// What must hold on each SQL store. `newPlace(t)` gives an empty database.
import Fastify from 'fastify'
import plugin, { createLimiter } from 'fastify-limiter'
import { storeConformance } from 'fastify-limiter/testing'
import { until } from '../../helpers/redis-server.js'
import { connect, DAY, limiterAt, PATIENT, query } from './databases.js'
import { startWorker } from './processes.js'

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))
const count = (results, test) => results.filter(test).length

/** Resolves once an app on the store has started and closed again. */
export async function startUp (store) {
  const app = Fastify({ pluginTimeout: 0 }).register(plugin, { ...DAY, store })
  await app.ready().finally(() => app.close())
}

export function testDatabase (tap, newPlace) {
  tap.test('the conformance suite passes', async t => {
    const place = await newPlace(t)
    const pair = [connect(place), connect(place)]
    // The checks run side by side, and each gets both stores.
    await Promise.all(storeConformance().map(({ name }, index) => {
      const stores = pair.map(({ store }) => store)
      return t.resolves(storeConformance(() => stores.pop())[index].run(), name)
    }))
    for (const { end } of pair) await end()
  })

  tap.test('four processes that start at once on an empty database admit the limit once', async t => {
    const policies = { api: { ...DAY, max: 100 }, each: { ...DAY, max: 1000 } }
    const place = await newPlace(t)
    const workers = await Promise.all(times(4, () => startWorker(t, { place, policies })))
    // Each process meets the keys and the policies in an order of its own, which would deadlock if locks did too.
    const callsOf = worker => times(150, index => [worker % 2 === 0 ? ['api', 'each'] : ['each', 'api'], `key ${(index + worker) % 3}`])
    const results = (await Promise.all(workers.map((worker, index) => worker.run('ask', callsOf(index))))).flat()
    t.equal(count(results, ({ allowed }) => allowed), 300)
    t.equal(count(results, ({ degraded }) => degraded), 0)
    t.match(await limiterAt(t, place, { policies }).limiter.peek('each', 'key 0'), { remaining: 900 })
  })

  tap.test("a dry run, a call's own limits and usage go by the table", async t => {
    const policies = { api: { ...DAY, max: 1 } }
    const place = await newPlace(t)
    const { store, end } = connect(place)
    const dry = createLimiter({ policies, store, mode: 'dry-run' })
    for (let call = 0; call < 3; call++) t.match(await dry.tryAcquire('api', 'a'), { allowed: true, degraded: false })
    await dry.close().then(end)

    const { limiter } = limiterAt(t, place, { policies })
    t.match(await limiter.tryAcquire('api', 'a'), { allowed: false, used: 3 })
    t.match(await limiter.tryAcquire('api', 'a', { limits: { max: 4 } }), { allowed: true, max: 4, remaining: 0 })
    t.match(await limiter.usage('api', 'a'), [{ policy: 'api', key: 'a', used: 4, max: 1, degraded: false }])
  })

  tap.test('every charge that was answered is there after a SIGKILL', async t => {
    const policies = { api: { ...DAY, max: 1e9 } }
    const place = await newPlace(t)
    const worker = await startWorker(t, { place, policies })
    let answers = ''
    worker.child.stdout.on('data', chunk => { answers += chunk })
    worker.run('flood').catch(() => {})
    await until(() => answers.length > 200)
    await worker.kill()
    const charged = 1e9 - (await limiterAt(t, place, { policies }).limiter.peek('api', 'k')).remaining
    t.notMatch(answers, '!')
    t.ok(charged >= answers.length && charged <= answers.length + 8, `${charged} charges for ${answers.length} answers and 8 calls under way`)
  })

  tap.test("keys and the table's name stay text", async t => {
    const place = await newPlace(t)
    const table = 'Odd"; \'%_\\ $1.é --'
    const keys = ["'", "''", '"', '%', '_', '\\', "\\'", '$$', "'); --", '\\u0000']
    const { limiter } = limiterAt(t, place, { table, policies: { a_b: DAY, axb: DAY } })
    await Promise.all([...keys, ...keys].map(key => limiter.tryAcquire('a_b', key)))
    await limiter.tryAcquire('axb', '%')
    t.strictSame((await limiter.list('a_b')).map(({ key, used }) => [key, used]).sort(), keys.map(key => [key, 2]).sort())
    await limiter.resetAll('a_b')
    t.strictSame(await query(place, `SELECT key FROM "${table.replaceAll('"', '""')}" WHERE key NOT LIKE '%~fleet%'`), [{ key: 'v1:{%}:axb:fixed-window' }])
  })

  tap.test('a burst is decided in its order, however many transactions it takes', async t => {
    const { limiter } = limiterAt(t, await newPlace(t), { policies: { api: { ...DAY, max: 2 } } })
    const results = await Promise.all(times(3600, index => limiter.tryAcquire('api', index % 1200)))
    t.strictSame(results.map(({ allowed, degraded }) => allowed && !degraded), times(3600, index => index < 2400))
  })

  tap.test('an unreadable row spoils no other request of its transaction', async t => {
    const place = await newPlace(t)
    const { limiter, events } = limiterAt(t, place)
    await limiter.tryAcquire('api', 'spoilt')
    await query(place, "UPDATE rate_limits SET value = 'words'")
    t.match(await Promise.all(['spoilt', 'sound'].map(key => limiter.tryAcquire('api', key))), [{ degraded: true }, { degraded: false }])
    t.match(await limiter.list('api'), { length: 1, 0: { key: 'sound', used: 1 } }, 'and list passes over it')
    t.strictSame(events, [])
  })

  tap.test('four writers of overrides at once lose none', async t => {
    const place = await newPlace(t)
    const writers = times(4, () => limiterAt(t, place, { overrides: true }).limiter)
    await Promise.all(times(400, key => writers[key % 4].override('api', { max: key }, { key })))
    t.equal(count(await writers[0].overrides(), ({ key, values }) => values.max === Number(key)), 400)
  })

  tap.test('limiters take turns on a slot, and leave no row behind', async t => {
    const place = await newPlace(t)
    const policies = { slot: { algorithm: 'concurrency', max: 1, queue: { max: 10, maxWait: PATIENT } } }
    const [holder, waiter] = times(2, () => limiterAt(t, place, { policies }).limiter)
    const rows = () => query(place, "SELECT value FROM rate_limits WHERE key LIKE '%:slot:%'")
    const held = await holder.acquire('slot', 'k')
    const waiting = waiter.acquire('slot', 'k')
    await until(async () => JSON.parse((await rows())[0].value)[6]?.line)
    t.match(await holder.list('slot'), { length: 1, 0: { key: 'k', used: 1 } })
    await held.release()
    await (await waiting).release()
    t.strictSame(await rows(), [])
  })

  tap.test('expired rows are removed, and no others', async t => {
    const place = await newPlace(t)
    const first = limiterAt(t, place).limiter
    await first.tryAcquire('api', 'live')
    await first.close()
    await query(place, `INSERT INTO rate_limits VALUES ${times(450, index => `('old ${index}', '{}', ${index})`)}`)
    limiterAt(t, place)
    await until(async () => (await query(place, 'SELECT key FROM rate_limits')).length <= 1)
    t.strictSame(await query(place, 'SELECT key FROM rate_limits'), [{ key: 'v1:{live}:api:fixed-window' }])
  })

  tap.test('one store serves several limiters, together and in turn', async t => {
    const { store, end } = connect(await newPlace(t))
    const policies = { api: DAY, slots: { algorithm: 'concurrency', max: 1 } }
    const [one, other] = times(2, () => createLimiter({ policies, store }))
    const held = await one.tryAcquire(['api', 'slots'], 'k')
    await one.close()
    await one.close()
    t.match(await other.tryAcquire('api', 'k'), { remaining: 3, degraded: false })
    await other.close()
    await held.release()

    const later = createLimiter({ policies, store })
    t.match(await later.tryAcquire('slots', 'k'), { allowed: true, degraded: false }, 'a release after the close has arrived')
    const last = later.tryAcquire('api', 'k')
    await later.close()
    await end()
    t.match(await last, { remaining: 2, degraded: false }, 'closing waits for the calls under way')
  })

  tap.test('a check of health leaves no row', async t => {
    const place = await newPlace(t)
    t.match(await limiterAt(t, place).limiter.health(), { store: 'up' })
    t.strictSame(await query(place, 'SELECT key FROM rate_limits'), [])
  })

  for (const table of ['wanted', 'stored', 'value']) {
    tap.test(`a table may be named ${table}, as something in our SQL is`, async t => {
      const { limiter } = limiterAt(t, await newPlace(t), { table, policies: { api: DAY } })
      await limiter.tryAcquire('api', 'a')
      t.has(await limiter.tryAcquire('api', 'a'), { used: 2, degraded: false })
    })
  }

  tap.test('a table that is dropped is made again', async t => {
    const place = await newPlace(t)
    const { limiter } = limiterAt(t, place)
    await limiter.tryAcquire('api', 'k')
    await query(place, 'DROP TABLE rate_limits')
    t.ok(await until(async () => !(await limiter.tryAcquire('api', 'other')).degraded))
  })

  tap.test("a renamed table that has kept its index's name is a wrong set-up", async t => {
    const place = await newPlace(t)
    const { limiter } = limiterAt(t, place)
    await limiter.health()
    await query(place, 'ALTER TABLE rate_limits RENAME TO old_limits')
    await limiter.health()
    t.match(await limiter.health(), { store: 'misconfigured', error: { message: /rate_limits_expires_at.* already exists/ } })
  })

  tap.test('a table of another shape stops start-up', async t => {
    const expiry = (await newPlace(t)).path ? 'integer' : 'float8'
    const shapes = {
      other_columns: ['key text PRIMARY KEY, points integer, expire bigint', /has the columns \(key text, points integer, expire bigint\)/],
      other_type: ['key text PRIMARY KEY, value text, expires_at date', /expires_at date/],
      no_key: [`key text, value text, expires_at ${expiry}`, /ON CONFLICT/],
      more_columns: [`key text PRIMARY KEY, value text, expires_at ${expiry}, owner text NOT NULL`, /owner/]
    }
    for (const [table, [columns, cause]] of Object.entries(shapes)) {
      const place = await newPlace(t)
      await query(place, `CREATE TABLE ${table} (${columns})`)
      const { store, end } = connect(place, { table })
      const error = await startUp(store).catch(error => error)
      await end()
      const isForeignFile = table === 'other_columns' && place.ownHandle === false
      t.match(error, { code: 'FST_LIMITER_STORE_MISCONFIGURED', message: isForeignFile ? /other_columns/ : cause }, table)
      t.match(error.message, /[Nn]ame another (`table`|file)/)
    }
  })
}
