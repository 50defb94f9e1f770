// On Cluster, a fault stays with its master.
import hashSlotOf from 'cluster-key-slot'
import { RedisStore } from 'fastify-limiter'
import { Cluster } from 'ioredis'
import { createCluster } from 'redis'
import tap from 'tap'
import {
  closing, countAllowed, limiterFor, manualsUser, opened, OUTAGE_TIMEOUT_MS, PLAIN_CLIENTS, settlesAtOnce, started, times, traffic
} from '../../helpers/redis-apps.js'
import { HOST, startCluster, until } from '../../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../../helpers/stores.js'

tap.jobs = 4

const policies = { api: { max: 10, timeWindow: '1 hour' }, site: { max: 1_000_000, timeWindow: '1 hour' } }
const countDegraded = results => results.filter(({ degraded }) => degraded).length

/** Keys that `startCluster` gives to the master at `index`. */
const keysOf = (index, count) => Array.from({ length: 500 }, (_, number) => `user${number}`)
  .filter(key => Math.floor((hashSlotOf(key) + 1) * 3 / 16385) === index).slice(0, count)

const CLUSTER_CLIENTS = {
  ioredis: (t, { nodes }, login, options) => closing(t, new Cluster(nodes, { redisOptions: { disconnectTimeout: 0, ...login }, ...options })),
  'node-redis': (t, { nodes }, login) => opened(t, createCluster({ rootNodes: nodes.map(socket => ({ socket })), defaults: login }))
}

/** Two limiters on the same keys, each with a client of its own. Only Redis can keep their sum exact. */
async function fleetOn (t, connect, config) {
  const cluster = await startCluster(config)
  t.teardown(cluster.stop)
  const fleet = [1, 2].map(() => limiterFor(t, connect(t, cluster), policies, { prefix: 'fleet:', timeout: OUTAGE_TIMEOUT_MS }))
  for (const limiter of fleet) await until(async () => (await limiter.health()).store === 'up')
  return { cluster, fleet }
}

async function failsOver (t, connect, fault) {
  const { cluster, fleet: [limiter] } = await fleetOn(t, connect, ['cluster-node-timeout 2000', 'cluster-require-full-coverage no'])
  const replica = await cluster.addReplica(cluster.masters[1])
  const [[moving], [staying]] = [keysOf(1, 1), keysOf(0, 1)]
  await limiter.tryAcquire('api', moving, { cost: 6 })
  await until(() => replica.command('DBSIZE'))
  const load = traffic(t, () => limiter.tryAcquire('site', staying))

  await cluster.masters[1][fault]()
  t.equal(countAllowed(await times(10, () => limiter.tryAcquire('api', moving))), 4)
  await until(async () => (await limiter.health()).store === 'up' && !(await limiter.peek('api', moving)).degraded)
  t.has(await limiter.peek('api', moving), { used: 10, degraded: false })
  const results = (await load.stop()).map(({ result }) => result)
  t.equal(countDegraded(results), 0)
  t.has(await limiter.peek('site', staying), { used: results.length })
}

async function migrates (t, connect) {
  const { cluster: { masters }, fleet: [limiter] } = await fleetOn(t, connect)
  const [from, to] = masters
  const [moving, staying] = keysOf(0, 2)
  const hashSlot = hashSlotOf(moving)
  const [fromId, toId] = await times(2, index => masters[index].command('CLUSTER', 'MYID'))
  const load = traffic(t, () => times(2, index => limiter.tryAcquire('site', [moving, staying][index])))
  const steps = [
    () => to.command('CLUSTER', 'SETSLOT', hashSlot, 'IMPORTING', fromId),
    () => from.command('CLUSTER', 'SETSLOT', hashSlot, 'MIGRATING', toId),
    () => from.command('MIGRATE', HOST, to.port, `fleet:v1:{${moving}}:site:fixed-window`, 0, 20_000),
    async () => t.has(await limiter.health(), { store: 'up' }),
    ...[to, from, masters[2]].map(master => () => master.command('CLUSTER', 'SETSLOT', hashSlot, 'NODE', toId))
  ]
  for (const step of steps) {
    await load.flows()
    await step()
  }
  await load.flows()
  const results = (await load.stop()).flatMap(({ result }) => result)
  t.same([countDegraded(results), limiter.changes], [0, []])
  for (const key of [moving, staying]) t.has(await limiter.peek('site', key), { used: results.length / 2 })
}

tap.test('a hash slot migrates under load, if ioredis pipelines by itself', t =>
  migrates(t, (t, cluster) => CLUSTER_CLIENTS.ioredis(t, cluster, {}, { enableAutoPipelining: true })))

tap.test('a replica takes over from a frozen master, if ioredis refreshes its slots', t =>
  failsOver(t, (t, cluster) => CLUSTER_CLIENTS.ioredis(t, cluster, {}, { slotsRefreshInterval: 1000 }), 'freeze'))

