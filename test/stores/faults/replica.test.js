// What a fleet does in an outage, and what the store hears afterwards. All clocks are fake, the stores' own too.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import tap from 'tap'
import { networkClock } from '#lib/network-clock.js'
import { createLimiter, createStore, RedisStore } from '../../../build/index.js'
import { BUCKET, Calls, stepsWith } from '../../helpers/bucket-refunds.js'
import { fakeTime, turns } from '../../helpers/fake-time.js'
import { between, holds, listOf } from '../../helpers/property.js'
import { clientFor, countAllowed, newPrefix, serverFor, times } from '../../helpers/redis-apps.js'
import { mapBackend, PATIENT_TIMEOUT as timeout, steerClock } from '../../helpers/stores.js'

const plain = clientFor(tap, await serverFor(tap))
const steered = await steerClock(plain)
const DAILY = { max: 200, timeWindow: '1 day' }

/** Each gives a function that opens a store whose calls go through `link(send, mayBeSync)`, and two that read and write a value. */
const KINDS = {
  redis (prefix = newPrefix()) {
    const open = (link, options) => {
      const via = command => (...args) => link(() => steered.client[command](...args), String(args[2]).includes('"sync"'))
      // The store listens for errors on each of these wrappers, which share one emitter.
      steered.client.setMaxListeners(0)
      const client = Object.assign(Object.create(steered.client), { eval: via('eval'), evalsha: via('evalsha') })
      return new RedisStore({ client, prefix, timeout, ...options })
    }
    return { open, read: name => plain.getBuffer(prefix + name), write: (name, value) => plain.set(prefix + name, value) }
  },
  backend (backend = mapBackend()) {
    const via = link => ({ update: (keys, change) => link(() => backend.update(keys, change), keys[0].includes('{a}')) })
    const open = (link, options) => createStore(via(link), { timeout, ...options })
    return { open, read: name => backend.values.get(name), write: (name, value) => backend.values.set(name, value) }
  }
}

function test (name, body) {
  for (const [kind, place] of Object.entries(KINDS)) {
    tap.test(`${name} (${kind})`, async t => {
      const time = fakeTime(t, { settle: steered.settle })
      // The heartbeats of all processes, which `beat` runs in place of their timers.
      const beats = new Set()
      const real = { ...networkClock }
      networkClock.setInterval = beat => beats.add(beat) && Object.assign(beat, { unref: () => beat })
      networkClock.clearInterval = beat => beats.delete(beat)
      const { open, read, write } = place()
      const bytes = async name => (await read(name)).length
      const link = { isDown: false, calls: 0 }
      const limiters = []
      t.teardown(async () => {
        link.isDown = false
        await Promise.all(limiters.map(limiter => limiter.close()))
        Object.assign(networkClock, real)
      })
      function start (api, options) {
        const store = open(async (send, mayBeSync) => {
          if (++link.calls && link.isDown) throw new Error('away')
          const { delay } = link
          link.delay = undefined
          if (delay !== undefined) await delay
          const reply = await send()
          if (!link.losesReply && !(mayBeSync && link.losesSyncReply)) return reply
          Object.assign(link, { losesReply: false, losesSyncReply: false, isDown: link.isDown || link.failsAfterLoss })
          throw new Error('lost')
        }, options)
        return (limiters[limiters.length] = createLimiter({ policies: { api, other: DAILY }, store }))
      }
      /** A process whose link never fails. */
      const startConnected = api => (limiters[limiters.length] = createLimiter({ policies: { api }, store: open(send => send()) }))
      async function pass (seconds) {
        for (; seconds > 0; seconds -= 3) await time.advance(3000).then(() => beats.forEach(beat => beat())).then(time.settle)
      }
      const comeBack = () => {
        link.isDown = false
        return time.advance(250)
      }
      await body(t, { kind, time, link, bytes, read, write, start, startConnected, pass, comeBack })
    })
  }
}

const ask = (limiter, key = 'a') => limiter.tryAcquire('api', key)
const flood = async (fleet, key) => countAllowed(await times(1000, index => ask(fleet[index % fleet.length], key)))

