// The TypeScript rules and their Lua twins, given the same random operations, must give the same decisions.
import assert from 'node:assert/strict'
import { mock } from 'node:test'
import fc from 'fast-check'
import { Redis } from 'ioredis'
import tap from 'tap'
import { algorithms } from '#lib/algorithms/registry.js'
import { createRule } from '#lib/algorithms/rule.js'
import { createStore } from '#lib/stores/backend/backend-store.js'
import { NO_OWNER, NO_QUEUE } from '#lib/stores/claim.js'
import { Counters } from '#lib/stores/memory/counters.js'
import { RedisStore } from '#lib/stores/redis/redis-store.js'
import { sendAlone } from '#lib/stores/shared-store.js'
import { START } from '../helpers/fake-time.js'
import { between, holds, listOf, rarely } from '../helpers/property.js'
import { startRedis } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT, steerClock } from '../helpers/stores.js'

const server = await startRedis()
const client = new Redis(server.url)
const steered = await steerClock(client)
mock.timers.enable({ apis: ['Date'], now: START })
tap.teardown(async () => {
  mock.timers.reset()
  client.disconnect()
  await server.stop()
})

const ownFields = {
  'fixed-window': {},
  'sliding-window': { segments: between(1, 40) },
  'sliding-log': {},
  'sliding-counter': {},
  'token-bucket': { refillMode: fc.constantFrom('smooth', 'step') },
  'leaky-bucket': { capacity: fc.oneof(fc.constant(undefined), fc.nat(6), fc.constant(5000)) },
  concurrency: { leaseTime: between(1, 3000), learnt: fc.option(between(1, 6), { nil: undefined }) },
  'calendar-window': { period: fc.constantFrom('hour', 'day'), timeZone: fc.constantFrom('UTC', 'Asia/Kathmandu') }
}

const WRITERS = ['writer-1', 'writer-2', 'writer-3']
const lockout = fc.record({
  durationMs: between(1, 2000), after: between(1, 3), extend: fc.boolean(), factor: fc.constantFrom(1, 1.5, 2), maxDurationMs: fc.constant(9000)
})
const limits = fc.record({
  max: fc.oneof(fc.nat(8), between(40, 200), fc.constant(2 ** 50 + 1)),
  timeWindow: fc.oneof(between(1, 2000), fc.constant(31_557_600_000)),
  refill: between(1, 7)
})
const place = fc.record({
  mayWait: fc.boolean(),
  behind: rarely(fc.boolean(), false),
  waited: rarely(fc.boolean(), false),
  isOwnQueue: fc.boolean(),
  hasTicket: rarely(fc.boolean(), false),
  demand: rarely(fc.nat(20), 0),
  leadMs: rarely(fc.nat(300), 0)
})
const changes = ['charge', 'sync', 'sync', 'refund', 'refund', 'release', 'release', 'renew', 'leave', 'reset', 'block', 'pause', 'unblock']
const step = fc.record({
  action: rarely(fc.constantFrom('peek', 'survey', ...changes), 'acquire'),
  // Steps without a pause between them go to Redis in one call.
  pause: fc.oneof({ weight: 6, arbitrary: fc.constant(0) }, { weight: 6, arbitrary: fc.nat(25) }, { weight: 1, arbitrary: fc.nat(2500) }),
  times: rarely(fc.constantFrom(2, 3, 70), 1),
  cost: rarely(fc.nat(9), 1),
  limits: rarely(fc.constant(1), 0),
  place: fc.oneof(fc.constant(NO_QUEUE), place),
  owner: fc.record({ id: rarely(fc.constantFrom(...WRITERS), WRITERS[0]), held: fc.nat(3), released: fc.nat(3), unconfirmed: fc.nat(3), pending: fc.nat(3) }),
  earlier: fc.option(fc.nat(6), { nil: undefined }),
  withNeighbour: rarely(fc.boolean(), false)
})

// Lone claims with room to spare and no lockout or line, which Redis makes by its shortcut.
const plainLimits = fc.record({ max: between(4, 60), timeWindow: between(1, 600), refill: between(1, 7) })
const plainStep = fc.record({
  action: fc.oneof({ weight: 6, arbitrary: fc.constant('acquire') }, fc.constantFrom('release', 'peek'), fc.constantFrom('release', 'refund')),
  pause: fc.oneof({ weight: 12, arbitrary: between(1, 40) }, fc.constant(0), fc.nat(700)),
  cost: rarely(between(1, 5), 1),
  limits: rarely(rarely(fc.constant(1), 0), 0),
  place: fc.constant(NO_QUEUE),
  owner: fc.record({ id: fc.constantFrom(...WRITERS), held: fc.nat(3), released: fc.nat(3), unconfirmed: fc.nat(3), pending: fc.nat(9) }),
  earlier: fc.option(fc.nat(6), { nil: undefined })
})

