import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import tap from 'tap'
import { countAllowed, limiterFor, serverFor, times } from '../../helpers/redis-apps.js'
import { CLIENTS, closeClient } from '../../helpers/redis-clients.js'
import { startCluster, startSentinel, until } from '../../helpers/redis-server.js'

const [server, set, cluster] = await Promise.all([serverFor(tap), startSentinel({ downAfterMs: 60_000 }), startCluster()])
tap.teardown(() => Promise.all([set.stop(), cluster.stop()]))
const places = { single: { host: server.host, port: server.port }, sentinel: { name: set.name, sentinels: set.sentinels }, nodes: cluster.nodes }
const serversAt = { single: [server], sentinel: [set.master], cluster: cluster.masters }

const policies = {
  api: { max: 3, timeWindow: '1 hour' },
  queued: { max: 1, timeWindow: '1 hour', queue: { max: 1, maxWait: '20 seconds' } }
}

const shapeOf = client => ({
  members: Object.keys(client).filter(name => typeof client[name] === 'function'),
  options: { ...client.options },
  listeners: ['error', 'ready', 'message'].map(event => client.listenerCount(event))
})

for (const [place, clients] of Object.entries(CLIENTS)) {
  for (const [name, connect] of Object.entries(clients)) {
    tap.test(name, async t => {
      const client = await connect(places)
      t.teardown(() => closeClient(client))
      const here = limiterFor(t, client, policies)
      const there = limiterFor(t, client, policies, { prefix: here.prefix })
      t.has(await here.tryAcquire('api', 'first'), { allowed: true, remaining: 2, degraded: false }, 'the first call waits for the connection')
      const shape = shapeOf(client)

      for (const server of serversAt[place]) await server.command('SCRIPT', 'FLUSH')
      const results = await times(100, index => here.tryAcquire('api', index % 20))
      t.equal(countAllowed(results), 60)
      t.type(results[99].retryAfterMs, 'number')

      await there.acquire('queued', 'a')
      const waiter = here.acquire('queued', 'a')
      await until(() => here.stats().queued.waiting === 1)
      await sleep(100)
      await there.reset('queued', 'a')
      t.has(await waiter, { allowed: true }, 'a waiter is woken')

      await Promise.all([here.close(), there.close()])
      t.same(here.changes, [])
      t.same(shapeOf(client), shape, 'the client is as it was')
      t.equal(Number(await client.exists('absent')), 0, 'and still open')
    })
  }
}

tap.test('a process exits once its limiter and its client are closed', async t => {
  const program = fileURLToPath(new URL('../../helpers/close-with-waiters.js', import.meta.url))
  const output = await promisify(execFile)(process.execPath, [program, JSON.stringify(places)], { timeout: 25_000 })
  t.same(output, { stdout: 'closed\n', stderr: '' })
})
