// On Node's own runner, as the suite needs no particular one.
import assert from 'node:assert/strict'
import { after, describe, it } from 'node:test'
import Fastify from 'fastify'
import limiterPlugin, { createLimiter, createStore } from 'fastify-limiter'
import { storeConformance } from 'fastify-limiter/testing'
import pg from 'pg'
import { until } from '../../test/helpers/redis-server.js'
import { startPostgres } from './server.js'
import { postgresBackend } from './store.js'

const timeout = '30 seconds'
const server = await startPostgres()
// A pool reports each idle connection that the server closes.
const pools = [1, 2].map(() => new pg.Pool({ connectionString: server.url }).on('error', () => {}))
const backends = await Promise.all(pools.map(pool => postgresBackend(pool)))

describe('the PostgreSQL store', () => {
  after(async () => {
    backends.forEach(backend => backend.close())
    await Promise.all(pools.map(pool => pool.end()))
    await server.stop()
  })

  let made = 0
  for (const { name, run } of storeConformance(() => createStore(backends[made++ % 2], { timeout }))) it(name, run)

  it('gives two apps one budget', async () => {
    const apps = backends.map(backend => Fastify()
      .register(limiterPlugin, { max: 3, timeWindow: '1 hour', store: createStore(backend, { timeout }) })
      .get('/', async () => 'hello'))
    const responses = await Promise.all([...apps, ...apps, ...apps].map(app => app.inject('/')))
    assert.deepEqual(responses.map(({ statusCode }) => statusCode).sort(), [200, 200, 200, 429, 429, 429])
    await Promise.all(apps.map(app => app.close()))
  })

  it('gives the keys of a prefix, page after page, and takes the prefix as text', async () => {
    const names = Array.from({ length: 2500 }, (_, index) => `pa_e% ${index}`).sort()
    const writes = [...names, 'paged 1', 'other'].map(key => ({ key, value: '{}', expiresAt: Date.now() + 3_600_000 }))
    await backends[0].update([names[0]], () => writes)
    const found = []
    for await (const name of backends[1].keys('pa_e%')) found.push(name)
    assert.deepEqual(found, names)
  })

  for (const [name, keyOf] of [['one key', () => 'burst'], ['as many keys', index => `burst ${index}`]]) {
    it(`decides a burst of 300 calls on ${name} itself, with the default timeout`, async t => {
      const limiter = createLimiter({ policies: { api: { max: 1000, timeWindow: '1 hour' } }, store: createStore(backends[0]) })
      t.after(limiter.close)
      const results = await Promise.all(Array.from({ length: 300 }, (_, index) => limiter.tryAcquire('api', keyOf(index))))
      assert.equal(results.filter(({ allowed, degraded }) => allowed && !degraded).length, 300)
    })
  }

  it('sweeps out the expired rows, and no others', async t => {
    const keysLeft = async () => (await pools[0].query("SELECT key FROM rate_limits WHERE key LIKE 'sweep %'")).rows
    const writes = Array.from({ length: 2500 }, (_, index) => ({ key: `sweep ${index}`, value: '{}', expiresAt: Date.now() + (index === 0 ? 3_600_000 : 0) }))
    await backends[0].update(['sweep 0'], () => writes)
    assert.equal((await keysLeft()).length, 2500)

    const sweeping = await postgresBackend(pools[0], { sweepEveryMs: 100 })
    t.after(sweeping.close)
    await until(async () => (await keysLeft()).length <= 1)
    assert.deepEqual(await keysLeft(), [{ key: 'sweep 0' }])
  })

  it('lets go of its locks when an update fails', async () => {
    await assert.rejects(backends[0].update(['failing'], () => { throw new Error('on purpose') }), /on purpose/)
    let seen
    await backends[1].update(['failing'], values => {
      seen = values
      return []
    })
    assert.deepEqual(seen, [null])
  })

  it('falls back while the server is down, and finds its counts again', async t => {
    const policies = { api: { max: 5, timeWindow: '1 hour' }, busy: { max: 1e9, timeWindow: '1 hour' } }
    const limiter = createLimiter({ policies, store: createStore(backends[0], { timeout }) })
    t.after(limiter.close)
    await limiter.tryAcquire('api', 'restart', { cost: 2 })

    // The server goes while transactions are open.
    const traffic = [1, 2, 3, 4].map(async key => { while (!(await limiter.tryAcquire('busy', key)).degraded); })
    await server.halt()
    await Promise.all(traffic)
    const during = await limiter.tryAcquire('api', 'restart')
    assert.deepEqual([during.allowed, during.degraded], [true, true])

    await server.start()
    await until(async () => !(await limiter.tryAcquire('busy', 1)).degraded)
    assert.equal((await limiter.peek('api', 'restart')).remaining, 2, "with the fallback's charge")
  })
})
