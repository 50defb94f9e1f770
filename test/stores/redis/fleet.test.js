import { setTimeout as sleep } from 'node:timers/promises'
import tap from 'tap'
import { Agent, request } from 'undici'
import { startWorker } from '../../helpers/fleet.js'
import { countAllowed, everyAlgorithm, newPrefix, scriptCallsDuring, serverFor, subscribers, times } from '../../helpers/redis-apps.js'
import { startCluster, until } from '../../helpers/redis-server.js'
import { NO_HEARTBEAT, PATIENT_TIMEOUT } from '../../helpers/stores.js'

const LIMIT = 50
const REQUESTS = 200
const TURN_MS = 100

const workers = await times(4, () => startWorker(tap))
const [server, cluster] = await Promise.all([serverFor(tap), startCluster()])
tap.teardown(cluster.stop)
const dispatcher = new Agent()
tap.teardown(() => dispatcher.destroy())

const policies = {
  ...everyAlgorithm(LIMIT),
  // Each that is admitted shows as a start or as a waiter.
  'leaky-bucket': { algorithm: 'leaky-bucket', max: 1, timeWindow: '1 day', capacity: LIMIT - 1 },
  paced: { algorithm: 'leaky-bucket', max: 1, timeWindow: TURN_MS, capacity: 100 },
  line: { algorithm: 'concurrency', max: 1, queue: { max: 10 } }
}

async function statusOf (url) {
  const { statusCode, body } = await request(url, { dispatcher })
  await body.dump()
  return statusCode
}

async function total (policy, counter) {
  const all = await Promise.all(workers.map(worker => worker.stats()))
  return all.reduce((sum, stats) => sum + stats[policy][counter], 0)
}

const places = {
  'one server': { target: { url: server.url }, servers: [server] },
  Cluster: { target: { nodes: cluster.nodes }, servers: cluster.masters }
}

for (const [place, { target, servers }] of Object.entries(places)) {
  await tap.test(`four processes on ${place}`, async t => {
    const prefix = newPrefix()
    const addresses = await Promise.all(workers.map(worker => worker.serve({ ...target, prefix, timeout: PATIENT_TIMEOUT, policies })))
    const load = path => times(REQUESTS, index => statusOf(addresses[index % 4] + path))
    const tally = statuses => [200, 429].map(code => statuses.filter(status => status === code).length)

    for (const name of Object.keys(everyAlgorithm(LIMIT)).filter(name => name !== 'concurrency' && name !== 'leaky-bucket')) {
      t.same(tally(await load(`/${name}`)), [LIMIT, REQUESTS - LIMIT], `${name} admits exactly the limit`)
    }

    async function holdsLeases (server) {
      const names = await server.command('KEYS', `${prefix}*:concurrency:concurrency`)
      return (await Promise.all(names.map(name => server.command('GET', name)))).some(value => value?.includes('"leases"'))
    }

    await t.test('concurrency admits exactly the limit, and again once the slots are back', async t => {
      for (const round of [1, 2]) {
        const statuses = load('/concurrency/held')
        await until(async () => await total('concurrency', 'allowed') + await total('concurrency', 'rejected') === round * REQUESTS)
        await Promise.all(workers.map(worker => worker.finishHandlers()))
        t.same(tally(await statuses), [LIMIT, REQUESTS - LIMIT])
        await until(async () => !(await Promise.all(servers.map(holdsLeases))).includes(true))
      }
    })

    await t.test('a leaky bucket keeps one pace for all', async t => {
      const startedAt = Date.now()
      const results = await times(12, index => workers[index % 4].acquire('paced', 'a'))
      t.equal(countAllowed(results), 12)
      const starts = results.map(({ at }) => at - startedAt).sort((one, other) => one - other)
      t.same(starts.filter((start, turn) => start < turn * (TURN_MS - 2)), [], 'nobody starts before their turn')
    })

    await t.test('a slot passes from process to process', async t => {
      let inside = 0
      let most = 0
      const results = await times(20, async index => {
        const result = await workers[index % 4].acquire('line', 'a')
        most = Math.max(most, ++inside)
        await sleep(2)
        inside--
        await workers[index % 4].release()
        return result
      })
      t.same([countAllowed(results), most], [20, 1])
    })

    await t.test('a leaky bucket holds exactly its capacity', async t => {
      // The waiters are answered when their app closes.
      load('/leaky-bucket').catch(() => {})
      const counts = () => Promise.all(['allowed', 'waiting', 'rejected'].map(counter => total('leaky-bucket', counter)))
      await until(async () => (await counts()).reduce((sum, count) => sum + count) === REQUESTS)
      t.same(await counts(), [1, LIMIT - 1, REQUESTS - LIMIT])
    })
  })
}

await tap.test('leases between processes', async t => {
  const prefix = newPrefix()
  const LEASE_MS = 1500
  const leased = { slot: { algorithm: 'concurrency', max: 1, leaseTime: LEASE_MS, queue: { max: 10 } } }
  await Promise.all(workers.map(worker => worker.serve({ url: server.url, prefix, timeout: PATIENT_TIMEOUT, ...NO_HEARTBEAT, policies: leased })))
  const [holder, waiter] = workers
  await holder.acquire('slot', 'a')
  const next = waiter.acquire('slot', 'a')
  await until(() => subscribers(server, prefix))

  const startedAt = performance.now()
  const calls = await scriptCallsDuring(server, () => sleep(2 * LEASE_MS))
  t.has(await waiter.stats(), { slot: { waiting: 1, allowed: 0 } }, 'a healthy holder outlives leaseTime')
  t.ok(calls <= 5 + 4 * (performance.now() - startedAt) / 1000, `renewing and waiting took ${calls} calls`)

  await holder.kill()
  const killedAt = Date.now()
  const { allowed, at } = await next
  t.ok(allowed && at - killedAt < LEASE_MS + 5000, 'a killed holder loses its slot')
})
