// No process starves: limiters on one store stand for processes. All clocks are fake, the stores' own too.
import tap from 'tap'
import { networkClock } from '#lib/network-clock.js'
import { Redis } from 'ioredis'
import { createLimiter, createStore, RedisStore } from '../../build/index.js'
import { fakeTime, turns } from '../helpers/fake-time.js'
import { startRedis, until } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT, steerClock } from '../helpers/stores.js'

const server = await startRedis()
const client = new Redis(server.url)
const steered = await steerClock(client)
tap.teardown(async () => {
  client.disconnect()
  await server.stop()
})

const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds))
let prefixes = 0

/** Each gives fake time, a function that opens the store for one more process, and the longest wait allowed. */
const STORES = {
  redis (t) {
    const prefix = `${prefixes++}:`
    const subscribers = []
    const watched = Object.assign(Object.create(steered.client), {
      duplicate: (...options) => (subscribers[subscribers.length] = client.duplicate(...options))
    })
    // A ping's answer comes behind all that was published to its connection.
    const settle = async () => {
      for (let round = 0; round < 3; round++) {
        await steered.settle()
        await Promise.allSettled(subscribers.filter(({ status }) => status !== 'end').map(subscriber => subscriber.ping()))
      }
      await steered.settle()
    }
    return [fakeTime(t, { settle }), () => new RedisStore({ client: watched, prefix, timeout: PATIENT_TIMEOUT }), 200]
  },

  backend (t) {
    const real = { ...networkClock }
    const time = fakeTime(t, { settle: () => turns(3) })
    Object.assign(networkClock, { now: Date.now, setTimeout, clearTimeout })
    t.teardown(() => Object.assign(networkClock, real))
    const near = mapBackend()
    const backend = { update: (keys, change) => sleep(1).then(() => near.update(keys, change)) }
    return [time, () => createStore(backend, { timeout: PATIENT_TIMEOUT }), 400]
  }
}

const queue = { max: 1000, maxWait: '1 hour' }
/** With how long a call takes, and how many calls a second the policy allows. */
const POLICIES = {
  'one slot': [{ algorithm: 'concurrency', max: 1, queue }, 20, 50],
  'four slots': [{ algorithm: 'concurrency', max: 4, queue }, 20, 200],
  'a window of 100 ms': [{ max: 10, timeWindow: 100, queue }, 0, 100],
  'a sliding log': [{ algorithm: 'sliding-log', max: 10, timeWindow: 100, queue }, 0, 100],
  'a token bucket': [{ algorithm: 'token-bucket', max: 1, refill: 50, timeWindow: 1000, queue }, 0, 50]
}

function fleetOf (t, open, policy, holdMs) {
  const fleet = { admitted: 0, isOver: false }
  const limiters = []
  fleet.start = (callers, pauseMs = 0, store = open()) => {
    const limiter = limiters[limiters.length] = createLimiter({ policies: { api: policy }, store })
    const waits = []
    Array.from({ length: callers }, async () => {
      while (!fleet.isOver) {
        const askedAt = Date.now()
        const { allowed, release } = await limiter.acquire('api', 'key')
        if (!allowed) return
        waits.push(Date.now() - askedAt)
        fleet.admitted++
        if (holdMs > 0) await sleep(holdMs)
        release()
        if (pauseMs > 0) await sleep(pauseMs)
      }
    })
    return waits
  }
  fleet.end = async time => {
    fleet.isOver = true
    for (const limiter of limiters) limiter.close()
    await time.advance(300)
  }
  return fleet
}

