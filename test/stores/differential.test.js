// The TypeScript rules and their Lua twins, given the same random operations, must give the same decisions.
import assert from 'node:assert/strict'
import { mock } from 'node:test'
import fc from 'fast-check'
import { Redis } from 'ioredis'
import tap from 'tap'
import { algorithms } from '#lib/algorithms/registry.js'
import { createRule } from '#lib/algorithms/rule.js'
import { turns } from '#lib/algorithms/turns.js'
import { createStore } from '#lib/stores/backend/backend-store.js'
import { NO_OWNER, NO_QUEUE } from '#lib/stores/claim.js'
import { MemoryStore } from '#lib/stores/memory/memory-store.js'
import { RedisStore } from '#lib/stores/redis/redis-store.js'
import { START } from '../helpers/fake-time.js'
import { between, holds, listOf, rarely } from '../helpers/property.js'
import { startRedis } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT, steerClock } from '../helpers/stores.js'

const server = await startRedis()
const client = new Redis(server.url)
await client.ping()
const steered = steerClock(client)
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
  hasTicket: rarely(fc.boolean(), false),
  demand: rarely(fc.nat(20), 0),
  leadMs: rarely(fc.nat(300), 0)
})
const changes = ['charge', 'backdate', 'backdate', 'refund', 'refund', 'release', 'release', 'renew', 'reset', 'block', 'pause', 'unblock']
const step = fc.record({
  action: rarely(fc.constantFrom('peek', 'survey', ...changes), 'acquire'),
  // Steps without a pause between them go to Redis in one call.
  pause: fc.oneof({ weight: 6, arbitrary: fc.constant(0) }, { weight: 6, arbitrary: fc.nat(25) }, { weight: 1, arbitrary: fc.nat(2500) }),
  times: rarely(fc.constantFrom(2, 3, 70), 1),
  cost: rarely(fc.nat(9), 1),
  limits: rarely(fc.constant(1), 0),
  place: fc.oneof(fc.constant(NO_QUEUE), place),
  owner: fc.record({ id: fc.constantFrom('one', 'other', 'third'), held: fc.nat(3), pending: fc.nat(3) }),
  earlier: fc.option(fc.nat(6), { nil: undefined }),
  withNeighbour: rarely(fc.boolean(), false),
  turn: fc.option(fc.record({ patienceMs: fc.constantFrom(0, 30), joins: fc.boolean() }), { nil: undefined, freq: 2 })
})

// Mostly admissions, close together, with refunds from deep in the journal and pauses that expire much of it.
const journalLimits = fc.record({ max: between(400, 900), timeWindow: between(1000, 2000) })
const journalStep = fc.record({
  action: rarely(fc.constantFrom('peek', 'charge', 'backdate', 'refund', 'refund'), 'acquire'),
  pause: fc.oneof({ weight: 400, arbitrary: fc.nat(5) }, { weight: 1, arbitrary: fc.nat(1200) }),
  cost: rarely(rarely(fc.nat(150), 2), 1),
  limits: rarely(rarely(fc.constant(1), 0), 0),
  place: rarely(fc.nat(2000).map(demand => ({ ...NO_QUEUE, behind: true, demand })), NO_QUEUE),
  earlier: fc.option(fc.nat(400), { nil: undefined })
})

const budget = (name, algorithm) => ({ name, algorithm, onStoreError: 'reject', keyEvicted () {} })
const neighbour = budget('neighbour', algorithms['fixed-window'])
const neighbourRule = createRule(neighbour.algorithm, { max: 2, timeWindow: 500 })
let prefixes = 0

/** Gives a function that runs the step on a store, or `undefined` for a step that its algorithm does not have. */
function operationOf ({ action, cost, limits, place, owner, earlier, withNeighbour, turn }, { policy, rules, dryRun, times }) {
  const { algorithm } = policy
  const rule = action === 'survey' ? { ...rules[limits], inferred: true } : rules[limits]
  if ((/refund|backdate/.test(action) && !algorithm[action]) || (/release|renew/.test(action) && !algorithm.holds)) return undefined
  const claim = {
    policy,
    key: 'key',
    rule,
    cost,
    dryRun: false,
    // Only a cost above 0 ever waits.
    place: cost > 0 ? place : NO_QUEUE,
    owner: algorithm.holds ? { ...owner, pending: owner.pending + cost, leaseMs: rule.leaseMs } : NO_OWNER
  }
  if (action === 'peek' || action === 'survey') return store => store.peek([claim])
  if (action === 'acquire') {
    const claims = withNeighbour ? [claim, { ...claim, policy: neighbour, rule: neighbourRule, dryRun, place: NO_QUEUE }] : [claim]
    if (turn && !algorithm.queue) claims.unshift(turnsClaim(claim, owner.id, turn))
    return store => store.acquire(claims)
  }
  if (action === 'backdate') {
    const change = { type: action, charges: chargesElsewhere(claim, earlier ?? 0), overdraft: withNeighbour ? 2 : 0 }
    return async store => [await store.adjust(claim, change)]
  }
  const at = earlier === undefined ? undefined : times.at(-1 - earlier)
  const change = /block|pause/.test(action) && action !== 'unblock'
    ? { type: action, durationMs: 300 }
    : { type: action, ...!/renew|reset|unblock/.test(action) && { amount: cost + 1 }, receipt: at && { at } }
  return async store => [await store.adjust(claim, change)]
}

