import { setTimeout as sleep } from 'node:timers/promises'
import tap from 'tap'
import { clientFor, limiterFor, scriptCallsDuring, serverFor, subscribers, times } from '../../helpers/redis-apps.js'
import { CLIENTS, closeClient } from '../../helpers/redis-clients.js'
import { until } from '../../helpers/redis-server.js'
import { NO_HEARTBEAT } from '../../helpers/stores.js'

tap.jobs = 4

const policies = {
  api: { max: 1, timeWindow: '1 hour', queue: { max: 100 } },
  slots: { algorithm: 'concurrency', max: 1, leaseTime: '1 hour', queue: { max: 100 } }
}

async function pair (t, serverOptions) {
  const server = await serverFor(t, serverOptions)
  const here = limiterFor(t, clientFor(t, server), policies, NO_HEARTBEAT)
  const there = limiterFor(t, clientFor(t, server), policies, { ...NO_HEARTBEAT, prefix: here.prefix })
  const listening = (count = 1) => until(async () => await subscribers(server, here.prefix) === count)
  return { server, here, there, listening }
}

for (const call of ['refund', 'reset']) {
  tap.test(`a ${call} elsewhere wakes a waiter`, async t => {
    const { here, there, listening } = await pair(t)
    await there.acquire('api', 'a')
    const waiter = here.acquire('api', 'a')
    await listening()
    await sleep(50)
    await there[call]('api', 'a')
    t.has(await waiter, { allowed: true })
  })
}

tap.test('a release elsewhere wakes a waiter sooner than polling would', async t => {
  const { here, there, listening } = await pair(t)
  const HANDOVERS = 30
  let held = await there.acquire('slots', 'a')
  const startedAt = performance.now()
  for (let turn = 0; turn < HANDOVERS; turn++) {
    const limiter = turn % 2 === 0 ? here : there
    const next = limiter.acquire('slots', 'a')
    await until(() => limiter.stats().slots.waiting === 1)
    if (turn === 0) await listening()
    await held.release()
    held = await next
  }
  t.ok(held.allowed)
  t.ok(performance.now() - startedAt < HANDOVERS * 250, 'a poll comes once a second')
})

tap.test('a subscription that a busy server has refused is tried again', async t => {
  const server = await serverFor(t)
  const client = clientFor(t, server)
  const duplicate = client.duplicate.bind(client)
  client.duplicate = options => {
    client.duplicate = duplicate
    return Object.assign(duplicate(options), { subscribe: () => Promise.reject(new Error('BUSY Redis is busy running a script')) })
  }
  const limiter = limiterFor(t, client, policies)
  const held = await limiter.acquire('slots', 'a')
  const waiter = limiter.acquire('slots', 'a')
  await until(() => subscribers(server, limiter.prefix))
  await held.release()
  t.has(await waiter, { allowed: true })
})

tap.test('a hundred waiters ask once a second, on one more connection that goes with them', async t => {
  const { server, here, there, listening } = await pair(t)
  const held = await there.acquire('slots', 'a')
  await here.tryAcquire('slots', 'a')
  t.equal(await subscribers(server, here.prefix), 0)

  const waiters = times(100, async () => (await here.acquire('slots', 'a')).release())
  await listening()
  // A new subscriber tries whether it may publish, which takes calls of its own.
  await until(async () => (await server.command('INFO', 'commandstats')).includes('cmdstat_publish'))
  const startedAt = performance.now()
  const calls = await scriptCallsDuring(server, () => sleep(1200))
  t.ok(calls <= 2 + Math.ceil((performance.now() - startedAt) / 1000), `${calls} calls`)

  await held.release()
  await waiters
  t.has(here.stats().slots, { allowed: 100, waiting: 0 })
  await listening(0)
})

tap.test('nothing is announced while nobody waits', async t => {
  const { server, here } = await pair(t)
  await (await here.acquire('slots', 'a')).release()
  t.notMatch(await server.command('INFO', 'commandstats'), 'cmdstat_publish')
})

for (const name of ['ioredis', 'node-redis']) {
  tap.test(`what was announced while the listening connection was down is made up for (${name})`, async t => {
    const { server, there, listening } = await pair(t)
    const client = await CLIENTS.single[name]({ single: { host: server.host, port: server.port } })
    t.teardown(() => closeClient(client))
    await there.acquire('api', 'a')
    const waiter = limiterFor(t, client, policies, { prefix: there.prefix }).acquire('api', 'a')
    await listening()
    await sleep(50)
    const [key] = await server.command('KEYS', '*:fixed-window')
    // Frees the quota unannounced, as it would seem to a process that is not listening.
    await server.command('DEL', key)
    await server.command('CLIENT', 'KILL', 'TYPE', 'pubsub')
    t.has(await waiter, { allowed: true })
  })
}

tap.test('a user who may not use Pub/Sub is still woken', async t => {
  const { here, there } = await pair(t, { config: ['user default on nopass ~* resetchannels +@all -@pubsub'] })
  const held = await there.acquire('slots', 'a')
  await there.acquire('api', 'a')
  const waiters = Promise.all([here.acquire('slots', 'a'), here.acquire('api', 'a')])
  await until(() => here.stats().api.waiting === 1)
  await sleep(50)
  await Promise.all([held.release(), there.refund('api', 'a')])
  t.has(await waiters, [{ allowed: true, degraded: false }, { allowed: true, degraded: false }])
  t.same([here.changes, there.changes], [[], []])
})