test('four processes share what is left equally, with nothing to set', async (t, { link, start, pass, comeBack }) => {
  const fleet = [1, 2, 3, 4].map(() => start(DAILY))
  for (const limiter of fleet) await times(10, () => ask(limiter))
  for (const limiter of fleet) await limiter.peek('api', 'a')
  await pass(6)
  link.isDown = true
  t.same([await flood(fleet, 'a'), await flood(fleet, 'unheard')], [160, 200])
  await comeBack()
  t.has(await fleet[0].peek('api', 'a'), { used: 200, degraded: false })
})

const FLEETS = { 'that has been counted': { seconds: 6 }, 'that has just started': { seconds: 0 }, 'with whole shares': { seconds: 0, fallbackShare: 1 } }

for (const [fleet, { seconds, fallbackShare }] of Object.entries(FLEETS)) {
  test(`in a fleet ${fleet}, a fallback's fixed window never overlaps the store's last one`, async (t, { time, link, start, pass, comeBack }) => {
    const [first, second] = [1, 2].map(() => start({ max: 10, timeWindow: 10_000 }, { fallbackShare }))
    for (const limiter of [first, second]) await ask(limiter, 'other')
    await pass(seconds)
    const early = await ask(first)
    await time.advance(5000)
    link.isDown = true
    await times(2, () => ask(second))
    link.isDown = false
    const late = await ask(first)
    link.isDown = true
    await time.advance(6000)
    await comeBack()
    for (const result of [early, late]) await result.settle('api', 0)
    t.has(await first.peek('api', 'a'), { used: 2, resetMs: 3750 }, "the old window's refunds do not reach it")
    t.equal(await flood([first]), 8)
    await time.advance(3750)
    t.equal(await flood([first]), 2, "only the fallback's charges have ended")
    await time.advance(6250)
    t.equal(await flood([first]), 10)
  })

  test(`in a fleet ${fleet}, a fallback's window that overlaps none becomes the store's`, async (t, { time, link, start, pass, comeBack }) => {
    const [first, second] = [1, 2].map(() => start({ max: 10, timeWindow: 10_000 }, { fallbackShare }))
    for (const limiter of [first, second]) await ask(limiter, 'other')
    await pass(seconds)
    await ask(first)
    await time.advance(10_000)
    link.isDown = true
    await times(4, () => ask(second))
    await time.advance(5000)
    await comeBack()
    t.equal(await flood([second]), 6)
    await time.advance(4750)
    t.equal(await flood([second]), 10)
    await time.advance(9999)
    t.equal(await flood([second]), 0)
  })
}

const LATE_WRITES = { 'a refund': limiter => limiter.refund('api', 'a'), 'a pause that knows no window': limiter => limiter.pause('api', 'a', 1) }

for (const [what, write] of Object.entries(LATE_WRITES)) {
  test(`${what} does not hide when a key's last window ended`, async (t, { time, link, start, comeBack }) => {
    const [first, second] = [1, 2].map(() => start({ max: 10, timeWindow: () => 10_000 }, { fallbackShare: 1 }))
    await Promise.all([ask(first), ask(second, 'other')])
    await time.advance(5000)
    link.isDown = true
    await times(2, () => ask(second))
    await time.advance(5000)
    link.isDown = false
    await write(first)
    await comeBack()
    t.equal(await flood([first]), 8)
    await time.advance(4750)
    t.equal(await flood([first]), 2)
  })
}

test('a client that keeps to the limit is not refused after a fleet has had an outage', async (t, { time, link, start, pass, comeBack }) => {
  const fleet = [1, 2].map(() => start({ max: 10, timeWindow: 10_000 }))
  for (const limiter of fleet) await ask(limiter, 'other')
  await pass(6)
  link.isDown = true
  const results = []
  for (let second = 0; second < 30; second++) {
    results.push(await ask(fleet[second % 2]))
    await (second === 7 ? comeBack().then(() => time.advance(750)) : time.advance(1000))
  }
  t.same([countAllowed(results), results.filter(({ degraded }) => degraded).length], [30, 8])
})