const turnsBudget = budget('policy', turns)

function turnsClaim (claim, id, { patienceMs, joins }) {
  const rule = createRule(turns, { max: claim.rule.max, id, patienceMs })
  return { ...claim, policy: turnsBudget, rule, cost: 0, place: { ...NO_QUEUE, waited: joins }, owner: NO_OWNER }
}

/** What a fallback would owe after some charges, which lie further apart the larger `spread` is. */
function chargesElsewhere (claim, spread) {
  const { rule, rule: { algorithm }, cost } = claim
  const usage = { since: 0, used: 0, detail: undefined }
  for (const ageMs of [3 * spread, 2 * spread, spread, 0].map(steps => steps * (spread < 7 ? 40 : 1))) {
    algorithm.advance(usage, claim, Date.now() - ageMs, 0)
    algorithm.spend(usage, claim, 1 + ageMs % 3, Date.now() - ageMs)
  }
  return algorithm.latestCharges(usage, rule, cost + 3, Date.now())
}

function comparable ({ claim: { rule }, used, ...decision }) {
  // A survey is after these figures alone.
  if (rule.inferred) return { used, resetMs: decision.resetMs, lockout: decision.lockout }
  // After a short decision of a leaky bucket, `used` is only worked out from the time to drain.
  return rule.algorithm.used && decision.status === 'fits' ? decision : { ...decision, used }
}

/** Gives the most entries that a journal held. */
async function compare ({ options, lockout, twoLimits, dryRun = false, steps }) {
  const algorithm = algorithms[options.algorithm]
  const context = {
    policy: budget('policy', algorithm),
    rules: twoLimits.map(limits => createRule(algorithm, { ...options, ...limits }, lockout)),
    dryRun,
    times: []
  }
  const backend = mapBackend()
  const [redis, ...twins] = [
    new RedisStore({ client: steered.client, prefix: `${prefixes++}:`, timeout: PATIENT_TIMEOUT }).open(),
    createStore(backend, { timeout: PATIENT_TIMEOUT }).open(),
    new MemoryStore().counters
  ]
  let batch = []
  let longest = 0

  async function runBatch (name) {
    const decisionsOf = async store => (await Promise.all(batch.map(run => run(store)))).map(decisions => decisions.map(comparable))
    const expected = await decisionsOf(redis)
    for (const twin of twins) assert.deepEqual(await decisionsOf(twin), expected, name)
    batch = []
  }

  for (const [index, step] of steps.entries()) {
    if (step.pause > 0) await runBatch(`the batch before step ${index}`)
    mock.timers.tick(options.period ? step.pause * 20_000 : step.pause)
    const run = operationOf(step, context)
    if (run !== undefined) batch.push(...Array(step.times ?? 1).fill(run))
    if (step.action === 'acquire') context.times.push(Date.now())
    if (index % 100 === 0) longest = Math.max(longest, ...[...backend.values.values()].map(entriesIn))
  }
  await runBatch('the last batch')
  return longest
}

function entriesIn (value) {
  const { head = 0, pairs = [] } = JSON.parse(value).detail ?? {}
  return pairs.length / 2 - head
}

const pairOf = arbitrary => fc.tuple(arbitrary, arbitrary)

for (const [algorithm, fields] of Object.entries(ownFields)) {
  tap.test(algorithm, t => holds(t, algorithm === 'calendar-window' ? 15 : 35, {
    options: fc.record({ algorithm: fc.constant(algorithm), ...fields }),
    lockout: rarely(lockout, undefined),
    twoLimits: pairOf(limits),
    dryRun: fc.boolean(),
    steps: listOf(step, 200)
  }, async scenario => { await compare(scenario) }))
}

for (const algorithm of ['sliding-log', 'sliding-window']) {
  tap.test(`${algorithm} with hundreds of entries`, async t => {
    // Sampled, since shrinking a failure of this length would take minutes.
    const scenarios = fc.sample(fc.record({
      twoLimits: pairOf(journalLimits),
      steps: fc.array(journalStep, { minLength: 1200, maxLength: 1200 })
    }), { seed: Number(process.env.SEED ?? 1), numRuns: 2, unbiased: true })
    for (const [index, scenario] of scenarios.entries()) {
      const lockout = index === 0 ? undefined : { durationMs: 5, after: 3, extend: false, factor: 1, maxDurationMs: 5 }
      const longest = await compare({ ...scenario, lockout, options: { algorithm, segments: 1000 } })
      t.ok(longest >= 150, `the journal reached ${longest} entries`)
    }
  })
}
