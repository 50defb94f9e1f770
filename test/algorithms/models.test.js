import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { START } from '../helpers/fake-time.js'
import { spentUnder } from '../helpers/models.js'
import { between, holds, listOf, rarely } from '../helpers/property.js'
import { onEveryStore } from '../helpers/stores.js'

const HOUR = 3_600_000
const PERIOD_MS = { hour: HOUR, day: 24 * HOUR, week: 7 * 24 * HOUR, month: 30 * 24 * HOUR }

const timeWindow = fc.oneof(between(1, 12), between(13, 100_000), fc.constant(3 * 365 * 24 * HOUR))
const ownFields = {
  'fixed-window': { timeWindow },
  'sliding-log': { timeWindow },
  'sliding-window': { timeWindow, segments: fc.oneof(between(1, 7), fc.constant(1000)) },
  'sliding-counter': { timeWindow },
  'token-bucket': { timeWindow, refill: between(1, 12), refillMode: fc.constantFrom('smooth', 'step') },
  'calendar-window': {
    period: fc.constantFrom(...Object.keys(PERIOD_MS)),
    timeZone: fc.constantFrom('UTC', 'America/New_York', 'Asia/Kathmandu', 'Australia/Lord_Howe', 'America/Santiago', 'Pacific/Kiritimati')
  }
}

const step = fc.record({
  // Hundredths of a window, or up to the very edge of the last answer.
  pause: fc.oneof(fc.constant(0), fc.nat(15), rarely(fc.nat(250), 0), fc.constantFrom('until due', 'until nearly due')),
  cost: fc.oneof(fc.constant(1), fc.nat(5)),
  newMax: rarely(rarely(fc.nat(12), undefined), undefined)
})

/** Fails unless `holdsAt` turns true exactly `delayMs` from now. */
function assertTurnsTrue (holdsAt, delayMs, what) {
  assert.ok(holdsAt(Date.now() + delayMs), `${what} of ${delayMs} is too short`)
  assert.ok(delayMs === 0 || !holdsAt(Date.now() + delayMs - 1), `${what} of ${delayMs} is too long`)
}

async function compareWithModel ({ policy, max, startDay, steps }, store, time) {
  const limiter = createLimiter({ policies: { tested: { ...policy, max: () => max } }, store })
  const charges = []
  const spentAt = now => spentUnder[policy.algorithm](policy, charges, now)
  let dueInMs = 0
  time.set(START + startDay * PERIOD_MS.day)

  for (const { pause, cost, newMax } of steps) {
    const edges = { 'until due': dueInMs, 'until nearly due': Math.max(0, dueInMs - 1) }
    time.set(Date.now() + (edges[pause] ?? Math.round(pause / 100 * (policy.timeWindow ?? PERIOD_MS[policy.period]))))
    max = newMax ?? max
    if (policy.algorithm === 'token-bucket') charges.push({ at: Date.now(), cost: 0, max })
    const fitsAt = now => max > 0 && spentAt(now) + cost <= max
    const { allowed, reason, remaining, resetMs, retryAfterMs } = await limiter.tryAcquire('tested', 'key', { cost })

    assert.equal(allowed, fitsAt(Date.now()))
    if (allowed && cost > 0) charges.push({ at: Date.now(), cost })
    const left = Math.max(0, max - spentAt(Date.now()))
    // A shared store may repeat a refusal from up to a second ago.
    assert.ok(allowed ? remaining === left : remaining <= left, `${remaining} remain in place of ${left}`)
    assertTurnsTrue(now => spentAt(now) === 0, resetMs, 'resetMs')
    if (max === 0 || cost > max) assert.deepEqual({ reason, retryAfterMs }, { reason: 'cost', retryAfterMs: undefined })
    else if (allowed) assert.equal(retryAfterMs, 0)
    else assertTurnsTrue(fitsAt, retryAfterMs, 'retryAfterMs')
    dueInMs = retryAfterMs || resetMs
  }
}

const test = await onEveryStore(tap)

for (const [algorithm, fields] of Object.entries(ownFields)) {
  test(`${algorithm} answers as its model does`, (t, { kind, newStore, time }) => holds(t, kind === 'memory' ? 100 : 20, {
    policy: fc.record({ algorithm: fc.constant(algorithm), ...fields }),
    max: between(1, 12),
    startDay: fc.nat(365),
    steps: listOf(step, 50)
  }, scenario => compareWithModel(scenario, newStore(), time)))
}

test('concurrency admits exactly what its free slots allow', (t, { newStore }) => holds(t, 30, {
  max: between(1, 8),
  steps: listOf(fc.record({ cost: fc.nat(4), release: fc.option(fc.nat(5)), newMax: rarely(between(1, 8), undefined) }), 40)
}, async ({ max, steps }) => {
  const limiter = createLimiter({ policies: { tested: { algorithm: 'concurrency', max: () => max } }, store: newStore() })
  const calls = []
  const inFlight = () => calls.reduce((sum, { held }) => sum + held, 0)

  for (const { cost, release, newMax } of steps) {
    max = newMax ?? max
    const earlier = release === null ? undefined : calls.at(-1 - release)
    await earlier?.result.release()
    if (earlier) earlier.held = 0

    const result = await limiter.tryAcquire('tested', 'key', { cost })
    assert.equal(result.allowed, inFlight() + cost <= max)
    calls.push({ result, held: result.allowed ? cost : 0 })
    if (cost <= max) assert.equal(result.remaining, Math.max(0, max - inFlight()))
    assert.deepEqual([result.retryAfterMs, result.resetMs], [result.allowed ? 0 : undefined, 0])
    assert.equal(limiter.stats().tested.inFlight, inFlight())
  }
  await Promise.all(calls.map(({ result }) => result.release()))
  assert.equal((await limiter.peek('tested', 'key')).remaining, max)
}))