test("each process's Retry-After holds after the outage, for any cost", async (t, { time, link, start, comeBack }) => {
  const fleet = [1, 2].map(() => start({ max: 20, timeWindow: 10_000 }, { fallbackShare: 0.5 }))
  const spend = limiter => limiter.tryAcquire('api', 'a', { cost: 9 })
  for (const limiter of fleet) await ask(limiter, 'other')
  link.isDown = true
  for (const limiter of fleet) {
    await times(2, () => spend(limiter))
    t.has(await spend(limiter), { retryAfterMs: 10_000 })
    await time.advance(2000)
  }
  await comeBack()
  await time.advance(7750)
  t.has(await spend(fleet[1]), { allowed: true, used: 9, degraded: false })
})

test("a fleet's Retry-After holds after the outage, and the window before cannot refund into it", async (t, { time, link, start, comeBack }) => {
  const fleet = [1, 2, 3].map(() => start({ max: 4, timeWindow: 10_000 }, { fallbackShare: 0.5 }))
  for (const limiter of fleet) await ask(limiter, 'other')
  const bystander = fleet.pop()
  await ask(bystander)
  await time.advance(5000)
  link.isDown = true
  t.equal(await flood(fleet), 4)
  t.has(await ask(fleet[0]), { retryAfterMs: 10_000 })
  link.isDown = false
  time.set(Date.now() + 1)
  const early = await ask(bystander)
  link.isDown = true
  await time.advance(7999)
  await comeBack()
  await early.settle('api', 0)
  t.has(await ask(fleet[0]), { allowed: false, used: 4, retryAfterMs: 1750, degraded: false })
})

test('a refund reaches its own charge after a repeated sync, and no later one', async (t, { time, link, start, comeBack }) => {
  const limiter = start({ max: 20, timeWindow: 3000 }, { fallbackShare: 0.5 })
  await ask(limiter, 'other')
  // A window that the limiter does not know of, and that ends in the outage.
  await ask(start({ max: 20, timeWindow: 3000 }))
  await time.advance(2500)
  link.isDown = true
  const result = await limiter.tryAcquire('api', 'a', { cost: 5 })
  await time.advance(1000)
  link.losesSyncReply = true
  await comeBack()
  await time.advance(1000)
  t.has(await ask(limiter), { used: 6, degraded: false })
  await result.settle('api', 3)
  t.has(await limiter.peek('api', 'a'), { used: 4 })
  await time.advance(750)
  await result.settle('api', 0)
  t.has(await limiter.peek('api', 'a'), { used: 1 })
})

test('a process that has decided nothing for a minute is not counted, and sends nothing', async (t, { link, start, pass }) => {
  const [busy, idle] = [start(DAILY), start(DAILY)]
  await ask(idle)
  for (let seconds = 0; seconds < 69; seconds += 3) await ask(busy).then(() => pass(3))
  link.isDown = true
  t.equal(await flood([busy], 'unheard'), 200)
  link.isDown = false
  await pass(60)
  link.calls = 0
  await pass(9)
  t.equal(link.calls, 0)
})

test('each process keeps its slots, and takes its share of the free ones', async (t, { link, start, pass }) => {
  const fleet = [1, 2].map(() => start({ algorithm: 'concurrency', max: 20 }))
  await times(12, () => ask(fleet[0]))
  await ask(fleet[1]).then(({ release }) => release())
  await pass(6)
  link.isDown = true
  t.same([await flood([fleet[0]]), await flood([fleet[1]])], [4, 4])
})

for (const kept of [0, 1]) {
  test(`a failover that brings back released slots does not keep them, beside ${kept} in use`, async (t, { time, read, write, start }) => {
    const limiter = start({ algorithm: 'concurrency', max: 3 })
    const name = 'v1:{a}:api:concurrency'
    const results = await times(3, () => ask(limiter))
    const stale = await read(name)
    for (const { release } of results.slice(kept)) release()
    await time.settle()
    await write(name, stale)
    const admitted = []
    for (let count = 0; count < 4; count++) admitted.push(await ask(limiter))
    t.equal(countAllowed(admitted), 3 - kept)
  })
}

