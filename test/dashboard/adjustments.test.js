// The curve where counts are refunded, settled, charged or reset, against a limiter that enforces each limit.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter, createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, START } from '../helpers/fake-time.js'
import { between, holds, listOf, rarely } from '../helpers/property.js'
import { mapBackend, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { appWithDashboard } from './app.js'

const HOUR = 3_600_000
const FIXED = { timeWindow: HOUR }
const DRY_RUN = { max: 3, dryRun: true }
const time = fakeTime(tap)

const windows = fc.constantFrom(FIXED, { algorithm: 'calendar-window', period: 'hour' })
/** A request is settled to `actual` once `lasts` more steps have passed. A step with `call` is a call from code. */
const hoursOf = cost => listOf(listOf(fc.record({
  key: between(1, 2),
  cost,
  actual: fc.oneof(fc.constant(0), between(0, 5)),
  lasts: between(0, 3),
  call: rarely(fc.constantFrom('charge', 'refund', 'reset'), undefined)
}), 14), 3)
const [anyHours, payingHours] = [hoursOf(between(0, 3)), hoursOf(between(1, 3))]

/**
 * Puts each list of steps in an hour of its own. Refunds that are due as an hour ends come after it. The usual gap
 * outlasts the second for which a process repeats a refusal without asking the store.
 */
function schedule (hours, { callsWait = false, gapMs = 1001 } = {}) {
  const operations = []
  let running = []
  for (const [hour, steps] of hours.entries()) {
    let at = START + 2 * HOUR * hour
    const add = (type, step) => operations.push({ type, step, hour, at: (at += gapMs) })
    function settle (isDue) {
      for (const { step } of running.filter(isDue)) add('settle', step)
      running = running.filter(request => !isDue(request))
    }
    for (const [index, step] of steps.map(step => ({ ...step })).entries()) {
      if (step.call && callsWait) settle(() => true)
      add(step.call ?? 'request', step)
      if (!step.call && step.actual !== undefined) running.push({ step, due: index + (step.lasts ?? 0) })
      settle(({ due }) => due <= index)
    }
    settle(({ step }) => step.actual > step.cost)
  }
  return operations
}

/**
 * Plays requests on the servers in turn, and calls from code on the worker. Gives what each operation met, with the
 * window that the store had it in. `along` is an earlier such run, whose windows are then played as they came:
 * each starts afresh, and gets the late charges of the one before.
 */
async function play (servers, operations, { worker = servers[0], along } = {}) {
  const [run, results, opened] = [[], new Map(), {}]
  for (const [index, { type, step, step: { key, cost, actual }, hour, at }] of operations.entries()) {
    time.set(at)
    if (along?.[index].found === 0) await worker.reset('api', key)
    const { used: found } = await worker.peek('api', key)
    if (found === 0) opened[key] = index
    const isSettled = type === 'settle' && results.get(step).allowed
    run[index] = { found, window: opened[key], client: `${key} ${hour}`, isSettled }
    if (type === 'request') {
      results.set(step, await servers[results.size % servers.length].tryAcquire('api', key, { cost }))
      Object.assign(run[index], results.get(step))
    } else if (type !== 'settle') await worker[type]('api', key, cost)
    else if (isSettled) await results.get(step).settle('api', actual)
    else if (along?.[index].isSettled && actual > cost) await worker.charge('api', key, actual - cost)
  }
  return run
}

const countOf = (field, run) => new Set(run.map(each => each[field])).size

const firstOfEach = (field, run) => run.filter(each => each === run.find(other => other[field] === each[field]))

/** The requests of `run` that this policy refuses. */
async function refusedBy (policy, operations, run, options) {
  const limiter = createLimiter({ policies: { api: policy } })
  const enforced = await play([limiter], operations, options)
  await limiter.close()
  return run.filter((_, index) => enforced[index].allowed === false)
}

/** Runs apps with a dashboard on one store. Calls from code come from the first, or from a worker that has none. */
async function watch (t, policy, operations, { processes = 1, hasWorker = true } = {}) {
  const backend = mapBackend()
  const options = () => ({ store: createStore(backend, { timeout: PATIENT_TIMEOUT }), overrides: false, policies: { api: policy } })
  const apps = await Promise.all(Array.from({ length: processes }, () => appWithDashboard(t, options())))
  const worker = hasWorker ? createLimiter(options()) : undefined
  const run = await play(apps.map(({ app }) => app.limiter), operations, { worker })
  const curves = await Promise.all(apps.map(async ({ get }) => (await get('policy?policy=api')).curve))
  await Promise.all([worker, ...apps.map(({ app }) => app)].map(each => each?.close()))
  return { run, curves, curve: curves[0] }
}

const times = (count, stepsOf) => Array.from({ length: count }, (_, index) => stepsOf(index)).flat()

for (const [call, cost] of [['refund', 1], ['reset', 1], ['refund', 2], ['reset', 2]]) {
  tap.test(`a worker's ${call} after each ${cost} request(s) of one client does not lower the suggestion`, async t => {
    const others = times(100, key => times(key < 5 ? 3 : 2, () => ({ key, cost: 1 })))
    const undone = times(500, () => [...times(cost, () => ({ key: 'busy', cost: 1 })), { key: 'busy', cost, call }])
    const operations = schedule([[...others, ...undone]])
    const { run, curve } = await watch(t, { ...FIXED, ...DRY_RUN }, operations)
    t.match(curve, { windows: cost === 1 ? 100 : 600, suggested: 3 })
    const clientsHitBy = async max => countOf('client', await refusedBy({ ...FIXED, max }, operations, run))
    t.strictSame([await clientsHitBy(curve.suggested), await clientsHitBy(curve.suggested - 1)], [0, 5])
  })
}

for (const [clients, keyOf] of [[400, String], [2000, String], [6000, number => `10.0.${number >> 8}.${number & 255}`]]) {
  tap.test(`${clients} clients that are all emptied again and again do not lower the suggestion`, async t => {
    const { app, get } = await appWithDashboard(t, { overrides: false, policies: { api: { ...FIXED, ...DRY_RUN } } })
    const ask = (number, count) => Promise.all(Array.from({ length: count }, () => app.limiter.tryAcquire('api', keyOf(number))))
    for (let number = 0; number < clients; number++) await ask(number, number % 40 === 0 ? 9 : 2)
    t.match((await get('policy?policy=api')).curve, { windows: clients, suggested: 9 })
    for (let round = 0; round < 4; round++) {
      for (let number = 0; number < clients; number++) await app.limiter.reset('api', keyOf(number)).then(() => ask(number, 2))
    }
    t.match((await get('policy?policy=api')).curve, { windows: 5 * clients, suggested: 9 }, 'a lower limit would hit one client in 40')
  })
}

/** Of `clients` that each ask twice, 0.96% go on to 5, and 1.04% to 4 or more. So only a right total suggests 4. */
function requestsOf (number, clients) {
  return number < Math.floor(0.0096 * clients) ? 5 : number < Math.ceil(0.0104 * clients) ? 4 : 2
}

const crowds = { window: windows, clients: between(600, 3000), emptied: fc.constantFrom(1, 2, 5, 20, 100), name: between(0, 1e6) }

tap.test('however many keys of a crowd are emptied, and however often, each window counts and the suggestion stays', t =>
  holds(t, 12, crowds, async ({ window, clients, emptied, name }) => {
    time.set(START)
    const { app, get, send } = await appWithDashboard(t, { overrides: false, policies: { api: { ...window, ...DRY_RUN } } })
    for (let number = 0; number < clients; number++) await send('api', `${name}-${number}`, requestsOf(number, clients))
    for (let turn = 0; turn < clients; turn++) {
      time.set(Date.now() + 1000)
      await app.limiter.reset('api', `${name}-${turn % emptied}`)
      await send('api', `${name}-${turn % emptied}`, 2)
    }
    const { windows, suggested } = (await get('policy?policy=api')).curve
    assert.deepEqual({ windows, suggested }, { windows: 2 * clients, suggested: 4 })
  }))

const DAY = 24 * HOUR
const SECONDS = { timeWindow: 1000 }
const UNEVEN = {
  months: [{ algorithm: 'calendar-window', period: 'month' }, 31 * DAY, () => {}],
  'a long lockout': [{ ...SECONDS, block: { duration: DAY } }, 1000, send => send('api', 'locked', 9, { cost: 3 })],
  'a longer window': [SECONDS, 1000, send => send('api', 'other', 2, { limits: { timeWindow: DAY } })]
}

for (const [name, [window, stepMs, begin]] of Object.entries(UNEVEN)) {
  tap.test(`where no key is emptied, a client counts in each of its windows, also with ${name}`, async t => {
    time.set(START + stepMs / 2)
    const { get, send } = await appWithDashboard(t, { overrides: false, policies: { api: { ...window, ...DRY_RUN, max: 9 } } })
    await begin(send)
    for (let number = 0; number < 3000; number++) {
      if (number % 150 === 0) time.set(Date.now() + stepMs)
      await send('api', number % 150, requestsOf(number, 2900))
    }
    t.match((await get('policy?policy=api')).curve, { suggested: 4 })
  })
}

tap.test('a key that is often emptied does not hide clients whose costs are higher', async t => {
  const { app, get, send } = await appWithDashboard(t, { overrides: false, policies: { api: { ...FIXED, ...DRY_RUN } } })
  for (let turn = 0; turn < 2000; turn++) await send('api', 'busy', 2).then(() => app.limiter.reset('api', 'busy'))
  for (let number = 0; number < 1000; number++) await send('api', number, requestsOf(number, 1000), { cost: 5 })
  t.match((await get('policy?policy=api')).curve, { suggested: 20 })
})

tap.test('in a fleet, one client that is often emptied lowers the suggestion of no process', async t => {
  const others = times(1200, key => times(key % 40 === 0 ? 9 : 5, () => ({ key, cost: 1 })))
  const undone = times(3000, () => [...times(2, () => ({ key: 'busy', cost: 1 })), { key: 'busy', call: 'reset' }])
  const steps = [...others, ...undone].flatMap((step, index) => index % 7 === 0 ? [{ key: `lone ${index}`, cost: 1 }, step] : step)
  const { curves } = await watch(t, { ...FIXED, ...DRY_RUN }, schedule([steps], { gapMs: 1 }), { processes: 3 })
  t.strictSame(curves.map(({ suggested }) => suggested), [9, 9, 9])
})

tap.test('the curve is the same whichever process adjusts', t =>
  holds(t, 25, { window: windows, max: between(3, 9), dryRun: fc.boolean(), hours: anyHours }, async ({ window, hours, ...limit }) => {
    const curveWith = async hasWorker => ({ ...(await watch(t, { ...window, ...limit }, schedule(hours), { hasWorker })).curve, since: 0 })
    assert.deepEqual(await curveWith(true), await curveWith(false))
  }))

tap.test('after a dry run, each point has exactly the windows in which that limit refuses', t =>
  holds(t, 40, { window: windows, hours: payingHours }, async ({ window, hours }) => {
    // Otherwise a refused request could be missed in a later window. The next test has that.
    const operations = schedule(hours, { callsWait: true })
    const { run, curve } = await watch(t, { ...window, ...DRY_RUN }, operations)
    for (const { max, ...point } of curve.points) {
      const refused = await refusedBy({ ...window, max }, operations, run)
      const above = run.filter(({ used }) => used > max)
      const hit = countOf('window', refused)
      assert.deepEqual(point, { requests: above.length, requestsAtMost: above.length, windows: hit, windowsAtMost: hit }, `max ${max}`)
      assert.deepEqual(refused.filter(request => !above.includes(request)), [], `max ${max} refuses no other request`)
    }
  }))

tap.test('with any calls and costs, and under enforcement, the windows that each limit hits lie within the bounds', t =>
  holds(t, 40, { window: windows, max: between(3, 9), dryRun: fc.boolean(), hours: anyHours }, async ({ window, max, dryRun, hours }) => {
    const operations = schedule(hours)
    const { run, curve } = await watch(t, { ...window, max, dryRun }, operations)
    const hasFree = operations.some(({ type, step }) => type === 'request' && step.cost === 0)
    for (const point of curve.points) {
      const refused = await refusedBy({ ...window, max: point.max }, operations, run, { along: run })
      const hit = countOf('window', refused)
      assert.ok(point.windows <= hit && hit <= point.windowsAtMost, `${hit} windows hit ${JSON.stringify(point)}`)
      if (!dryRun) continue
      if (!hasFree) assert.equal(point.windows, point.windowsAtMost)
      const above = run.filter(({ used }) => used > point.max)
      assert.equal(point.requests, above.length)
      assert.deepEqual(firstOfEach('window', refused), firstOfEach('window', above))
      const unaided = await refusedBy({ ...window, max: point.max }, operations, run)
      assert.deepEqual(firstOfEach('client', unaided), firstOfEach('client', above))
    }
  }))

tap.test('no window counts twice, and at a cost of 1 none is missed whose request found a count', t =>
  holds(t, 40, { window: windows, hours: fc.oneof(anyHours, hoursOf(fc.constant(1))) }, async ({ window, hours }) => {
    const { run, curve } = await watch(t, { ...window, ...DRY_RUN }, schedule(hours))
    const returnedTo = countOf('window', run.filter(({ allowed, found }) => allowed && found > 0))
    assert.ok(curve.windows <= returnedTo, `${curve.windows} of ${returnedTo}`)
    if (hours.flat().every(({ cost }) => cost === 1)) assert.equal(curve.windows, returnedTo)
  }))

tap.test('the curves of a fleet add up to exactly the windows that each limit hits', t =>
  holds(t, 25, { window: windows, processes: between(2, 3), hours: payingHours }, async ({ window, processes, hours }) => {
    const operations = schedule(hours)
    const { run, curves } = await watch(t, { ...window, ...DRY_RUN }, operations, { processes })
    for (let max = 1; max <= 20; max++) {
      const points = curves.flatMap(curve => curve.points.filter(point => point.max === max))
      const hit = countOf('window', await refusedBy({ ...window, max }, operations, run, { along: run }))
      for (const bound of ['windows', 'windowsAtMost']) assert.equal(points.reduce((sum, point) => sum + point[bound], 0), hit)
    }
  }))

tap.test('the charges of a billing worker are in the suggestion', async t => {
  const steps = times(100, key => [{ key, cost: 1 }, { key, cost: 48, call: 'charge' }, { key, cost: 1 }])
  t.match((await watch(t, { ...FIXED, ...DRY_RUN }, schedule([steps]))).curve, { windows: 100, suggested: 50 })
})

tap.test('with countWhen, the suggestion leaves room for the login that follows the typos', async t => {
  const login = { ...FIXED, keyGenerator: ({ query }) => query.user, countWhen: (_request, reply) => reply.statusCode === 401 }
  async function signIn (policy) {
    const { app, get } = await appWithDashboard(t, { overrides: false, policies: { login: policy } }, {}, app => {
      app.get('/', { config: { rateLimit: 'login' } }, (request, reply) => reply.code(Number(request.query.status)).send())
    })
    // One user signs in again and again, 95 mistype once, and 5 twice.
    const users = [Array(500).fill(200), ...Array(95).fill([401, 200]), ...Array(5).fill([401, 401, 200])]
    let refused = 0
    for (const [user, statuses] of users.entries()) {
      for (const status of statuses) refused += (await app.inject(`/?user=${user}&status=${status}`)).statusCode === 429
    }
    return { refused, curve: (await get('policy?policy=login')).curve }
  }
  const { curve } = await signIn({ ...login, max: 1, dryRun: true })
  t.match(curve, { windows: 100, suggested: 3 })
  t.strictSame(curve.points.slice(0, 3).map(({ windows }) => windows), [100, 5, 0])
  for (const { max, requests } of curve.points.slice(0, 3)) t.equal((await signIn({ ...login, max })).refused, requests)
})

const sizes = fc.sample(fc.noBias(between(1, 400)), { seed: 1, numRuns: 4000 })
function settledFrom (cost, count) {
  const steps = sizes.slice(0, count).map((size, index) => ({ key: index * size % (count / 4 - 1), cost, actual: size, lasts: index % 3 }))
  return schedule([steps], { gapMs: 1 })
}

for (const [cost, processes, count] of [[300, 2, 4000], [1, 1, 1000]]) {
  tap.test(`where a cost of ${cost} is settled, the suggestion of each of ${processes} processes spares 99% of the windows`, async t => {
    const operations = settledFrom(cost, count)
    const { run, curves } = await watch(t, { ...FIXED, ...DRY_RUN }, operations, { processes })
    const returnedTo = countOf('window', run.filter(({ allowed, found }) => allowed && found > 0))
    t.equal(curves.reduce((sum, { windows }) => sum + windows, 0), returnedTo, 'each has its part of them')
    const hitBy = async max => countOf('window', await refusedBy({ ...FIXED, max }, operations, run)) / countOf('window', run)
    for (const { suggested } of curves) {
      t.ok(await hitBy(suggested) <= 0.01, `${suggested} is high enough`)
      t.ok(await hitBy(0.75 * suggested) > 0.01, 'and not far too high')
    }
  })
}

tap.test('where a cost of 0 is settled, it says why there is no suggestion', async t => {
  const { curve } = await watch(t, { ...FIXED, ...DRY_RUN }, settledFrom(0, 1000))
  t.match(curve, { requests: 1000, windows: 0, suggested: undefined, obstacle: 'no-cost' })
})

tap.test('a charge that is rolled back, or whose caller has left, is no window', async t => {
  const newStore = () => createStore(mapBackend(), { timeout: PATIENT_TIMEOUT })
  const policies = { api: { ...FIXED, max: 9 }, flood: { ...FIXED, max: 10, store: newStore() } }
  const { app, get, send } = await appWithDashboard(t, { store: newStore(), overrides: false, policies })
  async function windowsNow () {
    const { curve } = await get('policy?policy=api')
    return { all: curve.windows, above: curve.points.slice(0, 3).map(({ windows }) => windows) }
  }
  await send('flood', 'a', 9)
  t.equal(await send(['api', 'flood'], 'a', 5), 4)
  t.equal(await send(['api', 'flood'], 'b', 1, { cost: 11 }), 1)
  await send('api', 'a', 2)
  t.strictSame(await windowsNow(), { all: 1, above: [1, 1, 0] })

  async function leave () {
    const { used } = await app.limiter.peek('api', 'b')
    const caller = new AbortController()
    const left = app.limiter.acquire('api', 'b', { signal: caller.signal })
    caller.abort()
    await t.rejects(left)
    await time.settle(20)
    t.equal((await app.limiter.peek('api', 'b')).used, used)
  }
  for (let callers = 0; callers < 3; callers++) await leave()
  t.strictSame(await windowsNow(), { all: 1, above: [1, 1, 0] })
  await send('api', 'b')
  for (let callers = 0; callers < 3; callers++) await leave()
  await send('api', 'b')
  t.strictSame(await windowsNow(), { all: 2, above: [2, 1, 0] }, 'and it makes none count twice')
})
