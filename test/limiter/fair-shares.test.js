import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import Fastify from 'fastify'
import plugin, { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { onEveryStore } from '../helpers/stores.js'
import { callers, leftovers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const inMemory = (name, body) => tap.test(name, t => body(t, { kind: 'memory', time: fakeTime(t), newStore: () => 'memory' }))
const slots = (max, queue) => ({ algorithm: 'concurrency', max, leaseTime: '1 hour', queue: { max: 1000, maxWait: '1 hour', ...queue } })
const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds))

/**
 * Each tenant keeps `callers` calls going from `fromMs` on. Gives the cost and the slot time that each was given
 * between `measureFromMs` and `untilMs`, and its longest wait.
 */
async function flood ({ time }, limiter, tenants, { uses = () => 'db', measureFromMs = 0, untilMs }) {
  const start = time.elapsed()
  const now = () => time.elapsed() - start
  const given = {}
  for (const [name, { callers = 20, holdMs = 0, pauseMs = 0, fromMs = 0, cost = 1, weight }] of Object.entries(tenants)) {
    const own = given[name] = { cost: 0, slotMs: 0, longestWaitMs: 0 }
    const call = async () => {
      await sleep(fromMs)
      while (now() < untilMs) {
        const askedAt = now()
        const result = await limiter.acquire(uses(name), 'all', { cost, fairBy: name, weight })
        if (!result.allowed) return
        own.longestWaitMs = Math.max(own.longestWaitMs, now() - askedAt)
        if (now() >= measureFromMs && now() < untilMs) own.cost += cost
        const heldFor = typeof holdMs === 'function' ? holdMs() : holdMs
        own.slotMs += cost * Math.max(0, Math.min(untilMs, now() + heldFor) - Math.max(measureFromMs, now()))
        if (heldFor > 0) await sleep(heldFor)
        result.release()
        if (pauseMs > 0) await sleep(pauseMs)
      }
    }
    for (let count = 0; count < callers; count++) call()
  }
  await time.advance(untilMs)
  await limiter.close()
  await time.advance(1000)
  return given
}

function assertShares (t, given, measure, expected, capacity) {
  const sum = Object.values(given).reduce((sum, own) => sum + own[measure], 0)
  const shares = Object.values(given).map(own => Math.round(100 * own[measure] / sum))
  t.ok(shares.every((share, index) => Math.abs(share - expected[index]) <= 5), `shares are ${shares}, for ${expected}`)
  t.ok(sum >= 0.95 * capacity, `${sum} of ${capacity} is used`)
}

let turn = 0
const SLOT_CASES = {
  'send ten times as many': [8, { a: { callers: 100, holdMs: 50 }, b: { callers: 10, holdMs: 50 } }, [50, 50]],
  'hold slots ten times as long': [8, { a: { holdMs: 200 }, b: { holdMs: 20 } }, [50, 50]],
  'take several slots at once': [12, { a: { holdMs: 50, cost: 3 }, b: { holdMs: 50 } }, [50, 50]],
  'have weights': [8, { a: { holdMs: 50, weight: 4 }, b: { holdMs: 50 } }, [80, 20]],
  'hold them for times that vary': [8, { a: { holdMs: () => ++turn % 10 ? 20 : 400 }, b: { holdMs: 50 } }, [50, 50]],
  'call one at a time, slowly': [1, { a: { callers: 1, holdMs: 100 }, b: { holdMs: 10 } }, [50, 50]],
  'want less than their share': [8, { a: { holdMs: 50 }, b: { holdMs: 50 }, c: { callers: 1, holdMs: 400 } }, [44, 44, 12]]
}

for (const [name, [max, tenants, expected]] of Object.entries(SLOT_CASES)) {
  const run = name.includes('as long') ? test : inMemory
  run(`slots are shared by time between tenants that ${name}`, async (t, context) => {
    const limiter = limiterFor(t, context.store, { db: slots(max) })
    const given = await flood(context, limiter, tenants, { untilMs: 3000 })
    assertShares(t, given, 'slotMs', expected, max * 3000 * (tenants.a.cost ? 0.9 : 1))
    t.strictSame(leftovers(limiter, context), [])
  })
}

const RATES = {
  'a window': { max: 50, timeWindow: 250 },
  'a token bucket': { algorithm: 'token-bucket', max: 10, refill: 200, timeWindow: 1000 }
}

for (const [name, rate] of Object.entries(RATES)) {
  test(`${name} is shared by cost and weight, also with a tenant that comes late`, async (t, context) => {
    const limiter = limiterFor(t, context.store, { db: { ...rate, queue: { max: 1000 } } })
    const tenants = { a: { callers: 100 }, b: { callers: 10, cost: 10 }, late: { callers: 40, weight: 2, fromMs: 900 } }
    assertShares(t, await flood(context, limiter, tenants, { measureFromMs: 1000, untilMs: 2000 }), 'cost', [25, 25, 50], 180)
  })
}