for (const kept of [0, 1]) {
  test(`a slot that a failover brings back refuses no burst, beside ${kept} in use`, async (t, { read, write, start }) => {
    const limiter = start({ algorithm: 'concurrency', max: 1 + kept })
    const name = 'v1:{a}:api:concurrency'
    const [{ release }] = await times(1 + kept, () => ask(limiter))
    const stale = await read(name)
    await release()
    await write(name, stale)
    const [first] = await Promise.all([ask(limiter), ask(limiter), ask(limiter)])
    t.has([first, await limiter.peek('api', 'a')], [{ allowed: true }, { used: 1 + kept }])
  })
}

test('a failover that brings back the tickets of a leaky bucket does not keep them', async (t, { time, read, write, start }) => {
  const limiter = start({ algorithm: 'leaky-bucket', max: 10, timeWindow: 10_000 })
  const name = 'v1:{a}:api:leaky-bucket'
  const caller = new AbortController()
  const left = Promise.allSettled(Array.from({ length: 9 }, () => limiter.acquire('api', 'a', { signal: caller.signal })))
  await time.settle()
  const stale = await read(name)
  caller.abort()
  await left
  await time.advance(1000)
  await write(name, stale)
  t.has(await ask(limiter), { allowed: true, used: 1 })
})

test('a release that a later call overtakes frees only its own slot', async (t, { time, link, start }) => {
  const [one, other] = [1, 2].map(() => start({ algorithm: 'concurrency', max: 2 }))
  const first = await ask(one)
  let arrive
  link.delay = new Promise(resolve => { arrive = resolve })
  first.release()
  await time.settle()
  const second = ask(one)
  await time.settle()
  arrive()
  await time.settle()
  t.equal(countAllowed([await second, await ask(other), await ask(other)]), 2)
})

test('a peek sees the slot that was asked for just before it', async (t, { start }) => {
  const limiter = start({ algorithm: 'concurrency', max: 1 })
  t.has((await Promise.all([ask(limiter), limiter.peek('api', 'a')]))[1], { used: 1, reason: 'limit' })
})

test("an overdraft that has ended does not let a share's later charges pass the limit", async (t, { time, link, start, comeBack }) => {
  const [one, other] = [1, 2].map(() => start({ max: 10, timeWindow: 10_000 }, { fallbackShare: 0.5 }))
  const result = await ask(one)
  link.isDown = true
  await result.settle('api', 6)
  await time.advance(11_000)
  await one.tryAcquire('api', 'a', { cost: 5 })
  link.isDown = false
  await other.tryAcquire('api', 'a', { cost: 10 })
  await comeBack()
  t.has(await other.peek('api', 'a'), { used: 10 })
})

test('a lockout that begins in an outage holds after it, in every process', async (t, { time, link, start, comeBack }) => {
  const [one, other] = [1, 2].map(() => start({ max: 5, timeWindow: 1000, block: { duration: '15 minutes' } }))
  link.isDown = true
  t.equal(countAllowed(await times(6, () => ask(one))), 5)
  await time.advance(2000)
  await comeBack()
  for (const limiter of [one, other]) t.has(await ask(limiter), { reason: 'blocked', retryAfterMs: 897_750, degraded: false })
})

test('the fallback goes on from strikes, and from the length of the last lockout', async (t, { time, link, start }) => {
  const limiter = start({ max: 1, timeWindow: 100, block: { duration: 200, factor: 10, after: 2 } })
  t.has((await times(3, () => ask(limiter)))[2], { retryAfterMs: 200 })
  await time.advance(200)
  await times(2, () => ask(limiter))
  link.isDown = true
  t.has(await ask(limiter), { retryAfterMs: 2000, degraded: true })
})

