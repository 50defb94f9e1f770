import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { between, holds, listOf } from '../helpers/property.js'
import { onEveryStore } from '../helpers/stores.js'
import { brief, callers, leftovers, limiterFor } from '../helpers/timeline.js'

const FOUR_A_SECOND = { paced: { algorithm: 'leaky-bucket', max: 4, timeWindow: '1 second' } }
const test = await onEveryStore(tap)

/** When each of a burst of calls starts, or why it does not. */
function burst (limiters, count, time) {
  return Promise.all(Array.from({ length: count }, async (_, index) => {
    const result = await limiters[index % limiters.length].acquire('paced', 'key')
    return result.allowed ? time.elapsed() : brief(result)
  }))
}

test('a burst starts evenly spaced, and what exceeds the capacity is refused', async (t, context) => {
  const limiter = limiterFor(t, context.store, FOUR_A_SECOND)
  const starts = burst([limiter], 6, context.time)
  await context.time.advance(1000)
  t.strictSame(await starts, [0, 250, 500, 750, 1000, 'queue-full 250'])
  t.strictSame(leftovers(limiter, context), [])
})

test('limiters that share a store share one line and one capacity', async (t, { store, time }) => {
  const starts = burst([limiterFor(t, store, FOUR_A_SECOND), limiterFor(t, store, FOUR_A_SECOND)], 6, time)
  await time.advance(1000)
  t.strictSame(await starts, [0, 250, 500, 750, 1000, 'queue-full 250'])
})

test('a pace of several a millisecond is kept', async (t, { store, time }) => {
  const starts = burst([limiterFor(t, store, { paced: { algorithm: 'leaky-bucket', max: 2500, timeWindow: 1000 } })], 8, time)
  await time.advance(2)
  t.strictSame(await starts, [0, 0, 0, 1, 1, 2, 2, 2])
})

test('those behind an aborted waiter move up', async (t, { store, time }) => {
  const { log, calls, start } = callers(limiterFor(t, store, FOUR_A_SECOND), time)
  for (const name of 'abcde') await start(name, 'paced')
  await calls.b.abort()
  await calls.d.abort()
  await time.advance(1000)
  t.strictSame(log, ['a at 0', 'b aborted at 0', 'd aborted at 0', 'c at 250', 'e at 500'])
})

test('the line moves on a second after the turn of a waiter whose process has died', async (t, { store, time }) => {
  const { log, start } = callers(limiterFor(t, store, FOUR_A_SECOND), time)
  await start('a', 'paced')
  // A limiter whose timers never fire leaves its ticket behind, as a dead process does.
  const dying = createLimiter({ policies: FOUR_A_SECOND, store })
  const { setTimeout } = globalThis
  globalThis.setTimeout = callback => setTimeout(callback, 1e9)
  dying.acquire('paced', 'key')
  await time.settle()
  globalThis.setTimeout = setTimeout
  t.teardown(() => dying.close())
  t.has(dying.stats().paced, { waiting: 1 })
  for (const name of 'bc') await start(name, 'paced')
  await time.advance(3000)
  t.strictSame(log, ['a at 0', 'b at 1500', 'c at 1749'])
})

test('waiters for two buckets, in different lines, do not keep waking each other', async (t, { store, time }) => {
  const slow = { algorithm: 'leaky-bucket', max: 2, timeWindow: 1000 }
  const { log, start } = callers(limiterFor(t, store, { ...FOUR_A_SECOND, slow }), time)
  await start('a', ['paced', 'slow'])
  await start('b', ['paced', 'slow'])
  await start('c', 'paced', { cost: 3 })
  await start('d', ['paced', 'slow'])
  await start('e', 'slow')
  await time.advance(3000)
  t.strictSame(log, ['a at 0', 'c at 250', 'e at 500', 'd at 1000', 'b at 1500'])
})

for (const stallMs of [900, 5000]) {
  test(`waiters do not clump after a stall of ${stallMs} ms`, async (t, { store, time }) => {
    const starts = burst([limiterFor(t, store, FOUR_A_SECOND)], 4, time)
    await time.settle()
    time.set(Date.now() + stallMs)
    await time.advance(0)
    await time.advance(1000)
    const [, first, second, third] = await starts
    t.equal(first, stallMs)
    t.ok([249, 250].includes(second - first), 'a late start makes up a millisecond at most')
    t.equal(third - second, 250)
  })
}

test('timers that fire late do not slow the pace', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { paced: { algorithm: 'leaky-bucket', max: 500, timeWindow: 1000 } })
  // Batches that leave before the store has learnt Redis's clock are sent again, and a later one may pass them.
  await limiter.peek('paced', 'key')
  const starts = burst([limiter], 251, time)
  await time.settle()
  for (let step = 0; step < 25; step++) {
    time.set(Date.now() + 20)
    await time.advance(0)
  }
  t.equal((await starts).at(-1), 500)
})

/** The log of a bucket that books each request's turn as it arrives. Times are in parts of 1 ms / `max`. */
function schedule ({ max, timeWindow, capacity }, arrivals) {
  const booked = []
  let freeAt = 0
  return arrivals.map(({ name, at, cost }) => {
    if (cost > Math.max(max, capacity)) return `${name} cost at ${at}`
    const waiting = booked.reduce((sum, turn) => sum + (turn.start > at ? turn.cost : 0), 0)
    const turn = Math.max(freeAt, at * max)
    const start = Math.floor(turn / max)
    if (start > at && waiting + cost > capacity) return `${name} queue-full at ${at}`
    freeAt = turn + cost * timeWindow
    booked.push({ start, cost })
    return `${name} at ${start}`
  })
}

test('each request starts when its model says', (t, context) => holds(t, context.kind === 'memory' ? 100 : 25, {
  policy: fc.record({ algorithm: fc.constant('leaky-bucket'), max: between(1, 7), timeWindow: between(1, 100), capacity: fc.nat(9) }),
  steps: listOf(fc.record({ pause: fc.oneof(fc.constant(0), fc.nat(40)), cost: fc.oneof(fc.constant(1), between(1, 5)) }), 25)
}, async ({ policy, steps }) => {
  const { time, newStore } = context
  const limiter = createLimiter({ policies: { paced: policy }, store: newStore() })
  const { log, start } = callers(limiter, time)
  const arrivals = []
  for (const [index, { pause, cost }] of steps.entries()) {
    await time.advance(pause)
    arrivals.push({ name: `r${index}`, at: time.elapsed(), cost })
    await start(`r${index}`, 'paced', { cost })
  }
  await time.advance(20 * policy.timeWindow)
  const left = leftovers(limiter, context)
  await limiter.close()
  assert.deepEqual(log.toSorted(), schedule(policy, arrivals).sort())
  assert.deepEqual(left, [])
}))
