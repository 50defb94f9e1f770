// Trouble of this process's own making is no outage.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { clientFor, countAllowed, limiterFor, PLAIN_CLIENTS, serverFor, stall, times, watchStore } from '../../helpers/redis-apps.js'
import { until } from '../../helpers/redis-server.js'
import { mapBackend } from '../../helpers/stores.js'
import { limiterFor as limiterOnStore } from '../../helpers/timeline.js'

const server = await serverFor(tap)
const TIMEOUT_MS = 500
const policies = { api: { max: 5, timeWindow: '1 hour' } }
const countDegraded = results => results.filter(({ degraded }) => degraded).length

const STALLS = {
  'before its call has left': async () => stall(TIMEOUT_MS + 200),
  'twice in a row, while its call is under way': async () => {
    for (let count = 0; count < 2; count++) stall(await nextTurn(TIMEOUT_MS + 200))
  }
}

for (const [name, connect] of Object.entries(PLAIN_CLIENTS)) {
  async function warm (t, timeout = TIMEOUT_MS) {
    const client = connect(t, server)
    await client.ping()
    const limiter = limiterFor(t, client, policies, { timeout })
    await limiter.tryAcquire('api', 'a')
    return limiter
  }

  tap.test(`20,000 calls at once are all decided by Redis (${name})`, async t => {
    const limiter = await warm(t, 5000)
    const results = await times(20_000, index => limiter.tryAcquire('api', index % 2000))
    t.same([countDegraded(results), countAllowed(results), limiter.changes], [0, 10_000, []])
  })

  for (const [when, stalls] of Object.entries(STALLS)) {
    tap.test(`a process that stalls ${when} sees no outage, even after SCRIPT FLUSH (${name})`, async t => {
      const limiter = await warm(t)
      await server.command('SCRIPT', 'FLUSH')
      const asked = times(10, () => limiter.tryAcquire('api', 'a'))
      await stalls()
      t.same([countDegraded(await asked), countAllowed(await asked), limiter.changes], [0, 4, []])
    })
  }
}

tap.test('a request before `ready` waits for it, also without an offline queue', async t => {
  const clients = [
    clientFor(t, server, { enableOfflineQueue: false }),
    PLAIN_CLIENTS['node-redis'](t, server, { disableOfflineQueue: true })
  ]
  const results = await Promise.all(clients.map(client => limiterFor(t, client, policies).tryAcquire('api', 'a')))
  t.has(results, [{ remaining: 4, degraded: false }, { remaining: 4, degraded: false }])
})

/** Stands for a database behind a pool: ten updates at a time, in the order that they came, each of 40 ms. */
function pooledBackend () {
  const { update } = mapBackend()
  const connections = Array(10).fill(Promise.resolve())
  let count = 0
  return {
    update (keys, change) {
      const index = count++ % connections.length
      return (connections[index] = connections[index].then(() => sleep(40)).then(() => update(keys, change)))
    }
  }
}

const BURSTS = {
  'each on a key of its own': [index => index, 300],
  'on a few keys': [index => index % 20, 100],
  'of which some wait for an earlier one on their key': [index => Math.max(index, 9), 295]
}

for (const [how, [keyOf, fitting]] of Object.entries(BURSTS)) {
  tap.test(`300 calls at once, ${how}, are all decided by a backend with a pool`, async t => {
    const limiter = limiterOnStore(t, createStore(pooledBackend(), { timeout: TIMEOUT_MS }), policies)
    const { changes } = watchStore(limiter)
    const results = await times(300, index => limiter.tryAcquire('api', keyOf(index)))
    t.same([countDegraded(results), countAllowed(results), changes], [0, fitting, []])
  })
}

tap.test('a key that stays locked holds up no more calls, and gets all their charges once it is free', async t => {
  const { update } = mapBackend()
  let unlock
  const unlocked = new Promise(resolve => { unlock = resolve })
  const backend = { update: (keys, change) => keys[0].includes('{locked}') ? unlocked.then(() => update(keys, change)) : update(keys, change) }
  const limiter = limiterOnStore(t, createStore(backend, { timeout: 200 }), policies)
  const { changes } = watchStore(limiter)
  t.has(await limiter.tryAcquire('api', 'locked'), { remaining: 4, degraded: true })
  t.has(await Promise.race([limiter.tryAcquire('api', 'locked'), nextTurn().then(nextTurn).then(nextTurn)]), { remaining: 3, degraded: true })
  t.has(await limiter.tryAcquire('api', 'other'), { degraded: false })
  unlock()
  await until(async () => !(await limiter.peek('api', 'locked')).degraded)
  t.has(await limiter.peek('api', 'locked'), { used: 2 })
  t.same(changes, [])
})

tap.test('requests with a locked key do not keep their other key from the store', async t => {
  const { update } = mapBackend()
  let unlock
  const unlocked = new Promise(resolve => { unlock = resolve })
  const backend = { update: (keys, change) => (keys.some(key => key.includes(':quota:')) ? unlocked : sleep(10)).then(() => update(keys, change)) }
  const roomy = { max: 1_000_000, timeWindow: '1 hour' }
  const limiter = limiterOnStore(t, createStore(backend, { timeout: 200 }), { api: roomy, quota: roomy })
  const askBoth = () => limiter.tryAcquire(['api', 'quota'], 'a')
  t.has(await askBoth(), { degraded: true })
  const timer = setInterval(askBoth, 2)
  await t.resolves(until(async () => !(await limiter.tryAcquire('api', 'a')).degraded))
  clearInterval(timer)
  unlock()
})

for (const [how, fault] of Object.entries({ fails: () => Promise.reject(new Error('deadlock')), hangs: () => new Promise(() => {}) })) {
  tap.test(`one update that ${how} falls back alone, and its charge arrives later`, async t => {
    const { update } = mapBackend()
    const faults = [fault]
    const limiter = limiterOnStore(t, createStore({ update: (...details) => (faults.pop() ?? update)(...details) }, { timeout: 200 }), policies)
    const { changes } = watchStore(limiter)
    t.has(await limiter.tryAcquire('api', 'a'), { remaining: 4, degraded: true })
    if (how === 'hangs') await until(async () => !(await limiter.peek('api', 'a')).degraded)
    t.has(await limiter.tryAcquire('api', 'a'), { remaining: 3, degraded: false })
    t.same(changes, [])
  })
}