inMemory('a tenant that comes late has saved nothing up, and the other owes nothing', async (t, context) => {
  const limiter = limiterFor(t, context.store, { db: slots(8) })
  const tenants = { early: { holdMs: 100 }, late: { holdMs: 100, fromMs: 3000 } }
  assertShares(t, await flood(context, limiter, tenants, { measureFromMs: 3200, untilMs: 4200 }), 'slotMs', [50, 50], 8000)
})

inMemory('a slow tenant that comes late does not take every slot before its first release', async (t, context) => {
  const limiter = limiterFor(t, context.store, { db: slots(8) })
  const tenants = { quick: { holdMs: 20, weight: 4 }, slow: { holdMs: 5000, fromMs: 500 } }
  const { quick, slow } = await flood(context, limiter, tenants, { untilMs: 5000 })
  t.ok(slow.cost >= 1 && slow.cost <= 3, `the slow tenant took ${slow.cost} of 8 slots`)
  t.ok(quick.longestWaitMs <= 100, `the quick one waited ${quick.longestWaitMs} ms`)
})

inMemory('a backlog under a cap does not move to and fro between the two queues', async (t, context) => {
  const limiter = limiterFor(t, context.store, { db: slots(8), cap: slots(4) })
  const holdMs = () => 30 + ++turn % 21
  const tenants = { noisy: { callers: 200, holdMs, weight: 4 }, a: { holdMs }, b: { holdMs }, c: { holdMs } }
  const given = await flood(context, limiter, tenants, { uses: key => ['db', { policy: 'cap', key }], untilMs: 2000 })
  assertShares(t, given, 'slotMs', [50, 17, 17, 17], 16_000)
  const { db, cap } = limiter.stats()
  t.ok(db.queued + cap.queued < 4 * db.allowed, `${db.queued + cap.queued} joins for ${db.allowed} admissions`)
})

inMemory('a waiter that needs only the cap is not held back with those who need both', async (t, { time }) => {
  const limiter = limiterFor(t, 'memory', { db: slots(1), cap: slots(1) })
  const [, cap] = [await limiter.acquire('db', 'key'), await limiter.acquire('cap', 'key')]
  const { log, start } = callers(limiter, time)
  const leaving = new AbortController()
  const first = limiter.acquire(['db', 'cap'], 'key', { signal: leaving.signal }).catch(() => {})
  await start('second', ['db', 'cap'])
  await start('third', ['db', 'cap'])
  await cap.release()
  await time.advance(10)
  const waiting = () => Object.values(limiter.stats()).map(({ waiting }) => waiting)
  t.strictSame(waiting(), [1, 2], 'one free slot lets one move on')
  leaving.abort()
  await first
  await time.advance(10)
  t.strictSame(waiting(), [1, 1], 'and the next, once that one has gone')
  await start('cap only', 'cap')
  await time.advance(10)
  t.match(log, [/^cap only at 2\d/])
})

inMemory("one tenant's lookup that never ends holds the queue up only for a moment", async (t, { time }) => {
  let hangs = false
  const cap = { algorithm: 'concurrency', max: (_, key) => hangs && key === 'x' ? new Promise(() => {}) : 5 }
  const limiter = limiterFor(t, 'memory', { db: slots(1), cap })
  const holder = await limiter.acquire('db', 'all')
  const waits = ['x', 'y'].map(async key => {
    const result = await limiter.acquire(['db', { policy: 'cap', key }], 'all', { fairBy: key })
    await result.release()
    return [result.allowed, time.elapsed()]
  })
  await time.advance(10)
  hangs = true
  await holder.release()
  await time.advance(1000)
  t.strictSame(await Promise.all(waits), [[true, 110], [true, 110]])
})

test('a quiet tenant waits only for the next free slot', async (t, context) => {
  const limiter = limiterFor(t, context.store, { db: slots(2) })
  const tenants = { noisy: { callers: 100, holdMs: 50, weight: 4 }, quiet: { callers: 1, holdMs: 50, pauseMs: 310, fromMs: 120 } }
  const { quiet } = await flood(context, limiter, tenants, { untilMs: 3000 })
  t.ok(quiet.cost >= 7 && quiet.longestWaitMs <= 50, `${quiet.cost} calls waited up to ${quiet.longestWaitMs} ms`)
})

for (const [cap, expected] of [[5, [67, 33]], [3, [50, 50]]]) {
  test(`beside a cap of ${cap} for each tenant, the order of the policies changes nothing`, async (t, context) => {
    const untilMs = context.kind === 'memory' ? 2000 : 1000
    for (const arrange of ['slice', 'toReversed']) {
      const limiter = limiterFor(t, context.newStore(), { db: slots(6), cap: slots(cap) })
      const uses = tenant => ['db', { policy: 'cap', key: tenant }][arrange]()
      const given = await flood(context, limiter, { a: { holdMs: 47, weight: 2 }, b: { holdMs: 53 } }, { uses, untilMs })
      assertShares(t, given, 'slotMs', expected, 6 * untilMs)
    }
  })
}

