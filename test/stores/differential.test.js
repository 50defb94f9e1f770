// The TypeScript rules and their Lua twins, given the same random actions, must give the same verdicts.
import assert from 'node:assert/strict'
import { mock } from 'node:test'
import fc from 'fast-check'
import { createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import tap from 'tap'
import { LATEST } from '#lib/algorithms/algorithm.js'
import { baseRuleOf, withLimits } from '#lib/limiter/rule.js'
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
  'leaky-bucket': { capacity: fc.option(fc.nat(6), { nil: undefined }) },
  concurrency: { leaseTime: between(1, 3000) },
  'calendar-window': { period: fc.constantFrom('hour', 'day'), timeZone: fc.constantFrom('UTC', 'Asia/Kathmandu') }
}

const block = fc.record({ duration: between(1, 2000), after: between(1, 3), extend: fc.boolean(), factor: fc.constantFrom(1, 1.5, 2) })
const limits = fc.record({
  max: fc.oneof(fc.nat(8), between(40, 200), fc.constant(2 ** 50 + 1)),
  windowMs: fc.oneof(between(1, 2000), fc.constant(31_557_600_000)),
  refill: between(1, 7)
})
const step = fc.record({
  action: rarely(fc.constantFrom('peek', 'charge', 'refund', 'refund', 'release', 'release', 'reset', 'block'), 'acquire'),
  pause: fc.oneof({ weight: 8, arbitrary: fc.nat(25) }, { weight: 1, arbitrary: fc.nat(2500) }),
  cost: rarely(fc.nat(9), 1),
  limits: rarely(fc.constant(1), 0),
  patient: fc.boolean(),
  behind: rarely(fc.boolean(), false),
  ahead: rarely(fc.nat(20), 0),
  earlier: fc.option(fc.nat(6), { nil: undefined }),
  withNeighbour: rarely(fc.boolean(), false)
})

// Mostly admissions, close together, with refunds from deep in the journal and pauses that expire much of it.
const journalLimits = fc.record({ max: between(400, 900), windowMs: between(1000, 2000), refill: fc.constant(1) })
const journalStep = fc.record({
  action: rarely(fc.constantFrom('peek', 'charge', 'refund', 'refund'), 'acquire'),
  pause: fc.oneof({ weight: 400, arbitrary: fc.nat(5) }, { weight: 1, arbitrary: fc.nat(1200) }),
  cost: rarely(rarely(fc.nat(150), 2), 1),
  limits: rarely(rarely(fc.constant(1), 0), 0),
  ahead: rarely(fc.nat(2000), 0),
  earlier: fc.option(fc.nat(400), { nil: undefined })
}).map(step => ({ ...step, patient: false, behind: step.ahead > 0 }))

const budget = (name, dryRun) => ({ name, dryRun, onStoreError: 'reject', keyEvicted () {} })
const neighbourRule = baseRuleOf({ algorithm: 'fixed-window', max: 2, timeWindow: 500 })
let prefixes = 0

/** Gives the most entries that a journal held. */
async function compare ({ options, twoLimits, dryRun = false, steps }) {
  const base = baseRuleOf({ max: 1, timeWindow: 1, ...options })
  const { algorithm } = base
  const rules = twoLimits.map(({ max, windowMs, refill }) => withLimits(base, options, max, base.calendar ? base.windowMs : windowMs, refill))
  const [policy, neighbour] = [budget('policy', false), budget('neighbour', dryRun)]
  const redis = new RedisStore({ client: steered.client, prefix: `${prefixes++}:`, timeout: PATIENT_TIMEOUT })
  const backend = mapBackend()
  // Leases do not expire in the memory store.
  const twins = [createStore(backend, { timeout: PATIENT_TIMEOUT }), ...algorithm.leases ? [] : [new MemoryStore()]]
  const history = []
  let longest = 0

  for (const [index, { action, pause, cost, limits, patient, behind, ahead, earlier, withNeighbour }] of steps.entries()) {
    mock.timers.tick(base.calendar ? pause * 20_000 : pause)
    const past = earlier === undefined ? undefined : history.at(-1 - earlier)
    const again = algorithm.release !== undefined && past !== undefined && (action !== 'acquire' || index % 3 === 0)
    const amount = again ? past.cost : action === 'acquire' ? cost : cost + 1
    if (action === 'charge' && amount === 0) continue
    const claim = {
      policy,
      key: 'key',
      rule: rules[limits],
      cost: action === 'block' ? 300 : amount,
      demand: amount + (patient ? 0 : ahead),
      patient,
      behind: behind && amount > 0,
      waited: again,
      id: again ? past.id : `id${index}`,
      spentAt: past?.at ?? LATEST,
      source: 'store'
    }
    const claims = action === 'acquire' && withNeighbour ? [claim, { ...claim, policy: neighbour, rule: neighbourRule, patient: false, behind: false }] : [claim]
    const verdicts = await redis.run(action, claims)
    for (const twin of twins) assert.deepEqual(await twin.run(action, claims), verdicts, `step ${index}`)
    if (action === 'acquire') history.push({ ...claim, at: verdicts[0].at })
    if (index % 100 === 0) longest = Math.max(longest, ...[...backend.values.values()].map(entriesIn))
  }
  return longest
}

function entriesIn (value) {
  const { head = 0, pairs = [] } = JSON.parse(value).detail ?? {}
  return pairs.length / 2 - head
}

const pairOf = arbitrary => fc.tuple(arbitrary, arbitrary)

for (const [algorithm, fields] of Object.entries(ownFields)) {
  tap.test(algorithm, t => holds(t, algorithm === 'calendar-window' ? 15 : 35, {
    options: fc.record({ algorithm: fc.constant(algorithm), block: rarely(block, undefined), ...fields }),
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
      const block = index === 0 ? undefined : { duration: 5, after: 3 }
      const longest = await compare({ ...scenario, options: { algorithm, segments: 1000, block } })
      t.ok(longest >= 150, `the journal reached ${longest} entries`)
    }
  })
}
