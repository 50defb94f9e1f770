// A limiter has one entry in the store for all that it holds of a key, and that entry must stay true.
import { setTimeout as sleep } from 'node:timers/promises'
import { createStore, RedisStore } from 'fastify-limiter'
import { createClientPool } from 'redis'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { clientFor, countAllowed, limiterFor as limiterOnRedis, newPrefix, scriptCallsDuring, serverFor, times } from '../helpers/redis-apps.js'
import { until } from '../helpers/redis-server.js'
import { mapBackend, NO_HEARTBEAT, PATIENT_TIMEOUT as timeout, steerClock } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const server = await serverFor(tap)
const plain = clientFor(tap, server)
const steered = await steerClock(plain)
const SLOTS = { slots: { algorithm: 'concurrency', max: 10, leaseTime: '1 hour' } }

/** Each gives a way to open the store, the bytes of its one value, and the calls that it gets during some work. */
const PLACES = {
  redis (prefix = newPrefix()) {
    return {
      open: () => new RedisStore({ client: steered.client, prefix, timeout, ...NO_HEARTBEAT }),
      bytes: async () => plain.strlen((await plain.keys(`${prefix}*`))[0]),
      callsDuring: work => scriptCallsDuring(server, work)
    }
  },
  backend (backend = mapBackend()) {
    let calls = 0
    const update = (...args) => {
      calls++
      return backend.update(...args)
    }
    return {
      open: () => createStore({ update }, { timeout, ...NO_HEARTBEAT }),
      bytes: () => [...backend.values.values()][0].length,
      async callsDuring (work) {
        calls = 0
        await work()
        return calls
      }
    }
  }
}

for (const [kind, place] of Object.entries(PLACES)) {
  tap.test(`2,000 leases on one key are renewed with one call, and none looks free (${kind})`, async t => {
    const time = fakeTime(t, { settle: steered.settle })
    const { open, bytes, callsDuring } = place()
    const policies = { slots: { algorithm: 'concurrency', max: 2000, leaseTime: 3000 } }
    const [holder, other] = [limiterFor(t, open(), policies), limiterFor(t, open(), policies)]
    holder.on('storeDown', () => t.fail('an outage'))
    const leases = [await holder.tryAcquire('slots', 'key')]
    const bytesForOne = await bytes()
    leases.push(...await times(1999, () => holder.tryAcquire('slots', 'key')))
    t.equal(countAllowed(leases), 2000)
    await time.settle()
    t.equal(await callsDuring(() => time.advance(10_000)), 10)
    t.ok(await bytes() <= bytesForOne + 10, 'only the digits have grown')
    t.has(await other.tryAcquire('slots', 'key'), { allowed: false, degraded: false })
    await Promise.all(leases.map(lease => lease.release()))
    t.has(await other.peek('slots', 'key'), { remaining: 2000 })
    t.has(holder.stats().slots, { storeErrors: 0, inFlight: 0 })
  })

  tap.test(`the tickets of three limiters that take turns stay a short value (${kind})`, async t => {
    const time = fakeTime(t, { settle: steered.settle })
    const { open, bytes } = place()
    const limiters = [0, 1, 2].map(() => limiterFor(t, open(), { paced: { algorithm: 'leaky-bucket', max: 1, timeWindow: '1 hour', capacity: 9000 } }))
    const sizes = []
    for (const perTurn of [10, 100]) {
      for (let turn = 0; turn < 60; turn++) {
        times(perTurn, () => limiters[turn % 3].acquire('paced', 'key'))
        await time.settle()
      }
      sizes.push(await bytes())
    }
    t.has(await limiters[0].peek('paced', 'key'), { used: 6600 })
    t.ok(sizes[1] < 2.5 * sizes[0], `${sizes[0]} bytes for 600 tickets, and ${sizes[1]} for 6,600`)
  })
}

/** Takes and releases leases in waves, and after each asks another limiter what the store counts. */
async function churn (t, limiter, observer, disturb = () => {}) {
  const held = []
  const counted = async () => (await observer.peek('slots', 'key')).used
  for (let wave = 0; wave < 30; wave++) {
    const releases = held.splice(0, wave % 5).map(lease => lease.release())
    const taken = times(1 + wave % 4, () => limiter.tryAcquire('slots', 'key'))
    await disturb(wave)
    held.push(...(await taken).filter(({ allowed }) => allowed))
    await Promise.all(releases)
    await until(async () => await counted() === held.length, 10_000)
    t.ok(held.length <= SLOTS.slots.max)
  }
  await Promise.all(held.map(lease => lease.release()))
  await until(async () => await counted() === 0, 10_000)
}