test('a pause holds in an outage, and one made there reaches the store', async (t, { link, start, comeBack }) => {
  const [one, other] = [1, 2].map(() => start(DAILY))
  await one.pause('api', 'a', 5000)
  link.isDown = true
  t.has(await ask(one), { retryAfterMs: 5000, degraded: true })
  await t.rejects(one.pause('api', 'b', 5000))
  await comeBack()
  t.has(await ask(other, 'b'), { retryAfterMs: 4750, degraded: false })
})

test("a key's slots last as long as their own lease, whoever asks meanwhile", async (t, { time, start }) => {
  const [long, short] = [30_000, 2000].map(leaseTime => start({ algorithm: 'concurrency', max: 1, leaseTime }))
  await ask(long)
  t.has(await ask(short), { allowed: false })
  await time.advance(2200)
  t.has(await ask(short), { allowed: false })
})

test('what time has given back is not sent, and a refund cancels its own charge', async (t, { time, link, start, comeBack }) => {
  const limiter = start({ max: 10, timeWindow: 1000 })
  link.isDown = true
  const early = await limiter.tryAcquire('api', 'a', { cost: 4 })
  await time.advance(1000)
  const late = await limiter.tryAcquire('api', 'a', { cost: 5 })
  await early.settle('api', 0)
  await late.settle('api', 3)
  await comeBack()
  t.has(await limiter.peek('api', 'a'), { used: 3, degraded: false })
})

for (const algorithm of ['fixed-window', 'sliding-log', 'sliding-window', 'sliding-counter', 'token-bucket']) {
  for (const losesReply of [false, true]) {
    test(`a refund comes out of what the sync cut (${algorithm}${losesReply ? ', reply lost' : ''})`, async (t, { time, link, start, comeBack }) => {
      const policy = { algorithm, max: 10, timeWindow: '30 days' }
      const [cutOff, other] = [start(policy), start(policy)]
      link.isDown = true
      const late = await cutOff.tryAcquire('api', 'a', { cost: 6 })
      await time.advance(100)
      link.isDown = false
      await other.tryAcquire('api', 'a', { cost: 8 })
      link.losesSyncReply = losesReply
      await comeBack()
      await comeBack()
      const used = [(await other.peek('api', 'a')).used]
      for (const cost of [3, 0]) used.push(await late.settle('api', cost).then(async () => (await other.peek('api', 'a')).used))
      t.same(used, [10, 10, 8])
      t.notOk(link.losesSyncReply)
    })
  }
}

test('a request is charged on each of its keys, though the record of one was about to go', async (t, { time, link, start, comeBack }) => {
  const limiter = start({ max: 10, timeWindow: 1000 })
  link.isDown = true
  await ask(limiter)
  await time.advance(1000)
  await limiter.tryAcquire(['api', 'other'], 'a')
  await comeBack()
  t.has(await limiter.usage(['api', 'other'], 'a'), [{ used: 1 }, { used: 1 }])
})

for (const [how, giveUp] of Object.entries({
  'released behind a refused request': (limiter, held) => Promise.all([limiter.tryAcquire('api', 'a', { cost: 2 }), held.release()]),
  'released after a reset that failed': (limiter, held) => limiter.reset('api', 'a').catch(() => held.release())
})) {
  test(`a slot is free after the outage in which it was ${how}`, async (t, { link, start, comeBack }) => {
    const [one, other] = [1, 2].map(() => start({ algorithm: 'concurrency', max: 1 }))
    const held = await ask(one)
    link.isDown = true
    await giveUp(one, held)
    await comeBack()
    t.has(await ask(other), { allowed: true, degraded: false })
  })
}