inMemory('a cap that a tenant often reaches does not let it pass the others', async (t, context) => {
  for (const arrange of ['slice', 'toReversed']) {
    const limiter = limiterFor(t, context.newStore(), { db: slots(4), cap: slots(2) })
    const uses = tenant => ['db', { policy: 'cap', key: tenant }][arrange]()
    const tenants = { a: { holdMs: 47 }, b: { holdMs: 53, fromMs: 10 }, c: { holdMs: 50, fromMs: 20 }, d: { holdMs: 41, fromMs: 30 } }
    assertShares(t, await flood(context, limiter, tenants, { uses, untilMs: 2000 }), 'slotMs', [25, 25, 25, 25], 7900)
  }
})

const onePerSecond = queue => ({ api: { max: 1, timeWindow: 1000, queue } })

async function play (t, { store, time }, queue, requests, milliseconds) {
  const { start, log } = callers(limiterFor(t, store, onePerSecond(queue)), time)
  for (const [name, options] of Object.entries(requests)) await start(name, 'api', { fairBy: name[0], ...options })
  await time.advance(milliseconds)
  return log.map(line => line.replace(/ at \d+/, ''))
}

test('priority comes first, then the shares, and order holds within a tenant', async (t, context) => {
  const requests = { x: {}, a1: {}, a2: {}, a3: {}, b1: {}, a4: { priority: 1 } }
  t.strictSame(await play(t, context, { max: 9 }, requests, 5000), ['x', 'a4', 'a1', 'b1', 'a2', 'a3'])
})

test('a full queue gives up a waiter of the tenant that has the most waiting for its weight', async (t, context) => {
  const heavy = { weight: 4 }
  const requests = { x: {}, a1: heavy, a2: heavy, a3: heavy, b1: {}, b2: {}, c1: {}, b3: {}, d1: { priority: -1 } }
  t.strictSame(await play(t, context, { max: 5 }, requests, 0), ['x', 'b2 queue-evicted', 'b3 queue-full', 'd1 queue-full'])
})

test('requests for which fairBy gives nothing are one tenant, and a number is its text', async (t, { store, time }) => {
  const { start, log } = callers(limiterFor(t, store, onePerSecond({ max: 9, fairBy: async job => job.tenant })), time)
  for (const [name, tenant] of Object.entries({ x: 0, a: undefined, b: null, c: '', d: 7, e: '7', f: 8n })) await start(name, 'api', { request: { tenant } })
  await time.advance(6000)
  t.equal(log.map(line => line[0]).join(''), 'xadfbec')
})

tap.test('a bad weight or tenant is an error that names its place', async t => {
  const queue = { max: 9, fairBy: job => job.tenant, weight: job => job.weight }
  const limiter = limiterFor(t, 'memory', { ...onePerSecond(queue), plain: { max: 1, timeWindow: 1 } })
  for (const weight of [0, -1, NaN, Infinity, '4x', null]) {
    await t.rejects(limiter.acquire('api', 'key', { request: { weight } }), /queue.weight in policy 'api'.*above 0/)
    await t.rejects(limiter.acquire('api', 'key', { fairBy: 'a', weight }), { code: 'FST_LIMITER_INVALID_ARGUMENT', message: /options.weight.*above 0/ })
    t.throws(() => createLimiter({ policies: onePerSecond({ max: 9, weight }) }), /policies.api.queue.weight.*above 0/)
  }
  await t.rejects(limiter.acquire('api', 'key', { request: { tenant: {}, weight: 1 } }), /queue.fairBy in policy 'api'/)
  await t.rejects(limiter.acquire('plain', 'key', { fairBy: 'a' }), /policy 'plain' has none/)
  t.match(await limiter.tryAcquire('api', 'key'), { allowed: true }, 'a call that never waits needs no request')
})

tap.test('in the plugin, fairBy and adaptive need a keyGenerator beside them', async t => {
  const start = options => Fastify().register(plugin, options).ready()
  const keyGenerator = () => 'all'
  for (const db of [slots(1, { fairBy: () => 'a' }), { ...slots(1), adaptive: true }]) {
    const error = { code: 'FST_LIMITER_INVALID_OPTION', message: /keyGenerator: \(\) => 'all'/ }
    await t.rejects(start({ policies: { db } }), error)
    await t.rejects(start({ policies: { db }, keyGenerator }), error)
    await t.rejects(start(db), error)
    await t.resolves(start({ policies: { db: { ...db, keyGenerator } } }))
    await t.resolves(start({ ...db, keyGenerator }))
  }
})

tap.test('tenants that come once leave nothing behind, even while the queue never empties', async t => {
  const program = fileURLToPath(new URL('../helpers/passing-tenants.js', import.meta.url))
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', program])
  t.ok(Number.parseInt(stdout) < 1_000_000, `the heap grew by ${stdout.trim()} bytes for 100,000 tenants`)
})