const DISORDERS = {
  'run twice': run => async (...args) => {
    await run(...args)
    return run(...args)
  },
  'run out of order': (run, calls = 0) => async (...args) => {
    await sleep(calls++ % 3 * 3)
    return run(...args)
  },
  'lose their answer': (run, calls = 0) => async (...args) => {
    const answer = await run(...args)
    if (++calls % 17 === 0) throw new Error('read ECONNRESET')
    return answer
  }
}

for (const [disorder, disturbed] of Object.entries(DISORDERS)) {
  tap.test(`calls that ${disorder} leak no slot and free none`, async t => {
    const client = Object.assign(Object.create(plain), { evalsha: disturbed((...args) => plain.evalsha(...args)) })
    const limiter = limiterOnRedis(t, client, SLOTS)
    await churn(t, limiter, limiterOnRedis(t, plain, SLOTS, { prefix: limiter.prefix }), async () => {
      await sleep(1)
      await (await limiter.tryAcquire('slots', 'key')).release()
    })
  })
}

for (const allowed of [true, false]) {
  tap.test(`a late copy of ${allowed ? 'a granted' : 'a refused'} acquire takes no slot of a key that is empty by then`, async t => {
    let sendAgain
    const noting = command => (...args) => (sendAgain = () => plain[command](...args))()
    const limiter = limiterOnRedis(t, Object.assign(Object.create(plain), { eval: noting('eval'), evalsha: noting('evalsha') }), SLOTS, NO_HEARTBEAT)
    const other = limiterOnRedis(t, plain, SLOTS, { prefix: limiter.prefix })
    const rival = await other.tryAcquire('slots', 'key', { cost: allowed ? 1 : SLOTS.slots.max })
    const lease = await limiter.tryAcquire('slots', 'key')
    const lateCopy = sendAgain
    t.has(lease, { allowed })
    await Promise.all([rival.release(), lease.release()])
    await lateCopy()
    t.has(await other.peek('slots', 'key'), { used: 0, degraded: false })
  })
}

tap.test('a node-redis pool leaks no slot and frees none', async t => {
  const pool = await createClientPool({ socket: { host: server.host, port: server.port } }, { minimum: 4 }).connect()
  t.teardown(() => pool.destroy())
  const limiter = limiterOnRedis(t, pool, SLOTS)
  await churn(t, limiter, limiterOnRedis(t, plain, SLOTS, { prefix: limiter.prefix }))
})

tap.test('a connection that is cut with calls under way leaks no slot and frees none', async t => {
  const client = clientFor(t, server, { retryStrategy: () => 1 })
  const limiter = limiterOnRedis(t, client, SLOTS)
  await churn(t, limiter, limiterOnRedis(t, plain, SLOTS, { prefix: limiter.prefix }), async wave => {
    await new Promise(resolve => setImmediate(resolve))
    if (wave % 3 === 1) client.stream.destroy()
  })
})

tap.test('a slot that is granted to a waiter during close is back before close ends', async t => {
  const backend = mapBackend()
  let isConnected = true
  let onUpdate = () => {}
  async function update (...args) {
    if (!isConnected) throw new Error('the client is closed')
    onUpdate()
    await sleep(5)
    await backend.update(...args)
  }
  const policies = { slot: { algorithm: 'concurrency', max: 1, leaseTime: '1 hour', queue: { max: 1 } } }
  const [holder, closing] = [backend, { update }].map(own => limiterFor(t, createStore(own, { timeout }), policies))
  const held = await holder.acquire('slot', 'key')
  const waiter = closing.acquire('slot', 'key')
  await until(() => closing.stats().slot.waiting === 1)
  await new Promise(resolve => { onUpdate = resolve })
  await Promise.all([held.release(), closing.close()])
  isConnected = false
  t.has(await waiter, { allowed: false })
  await sleep(20)
  t.has(await holder.peek('slot', 'key'), { remaining: 1 })
})