test('a value stays small with 200 processes on its key, and after 1,000 restarts', async (t, { kind, time, bytes, start }) => {
  const policy = { max: 1e6, timeWindow: '1 day' }
  const size = () => bytes('v1:{a}:api:fixed-window')
  const fleet = Array.from({ length: 200 }, () => start(policy))
  for (let round = 0; round < 3; round++) await times(200, index => ask(fleet[index]))
  // A backend's marks are text, which is longer.
  const markBytes = kind === 'redis' ? 40 : 51
  t.ok(await size() < 200 * (markBytes + 1), 'one mark for each process')
  for (let restarts = 0; restarts < 1000; restarts += 100) await times(100, () => ask(start(policy)))
  t.ok(await size() < 512 * markBytes, 'and no more than 512')
  time.set(Date.now() + 80_000)
  t.has(await ask(fleet[0]), { used: 1601 })
  t.ok(await size() < 150, 'which go after a minute and a quarter')
})

tap.test('a lockout that the store confirms after a later call still holds in an outage', async t => {
  const backend = mapBackend()
  let isDown = false
  const update = (keys, change) => isDown ? Promise.reject(new Error('away')) : backend.update(keys, change).then(() => turns(/{a}/.test(keys) ? 3 : 0))
  const limiter = createLimiter({ policies: { api: DAILY }, store: createStore({ update }, { timeout }) })
  await ask(limiter)
  await Promise.all([limiter.block('api', 'a', '1 hour'), ask(limiter, 'b')])
  isDown = true
  t.has(await ask(limiter), { reason: 'blocked', degraded: true })
  await limiter.close()
})

tap.test('a late reply does not set the clock of the replica back', async t => {
  const time = fakeTime(t)
  const backend = mapBackend()
  let fault = (keys, change) => backend.update(keys, change).then(() => time.set(Date.now() + 300))
  const update = (keys, change) => (fault ?? backend.update)(keys, change)
  const limiter = createLimiter({ policies: { api: { max: 1, timeWindow: 1000 } }, store: createStore({ update }, { timeout }) })
  await ask(limiter, 'other')
  fault = () => Promise.reject(new Error('away'))
  await ask(limiter)
  fault = undefined
  await time.advance(250)
  t.has(await ask(limiter), { retryAfterMs: 750, degraded: false })
  await limiter.close()
})

tap.test('refunds from before the first answer are dated by the clock of the store', async t => {
  const time = fakeTime(t)
  const backend = mapBackend()
  let isDown = true
  const ahead = {
    update: (keys, change) => isDown ? Promise.reject(new Error('away')) : backend.update(keys, values => change(values, Date.now() + 5000))
  }
  const limiter = createLimiter({ policies: { api: { algorithm: 'sliding-log', ...DAILY } }, store: createStore(ahead, { timeout }) })
  t.teardown(() => limiter.close())
  const early = await limiter.tryAcquire('api', 'a', { cost: 9 })
  await time.advance(1)
  isDown = false
  await time.advance(250)
  await early.settle('api', 2)
  t.has(await limiter.peek('api', 'a'), { used: 2, degraded: false })
})

tap.test('charges from before the first answer are dated by the clock of the store', async t => {
  const time = fakeTime(t)
  const backend = mapBackend()
  let isDown = true
  const update = (keys, change) => isDown ? Promise.reject(new Error('away')) : backend.update(keys, values => change(values, Date.now() + 3_600_000))
  const limiter = createLimiter({ policies: { api: { max: 10, timeWindow: 1000 } }, store: createStore({ update }, { timeout }) })
  await times(3, () => ask(limiter))
  await time.settle()
  isDown = false
  await time.advance(250)
  t.has(await limiter.peek('api', 'a'), { used: 3, resetMs: 750, degraded: false })
  await limiter.close()
})

const event = fc.constantFrom('ask', 'ask', 'ask', 'run', 'run', 'answer', 'answer', 'repeat', 'lose', 'fail', 'pass')

