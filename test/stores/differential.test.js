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
  'sliding-window': { segments: fc.integer({ min: 1, max: 40 }) },
  'sliding-log': {},
  'sliding-counter': {},
  'token-bucket': { refillMode: fc.constantFrom('smooth', 'step') },
  'leaky-bucket': { capacity: fc.option(fc.nat(6), { nil: undefined }) },
  concurrency: { leaseTime: fc.integer({ min: 1, max: 3000 }) },
  'calendar-window': { period: fc.constantFrom('hour', 'day'), timeZone: fc.constantFrom('UTC', 'Asia/Kathmandu') }
}

const rarely = (rare, usual) => fc.oneof({ weight: 1, arbitrary: rare }, { weight: 6, arbitrary: fc.constant(usual) })
const block = fc.record({ duration: fc.integer({ min: 1, max: 2000 }), after: fc.integer({ min: 1, max: 3 }), extend: fc.boolean(), factor: fc.constantFrom(1, 1.5, 2) })
const limits = fc.record({
  max: fc.oneof(fc.nat(8), fc.integer({ min: 40, max: 200 }), fc.constant(2 ** 50 + 1)),
  windowMs: fc.oneof(fc.integer({ min: 1, max: 2000 }), fc.constant(31_557_600_000)),
  refill: fc.integer({ min: 1, max: 7 })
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

const budget = (name, dryRun) => ({ name, dryRun, onStoreError: 'reject', keyEvicted () {} })
const neighbourRule = baseRuleOf({ algorithm: 'fixed-window', max: 2, timeWindow: 500 })
let prefixes = 0

async function compare (options, twoLimits, dryRun, steps) {
  const base = baseRuleOf({ max: 1, timeWindow: 1, ...options })
  const { algorithm } = base
  const rules = twoLimits.map(({ max, windowMs, refill }) => withLimits(base, options, max, base.calendar ? base.windowMs : windowMs, refill))
  const [policy, neighbour] = [budget('policy', false), budget('neighbour', dryRun)]
  const redis = new RedisStore({ client: steered.client, prefix: `${prefixes++}:`, timeout: PATIENT_TIMEOUT })
  // Leases do not expire in the memory store.
  const twins = [createStore(mapBackend(), { timeout: PATIENT_TIMEOUT }), ...algorithm.leases ? [] : [new MemoryStore()]]
  const history = []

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
  }
}

for (const [algorithm, fields] of Object.entries(ownFields)) {
  tap.test(algorithm, async t => {
    const options = fc.record({ algorithm: fc.constant(algorithm), block: rarely(block, undefined), ...fields })
    const property = fc.asyncProperty(options, fc.tuple(limits, limits), fc.boolean(), fc.array(step, { maxLength: 200, size: 'max' }), compare)
    await t.resolves(fc.assert(property, { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 60), includeErrorInReport: true }))
  })
}