// Mostly admissions, close together, with refunds from deep in the log and pauses that expire much of it.
const logLimits = fc.record({ max: between(400, 900), timeWindow: between(1000, 2000) })
const logStep = fc.record({
  action: rarely(fc.constantFrom('peek', 'charge', 'sync', 'refund', 'refund'), 'acquire'),
  pause: fc.oneof({ weight: 400, arbitrary: fc.nat(5) }, { weight: 1, arbitrary: fc.nat(1200) }),
  cost: rarely(rarely(fc.nat(150), 2), 1),
  limits: rarely(rarely(fc.constant(1), 0), 0),
  place: rarely(fc.nat(2000).map(demand => ({ ...NO_QUEUE, behind: true, demand })), NO_QUEUE),
  earlier: fc.option(fc.nat(400), { nil: undefined })
})

const policyOf = (name, algorithm) => ({ name, algorithm, onStoreError: 'reject', keyEvicted () {} })
const neighbour = policyOf('neighbour', algorithms['fixed-window'])
const neighbourRule = createRule(neighbour.algorithm, { max: 2, timeWindow: 500 })
let prefixes = 0

/** Gives the step's action and claims, or `undefined` for a step that its algorithm does not have. */
function operationOf ({ action, cost, limits, place, owner = { ...NO_OWNER, id: 'writer-1' }, earlier, withNeighbour }, context) {
  const { policy, rules, dryRun, times } = context
  const { algorithm } = policy
  const rule = action === 'survey' && algorithm.refund ? { ...rules[limits], inferred: true } : rules[limits]
  if ((/refund|charge/.test(action) && !algorithm.refund) || (/release|renew/.test(action) && !algorithm.holds)) return undefined
  const { waited, isOwnQueue, hasTicket } = place
  const claim = {
    policy,
    key: 'key',
    rule,
    cost,
    dryRun: dryRun && earlier === 0,
    // Only a cost above 0 ever waits.
    place: cost > 0 ? { ...place, isOwnQueue: waited && isOwnQueue, hasTicket: waited && hasTicket && algorithm.holds === 'tickets' } : NO_QUEUE,
    owner: algorithm.holds && !rule.inferred ? { ...owner, serial: 1, leaseMs: rule.leaseMs } : NO_OWNER
  }
  const operation = (action, claims = [claim]) => ({ action, claims, writer: owner.id })
  if (action === 'peek' || action === 'survey') return operation('peek')
  if (action === 'acquire') {
    return operation(action, withNeighbour ? [claim, { ...claim, policy: neighbour, rule: neighbourRule, dryRun, place: NO_QUEUE }] : [claim])
  }
  const at = earlier === undefined ? undefined : times.at(-1 - earlier)
  if (action === 'sync') {
    const until = Date.now() + 50 * cost
    return operation({
      type: action,
      after: Number.MAX_SAFE_INTEGER,
      doubted: [],
      refunds: at && algorithm.refund ? [{ amount: 1, at, pardons: true, batch: 0 }] : [],
      charges: algorithm.refund ? chargesElsewhere(claim, earlier ?? 0) : [],
      overdraft: withNeighbour ? 2 : 0,
      lockout: withNeighbour ? { strikes: cost, lengthMs: 50, lockedUntil: until, forgetAt: until + 9, earned: true, pausedUntil: 0 } : undefined
    })
  }
  if (action === 'block' || action === 'pause') return operation({ type: action, durationMs: 300 })
  const amount = /charge|refund|release/.test(action) && { amount: cost + 1 }
  return operation({ type: action, ...amount, receipt: at && { chargedAt: at }, ...withNeighbour && { rollsBack: true } })
}

/** What a fallback would owe after some charges, which lie further apart the larger `spread` is. */
function chargesElsewhere (claim, spread) {
  const { rule, rule: { algorithm }, cost } = claim
  const usage = { since: 0, used: 0, detail: undefined }
  for (const ageMs of [3 * spread, 2 * spread, spread, 0].map(steps => steps * (spread < 7 ? 40 : 1))) {
    algorithm.advance(usage, claim, Date.now() - ageMs, 0)
    algorithm.spend(usage, claim, 1 + ageMs % 3, Date.now() - ageMs)
  }
  return algorithm.latestCharges(usage, rule, cost + 3)
}

const writerOf = id => ({ id, batches: 0, replica: new Counters({ now: () => Date.now(), ahead: 0 }, 100, () => {}) })

function sendAndLearn (remote, action, claims, writer) {
  const send = ({ resolve, ...operation }) => remote.send({
    ...operation,
    resolve (decisions, states) {
      decisions.forEach((decision, index) => writer.replica.put(decision, states[index]))
      resolve(decisions)
    }
  })
  return sendAlone({ send }, action, claims, writer)
}