for (const policy of [DAILY, { ...DAILY, algorithm: 'sliding-log' }, { algorithm: 'concurrency', leaseTime: '1 day' }]) {
  tap.test(`one process admits its limit and the store has just that, whatever befalls its calls (${policy.algorithm})`, async t => {
    const time = fakeTime(t)
    await holds(t, 60, { steps: listOf(fc.tuple(event, between(1, 3)), 30) }, async ({ steps }) => {
      const backend = mapBackend()
      const [sent, run] = [[], []]
      let isCalm = false
      const update = (...args) => isCalm ? backend.update(...args) : new Promise((resolve, reject) => sent.push({ args, resolve, reject }))
      const limiter = createLimiter({ policies: { api: { ...policy, max: 10 } }, store: createStore({ update }, { timeout }) })
      const asked = []
      const events = {
        ask: cost => asked.push(limiter.tryAcquire('api', 'a', { cost }).then(({ allowed }) => allowed ? cost : 0)),
        run: () => sent.splice(0, 1).forEach(call => run.push(call) && backend.update(...call.args)),
        repeat: () => run[0] && backend.update(...run[0].args),
        answer: () => run.shift()?.resolve(),
        lose: () => run.shift()?.reject(new Error('lost')),
        fail: () => sent.shift()?.reject(new Error('failed')),
        pass: () => time.advance(250)
      }
      for (const [event, cost] of steps) {
        await events[event](cost)
        await turns(1)
      }
      isCalm = true
      while (sent.length > 0) events.run()
      while (run.length > 0) events.answer()
      await time.advance(500)
      for (let count = 0; count < 10; count++) events.ask(1)
      assert.equal((await Promise.all(asked)).reduce((sum, cost) => sum + cost), 10)
      assert.equal((await limiter.peek('api', 'a')).used, 10)
      await limiter.close()
    })
  })
}

test("a bucket's refund in an outage gives back only what the refill has not", async (t, { time, link, start, comeBack }) => {
  const limiter = start({ algorithm: 'token-bucket', max: 10, timeWindow: 10_000 }, { fallbackShare: 1 })
  const first = await limiter.tryAcquire('api', 'a', { cost: 10 })
  await time.advance(9000)
  await limiter.tryAcquire('api', 'a', { cost: 9 })
  link.isDown = true
  await first.settle('api', 0)
  t.equal(await flood([limiter], 'a'), 1)
  await comeBack()
  t.has(await limiter.peek('api', 'a'), { used: 10, degraded: false })
})

test("a bucket's refund in an outage counts, though a peek under a faster refill has found it full", async (t, { time, link, start }) => {
  let refill = 1
  const limiter = start({ algorithm: 'token-bucket', max: 10, timeWindow: '1 minute', refill: () => refill }, { fallbackShare: 1 })
  const first = await limiter.tryAcquire('api', 'a', { cost: 8 })
  await time.advance(1000)
  refill = 1000
  t.has(await limiter.peek('api', 'a'), { used: 0 })
  refill = 1
  await limiter.tryAcquire('api', 'a')
  link.isDown = true
  await first.settle('api', 0)
  t.equal(await flood([limiter], 'a'), 9)
})

test("a bucket's refunds count as they would have without outages", async (t, { time, link, start }) => {
  const limiter = start(BUCKET, { fallbackShare: 1 })
  const toggle = { toggles: true }
  let keys = 0
  async function play ({ steps }) {
    const key = `key ${keys++}`
    const calls = new Calls(limiter, 'api', key)
    for (const step of [...steps, { ends: true }]) {
      const isBack = link.isDown && (step.toggles || step.ends)
      if (step.toggles || step.ends) link.isDown = !isBack && !step.ends
      // The probe that ends an outage comes within a second.
      const seconds = isBack ? 1 : step.seconds ?? 0
      await time.advance(seconds * 1000)
      await calls.play({ ...step, seconds })
    }
  }
  const refund = { settle: 0, keep: 0 }
  await play({ steps: [{ take: 3 }, { seconds: 1 }, { take: 20 }, toggle, refund, { seconds: 20 }, { take: 25 }, toggle, refund] })
  await play({ steps: [{ take: 10 }, { take: 10 }, { seconds: 10 }, { take: 1 }, toggle, { take: 19 }, refund, toggle, refund] })
  await holds(t, 60, { steps: stepsWith({ weight: 2, arbitrary: fc.constant(toggle) }) }, play)
})