for (const [kind, prepare] of Object.entries(STORES)) {
  for (const [name, [policy, holdMs, perSecond]] of Object.entries(POLICIES)) {
    tap.test(`beside two flooded processes, a quiet one gets its turn of ${name} (${kind})`, async t => {
      const [time, open, longestWaitMs] = prepare(t)
      const fleet = fleetOf(t, open, policy, holdMs)
      const floods = [fleet.start(20), fleet.start(20)]
      await time.advance(130)
      const before = fleet.admitted
      const waits = fleet.start(1, 137)
      await time.advance(1500)
      t.ok(waits.length >= 4 && Math.max(...waits) < longestWaitMs, `it waited ${waits}`)
      t.ok(floods.every(({ length }) => length >= 5), `the others had ${floods.map(({ length }) => length)} turns`)
      t.ok(fleet.admitted - before >= 0.8 * 1.5 * perSecond, `${fleet.admitted - before} of ${1.5 * perSecond} were admitted`)
      await fleet.end(time)
    })
  }

  tap.test(`callers who take a slot again as they release it starve nobody (${kind})`, async t => {
    const [time, open, longestWaitMs] = prepare(t)
    const fleet = fleetOf(t, open, POLICIES['four slots'][0], 20)
    fleet.start(4)
    await time.advance(30)
    const waits = fleet.start(1, 1000)
    await time.advance(longestWaitMs)
    t.equal(waits.length, 1)
    await fleet.end(time)
  })

  tap.test(`those who yielded a free slot to a slow process hear of its release (${kind})`, async t => {
    const [time, open] = prepare(t)
    const [policy] = POLICIES['one slot']
    const slowPolicy = { ...policy, max: () => sleep(10).then(() => 1) }
    const [quick, slow] = [policy, slowPolicy].map(api => createLimiter({ policies: { api }, store: open() }))
    const first = quick.acquire('api', 'key')
    await time.advance(10)
    const second = slow.acquire('api', 'key')
    await time.advance(200)
    const third = quick.acquire('api', 'key')
    await time.advance(20)
    for (const holder of [first, second]) {
      (await holder).release()
      await time.advance(150)
    }
    t.match(await Promise.race([third, 'waits']), { allowed: true })
    for (const limiter of [quick, slow]) limiter.close()
    await time.advance(100)
  })

  tap.test(`a process whose waiter has left holds nobody up (${kind})`, async t => {
    const [time, open] = prepare(t)
    const [one, other] = [open(), open()].map(store => createLimiter({ policies: { api: POLICIES['one slot'][0] }, store }))
    const controller = new AbortController()
    const first = one.acquire('api', 'key')
    await time.advance(10)
    other.acquire('api', 'key', { signal: controller.signal }).catch(() => {})
    await time.advance(200)
    controller.abort()
    await time.advance(10)
    ;(await first).release()
    const second = one.acquire('api', 'key')
    await time.advance(10)
    t.match(await Promise.race([second, 'waits']), { allowed: true })
    for (const limiter of [one, other]) limiter.close()
    await time.advance(100)
  })

  tap.test(`a process whose waiters need another policy's quota holds nobody up (${kind})`, async t => {
    const [time, open, longestWaitMs] = prepare(t)
    const policies = { slot: POLICIES['one slot'][0], quota: { max: 1, timeWindow: '1 minute', queue } }
    const [one, other] = [open(), open()].map(store => createLimiter({ policies, store }))
    const first = one.acquire('slot', 'key')
    await time.advance(10)
    for (let waiter = 0; waiter < 2; waiter++) other.acquire(['slot', 'quota'], 'key')
    await time.advance(200)
    one.acquire('quota', 'key')
    const behind = one.acquire('slot', 'key')
    await time.advance(20)
    ;(await first).release()
    await time.advance(longestWaitMs)
    t.match(await Promise.race([behind, 'waits']), { allowed: true })
    for (const limiter of [one, other]) limiter.close()
    await time.advance(100)
  })
}

tap.test('on Redis, those behind a process that leaves the line hear of it at once', async t => {
  const [time, open] = STORES.redis(t)
  const [one, other] = [open(), open()].map(store => createLimiter({ policies: { api: { max: 1, timeWindow: 400, queue } }, store }))
  const controller = new AbortController()
  await one.acquire('api', 'key')
  other.acquire('api', 'key', { signal: controller.signal }).catch(() => {})
  await time.advance(50)
  const behind = one.acquire('api', 'key')
  await time.advance(200)
  controller.abort()
  await time.advance(160)
  t.match(await Promise.race([behind, 'waits']), { allowed: true })
  for (const limiter of [one, other]) limiter.close()
  await time.advance(100)
})

tap.test('a process has left the line by the time that it has closed', async t => {
  const prefix = `${prefixes++}:`
  const own = new Redis(server.url)
  const limiter = createLimiter({ policies: { api: POLICIES['one slot'][0] }, store: new RedisStore({ client: own, prefix, timeout: PATIENT_TIMEOUT }) })
  const isInLine = async () => /"line"/.test(await client.get(`${prefix}v1:{key}:api:concurrency`))
  await limiter.acquire('api', 'key')
  limiter.acquire('api', 'key')
  await until(isInLine)
  await sleep(20)
  await limiter.close()
  own.disconnect()
  t.notOk(await isInLine())
})

tap.test('a process that dies in line holds the others up for less than two seconds', async t => {
  const [time] = STORES.backend(t)
  const backend = mapBackend()
  const fleet = fleetOf(t, () => createStore(backend), POLICIES['one slot'][0], 20)
  const waits = fleet.start(5)
  let isDead = false
  const dying = {
    async update (keys, change) {
      if (isDead) return new Promise(() => {})
      await backend.update(keys, change)
      isDead = [...backend.values.values()].some(value => JSON.parse(value)[6]?.line?.length > 1)
    }
  }
  await time.advance(10)
  fleet.start(1, 0, createStore(dying, { timeout: PATIENT_TIMEOUT }))
  await time.advance(3000)
  const longest = Math.max(...waits)
  t.ok(isDead && longest > 1000 && longest < 2000, `the longest wait was ${longest}`)
  await fleet.end(time)
})

for (const dies of [false, true]) {
  tap.test(`a costly waiter keeps its turn through a long wait${dies ? ', but not once its process is dead' : ''}`, async t => {
    const [time] = STORES.backend(t)
    const backend = mapBackend()
    let isDead = false
    const mortal = { update: (keys, change) => isDead ? new Promise(() => {}) : backend.update(keys, change) }
    const policies = { api: { algorithm: 'token-bucket', max: 20, refill: 20, timeWindow: 10_000, queue } }
    const [one, other] = [mortal, backend].map(own => createLimiter({ policies, store: createStore(own, { timeout: PATIENT_TIMEOUT }) }))
    const servedAt = {}
    const ask = (limiter, name, cost) => limiter.acquire('api', 'key', { cost }).then(() => { servedAt[name] = time.elapsed() })
    await one.acquire('api', 'key', { cost: 20 })
    ask(one, 'costly', 20)
    await time.advance(100)
    isDead = dies
    ask(other, 'cheap', 1)
    await time.advance(11_000)
    t.strictSame(servedAt, dies ? { cheap: 1500 } : { costly: 10_000, cheap: 10_500 })
    for (const limiter of [one, other]) limiter.close()
    await time.advance(100)
  })
}
