// The JSON routes on each kind of store, with real servers. browser.test.js has a single Redis.
import { RedisStore } from 'fastify-limiter'
import { Cluster } from 'ioredis'
import tap from 'tap'
import { startCluster } from '../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../helpers/stores.js'
import { connect, newDatabase, newFile } from '../sql/helpers/databases.js'
import { startPostgres } from '../sql/helpers/servers.js'
import { API, appWithDashboard } from './app.js'

/** Each gives a store, and `end()`, which is called once the app has closed. */
const STORES = {
  memory: () => ({ store: 'memory', end () {} }),
  SQLite: () => connect({ path: newFile(tap), ownHandle: true }),
  async PostgreSQL () {
    const server = await startPostgres()
    const { store, end } = connect({ connection: await newDatabase(server) })
    return { store, end: () => end().then(server.stop) }
  },
  async 'Redis Cluster' () {
    const cluster = await startCluster()
    const client = new Cluster(cluster.nodes)
    await client.ping()
    return { store: new RedisStore({ client, timeout: PATIENT_TIMEOUT }), end: () => client.quit().then(cluster.stop) }
  }
}

for (const [name, open] of Object.entries(STORES)) {
  tap.test(`the routes show what is stored, and each change reaches requests, on ${name}`, async t => {
    const { store, end } = await open()
    const { app, get, post, send, logs } = await appWithDashboard(t, { store, policies: { api: API, plan: { ...API, max: () => 9 } } })
    const read = async (route, body) => (await post(route, body)).json()
    const change = async (route, body) => t.strictSame(await read(route, { policy: 'api', ...body }), { done: true }, route)

    // On Cluster, the keys a, b and c lie on three masters.
    await change('override', { key: 'a', values: { max: 5 }, duration: '1 hour' })
    t.strictSame([await send('api', 'a', 6), await send('api', 'b', 6), await send('plan', 'a', 2)], [1, 3, 0])
    t.match(await get('overview'), {
      health: { store: 'up' },
      policies: [{ name: 'api', shared: name !== 'memory', lastHour: { admitted: 8, refused: 4 } }]
    })
    t.match(await read('lookup', { key: 'a' }), {
      policies: [{ used: 5, max: 5, reason: 'limit', degraded: false, override: { values: { max: 5 } } }, { policy: 'plan', used: 2 }]
    })

    await change('override', { everybody: true, values: { mode: 'dry-run' } })
    t.equal(await send('api', 'b'), 0)
    t.match(await get('overrides'), { enabled: true, total: 2, overrides: [{ key: undefined }, { key: 'a' }] })
    await change('clear-override', { everybody: true })

    await change('block', { key: 'c', duration: '1 hour' })
    await change('reset', { key: 'b' })
    t.strictSame([await send('api', 'b'), await send('api', 'c'), await send('api', 'zoë', 2)], [0, 1, 0])
    const { heaviest, lockedOut } = await read('scan', { policy: 'api' })
    t.match(heaviest, [{ key: 'a', used: 5 }, { key: /^~/, used: 2 }, { key: 'b', used: 1 }])
    t.strictSame(lockedOut.map(({ key }) => key), ['c'])
    t.match(await read('lookup', { key: heaviest[1].key }), { policies: [{ hashed: true, used: 2 }] })

    await change('reset', { key: 'c' })
    t.equal(await send('api', 'c'), 0)
    await (await app.limiter.tryAcquire('plan', 'a')).settle('plan', 0)
    await send('plan', 'a')
    const { curve } = await get('policy?policy=plan')
    t.match(curve, { requests: 4, windows: 1 })
    t.match(curve.points[1], { max: 2, requests: 2, windows: 1, windowsAtMost: 1 })
    t.strictSame(logs.filter(({ change }) => change === undefined), [])
    await app.close()
    await end()
  })
}