for (const [name, connect] of Object.entries(CLUSTER_CLIENTS)) {
  for (const fault of ['kill', 'freeze']) {
    tap.test(`the keys of healthy masters stay exact through a ${fault} of another (${name})`, async t => {
      const { cluster, fleet } = await fleetOn(t, connect, ['cluster-require-full-coverage no'])
      const [[lost], [paired, ...healthy]] = [keysOf(1, 1), [...keysOf(0, 11), ...keysOf(2, 10)]]
      await cluster.masters[1][fault]()
      for (const limiter of fleet) await until(async () => await limiter.peek('site', lost) && limiter.changes.length > 0)
      t.ok(await settlesAtOnce(fleet[0].peek('site', lost)), 'nobody waits for that master')

      const results = await times(2000, index => fleet[index % 2].tryAcquire('api', healthy[(index >> 1) % 20]))
      t.same([countAllowed(results), countDegraded(results)], [200, 0])
      const onBoth = await times(40, index => fleet[index % 2].tryAcquire([{ policy: 'api' }, { policy: 'site', key: lost }], paired))
      t.equal(countAllowed(onBoth), 10, 'also for requests with a key on each')
      t.has(await fleet[0].health(), { store: 'down' })
      t.same(fleet[0].changes, ['down'])

      await (fault === 'kill' ? cluster.masters[1].restart() : cluster.masters[1].thaw())
      for (const limiter of fleet) await limiter.reaches('up')
      await fleet[1].peek('site', lost)
      t.has(await fleet[0].peek('site', lost), { used: 10, degraded: false })
    })
  }

  tap.test(`a replica takes over, with the counts and what was admitted meanwhile (${name})`, t => failsOver(t, connect, 'kill'))

  tap.test(`a hash slot migrates under load, and every count is exact (${name})`, t => migrates(t, connect))

  tap.test(`the manual's ACL line works on every master, and a wrong password stops start-up (${name})`, async t => {
    const cluster = await startCluster()
    t.teardown(cluster.stop)
    const login = await manualsUser(...cluster.masters)
    const storeAs = login => new RedisStore({ client: connect(t, cluster, login), timeout: PATIENT_TIMEOUT })
    const { limiter } = await started(t, storeAs(login))
    t.equal(countDegraded(await times(30, key => limiter.tryAcquire('api', key))), 0)
    t.equal((await limiter.list('api')).length, 30)
    await t.rejects(started(t, storeAs({ ...login, password: 'wrong' })), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message: /WRONGPASS/ })
  })

  tap.test(`a key that a migration has split falls back alone (${name})`, async t => {
    const { cluster: { masters, masters: [from, to] }, fleet: [limiter] } = await fleetOn(t, connect)
    const [moving, ...others] = keysOf(0, 6)
    await limiter.tryAcquire('site', moving)
    await to.command('CLUSTER', 'SETSLOT', hashSlotOf(moving), 'IMPORTING', await from.command('CLUSTER', 'MYID'))
    await from.command('CLUSTER', 'SETSLOT', hashSlotOf(moving), 'MIGRATING', await to.command('CLUSTER', 'MYID'))

    // Redis answers TRYAGAIN to a script that needs one key that it has, and one that it has not.
    const load = traffic(t, () => times(6, index => limiter.tryAcquire(index === 0 ? ['api', 'site'] : 'site', [moving, ...others][index])))
    await load.flows()
    const results = (await load.stop()).map(({ result }) => result)
    t.same([countDegraded(results.flatMap(each => each.slice(1))), limiter.changes], [0, []])

    // ioredis leaves its ASKING commands unhandled, so a teardown in mid-migration would crash the process.
    await from.command('MIGRATE', HOST, to.port, `fleet:v1:{${moving}}:site:fixed-window`, 0, 20_000)
    const toId = await to.command('CLUSTER', 'MYID')
    for (const master of [to, from, masters[2]]) await master.command('CLUSTER', 'SETSLOT', hashSlotOf(moving), 'NODE', toId)
    await until(async () => !(await limiter.peek('site', moving)).degraded)
    t.has(await limiter.peek('site', moving), { used: 1 + countAllowed(results.map(([split]) => split)), degraded: false })
  })
}

tap.test('a plain client on one master of several stops start-up', async t => {
  const cluster = await startCluster()
  t.teardown(cluster.stop)
  for (const connect of Object.values(PLAIN_CLIENTS)) {
    for (const master of cluster.masters) {
      const store = new RedisStore({ client: connect(t, master), timeout: OUTAGE_TIMEOUT_MS })
      await t.rejects(started(t, store), { code: 'FST_LIMITER_STORE_MISCONFIGURED', message: /MOVED.*Use a Cluster client/ })
    }
  }
})