for (const isRepeated of [false, true]) {
  test(`a refund after a ${isRepeated ? 'repeated' : 'single'} sync takes nothing of another process's later charge`, async (t, context) => {
    const { time, link, start, startConnected, comeBack } = context
    const [cutOff, other] = [start(BUCKET, { fallbackShare: 1 }), startConnected(BUCKET)]
    await cutOff.peek('api', 'a')
    link.isDown = true
    const early = await cutOff.tryAcquire('api', 'a', { cost: 10 })
    Object.assign(link, { losesSyncReply: isRepeated, failsAfterLoss: true })
    await comeBack()
    await time.advance(5750)
    await other.tryAcquire('api', 'a', { cost: 20 })
    await comeBack()
    await early.settle('api', 0)
    t.has(await other.peek('api', 'a'), { used: 20 })
  })
}

test("a fallback's refund comes back whole while earlier charges take the refills", async (t, { time, link, start, startConnected, comeBack }) => {
  const [cutOff, other] = [start(BUCKET, { fallbackShare: 1 }), startConnected(BUCKET)]
  await cutOff.peek('api', 'a')
  await other.tryAcquire('api', 'a', { cost: 20 })
  link.isDown = true
  const result = await cutOff.tryAcquire('api', 'a', { cost: 10 })
  await comeBack()
  await time.advance(9750)
  await result.settle('api', 0)
  t.has(await other.peek('api', 'a'), { used: 10 })
})

test('a charge whose reply was lost is undone, though the clock is behind its key', async (t, { time, link, start, comeBack }) => {
  const limiter = start(BUCKET, { fallbackShare: 1 })
  await limiter.tryAcquire('api', 'a', { cost: 5 })
  time.set(Date.now() - 3000)
  link.losesReply = true
  await limiter.tryAcquire('api', 'a', { cost: 10 })
  await comeBack()
  t.has(await limiter.peek('api', 'a'), { used: 15, degraded: false })
})

for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket']) {
  const api = { algorithm, max: 10, timeWindow: 10_000 }

  /** Lets all charges lapse, sets the clock back behind them, and charges 3. The clock then passes their date again. */
  async function chargeInThePast (time, limiter, date) {
    time.set(date + 30_000)
    await (await ask(limiter)).settle('api', 0)
    time.set(date - 100)
    await limiter.tryAcquire('api', 'a', { cost: 3 })
    time.set(date + 300)
  }

  test(`${algorithm}: a lapsed charge in doubt is not taken from those of a clock set back`, async (t, { time, link, start, startConnected, comeBack }) => {
    const [cutOff, other] = [start({ ...api, onStoreError: 'allow' }), startConnected(api)]
    await ask(cutOff, 'other')
    Object.assign(link, { losesReply: true, failsAfterLoss: true })
    await cutOff.tryAcquire('api', 'a', { cost: 2 })
    await chargeInThePast(time, other, Date.now())
    await comeBack()
    t.has(await cutOff.peek('api', 'a'), { used: 3, degraded: false })
  })

  for (const losses of [1, 2]) {
    test(`${algorithm}: nor is the refund of one whose sync lost ${losses} replies`, async (t, { time, link, start, startConnected, comeBack }) => {
      const [cutOff, other] = [start(api, { fallbackShare: 1 }), startConnected(api)]
      await ask(cutOff, 'other')
      link.isDown = true
      const date = Date.now()
      const lapsed = await cutOff.tryAcquire('api', 'a', { cost: 2 })
      const loseSyncReply = () => Object.assign(link, { losesSyncReply: true, failsAfterLoss: true }) && comeBack()
      await loseSyncReply()
      t.has(await other.peek('api', 'a'), { used: 2 })
      await chargeInThePast(time, other, date)
      if (losses === 2) await loseSyncReply()
      t.notOk(link.losesSyncReply)
      await comeBack()
      await lapsed.settle('api', 0)
      t.has(await cutOff.peek('api', 'a'), { used: 3, degraded: false })
    })
  }
}