/** Those of a bucket in the writer's replica, by which a fallback would make refunds. */
function generationsAfter ({ claims, writer }, { writers }) {
  const { olderFrom, newerFrom, newer } = writers[writer].replica.read(claims[0]).detail ?? {}
  return [olderFrom, newerFrom, newer]
}

/** A survey is after these figures alone. An incarnation is only a name, which two stores may renew at different steps. */
function comparable ({ claim: { rule }, incarnation, ...decision }) {
  return rule.inferred ? { used: decision.used, resetMs: decision.resetMs, lockout: decision.lockout } : decision
}

/** Gives the most entries that a log held. */
async function compare ({ options, lockout, twoLimits, dryRun = false, steps }) {
  const algorithm = algorithms[options.algorithm]
  const context = {
    policy: policyOf('policy', algorithm),
    rules: twoLimits.map(limits => createRule(algorithm, { ...options, ...limits }, lockout)),
    dryRun,
    times: []
  }
  const backend = mapBackend()
  const stores = [
    new RedisStore({ client: steered.client, prefix: `${prefixes++}:`, timeout: PATIENT_TIMEOUT }).open(),
    createStore(backend, { timeout: PATIENT_TIMEOUT }).open()
  ].map(remote => ({ remote, writers: Object.fromEntries(WRITERS.map(id => [id, writerOf(id)])) }))
  let batch = []
  let longest = 0
  // A batch that leaves before the store has learnt Redis's clock is sent again, and a later one may pass it.
  await stores[0].remote.probe()

  async function runBatch (name) {
    const decisionsOf = ({ remote, writers }) => Promise.all(batch.map(async ({ action, claims, writer: id }) =>
      (await sendAndLearn(remote, action, claims, writers[id])).map(comparable)))
    const [redis, twin] = [await decisionsOf(stores[0]), await decisionsOf(stores[1])]
    batch.forEach(({ action }, index) => assert.deepEqual(redis[index], twin[index], `operation ${index}, ${JSON.stringify(action)}, of ${name}`))
    const last = batch.at(-1)
    if (last?.action === 'acquire') assert.deepEqual(...stores.map(store => generationsAfter(last, store)), `the replica after ${name}`)
    batch = []
  }

  for (const [index, step] of steps.entries()) {
    if (step.pause > 0) await runBatch(`the batch before step ${index}`)
    mock.timers.tick(options.period ? step.pause * 20_000 : step.pause)
    const operation = operationOf(step, context)
    if (operation !== undefined) batch.push(...Array(step.times ?? 1).fill(operation))
    if (step.action === 'acquire') context.times.push(Date.now())
    context.times.push(...operation?.action.charges?.map(([at]) => at) ?? [])
    if (index % 100 === 0) longest = Math.max(longest, ...[...backend.values.values()].map(entriesIn))
  }
  await runBatch('the last batch')
  return longest
}

function entriesIn (value) {
  const { head = 0, pairs = [] } = JSON.parse(value)[6]?.detail ?? {}
  return pairs.length / 2 - head
}

const pairOf = arbitrary => fc.tuple(arbitrary, arbitrary)

for (const [algorithm, fields] of Object.entries(ownFields)) {
  tap.test(algorithm, t => holds(t, algorithm === 'calendar-window' ? 10 : 20, {
    options: fc.record({ algorithm: fc.constant(algorithm), ...fields }),
    lockout: rarely(lockout, undefined),
    twoLimits: pairOf(limits),
    dryRun: fc.boolean(),
    steps: listOf(step, 200)
  }, async scenario => { await compare(scenario) }))

  tap.test(`${algorithm} by the shortcut`, t => holds(t, 12, {
    options: fc.record({ algorithm: fc.constant(algorithm), ...fields }),
    twoLimits: pairOf(plainLimits),
    steps: listOf(plainStep, 150),
    isAlone: fc.boolean()
  }, async ({ steps, isAlone, ...scenario }) => {
    await compare({ ...scenario, steps: isAlone ? steps.map(each => ({ ...each, owner: { ...each.owner, id: WRITERS[0] } })) : steps })
  }))
}

for (const algorithm of ['sliding-log', 'sliding-window']) {
  tap.test(`${algorithm} with hundreds of entries`, async t => {
    // Sampled, since shrinking a failure of this length would take minutes.
    const scenarios = fc.sample(fc.record({
      twoLimits: pairOf(logLimits),
      steps: fc.array(logStep, { minLength: 1200, maxLength: 1200 })
    }), { seed: Number(process.env.SEED ?? 1), numRuns: 2, unbiased: true })
    for (const [index, scenario] of scenarios.entries()) {
      const lockout = index === 0 ? undefined : { durationMs: 5, after: 3, extend: false, factor: 1, maxDurationMs: 5 }
      const longest = await compare({ ...scenario, lockout, options: { algorithm, segments: 1000 } })
      t.ok(longest >= 150, `the log reached ${longest} entries`)
    }
  })
}
