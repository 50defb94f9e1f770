import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, callers, leftovers, limiterFor } from '../helpers/timeline.js'

const DAY = 86_400_000
const onePerSecond = queue => ({ max: 1, timeWindow: 1000, queue })
const test = await onEveryStore(tap)

/** Runs `body` on a limiter with these policies, then checks the callers' log, and that nothing is left. */
function scenario (name, { maxWaiting, ...policies }, body, expectedLog) {
  test(name, async (t, context) => {
    const { store, time } = context
    const limiter = limiterFor(t, store, policies, { maxWaiting })
    const { log, calls, start } = callers(limiter, time)
    const startEach = async (names, ...rest) => { for (const name of names) await start(name, ...rest) }
    await body({ t, time, limiter, log, calls, start, startEach })
    await time.settle()
    t.strictSame(log, expectedLog)
    t.strictSame(leftovers(limiter, context), [])
  })
}

scenario('oldest first: served in order, and the newcomer to a full queue is refused', {
  api: onePerSecond({ max: 2 })
}, async ({ t, time, limiter, calls, startEach }) => {
  await startEach('abcd', 'api')
  t.equal(brief(calls.d.result), 'queue-full 1000')
  t.equal((await limiter.peek('api', 'key')).queued, 2)
  await time.advance(2000)
  t.has(limiter.stats().api, { allowed: 3, rejected: 1, queued: 2, waitMs: 3000 })
}, ['a at 0', 'd queue-full at 0', 'b at 1000', 'c at 2000'])

scenario('newest first: the oldest waiter makes room', { api: onePerSecond({ max: 2, order: 'newest-first' }) }, async ({ t, time, limiter, startEach }) => {
  const evictions = []
  limiter.on('evicted', event => evictions.push(event))
  await startEach('abcd', 'api')
  await time.advance(2000)
  t.strictSame(evictions, [{ policy: 'api', key: 'key', from: 'queue' }])
  t.has(limiter.stats().api, { rejected: 1, evictedWaiters: 1 })
}, ['a at 0', 'b queue-evicted at 0', 'd at 1000', 'c at 2000'])

scenario('a cost that the queue could never hold evicts nobody', {
  api: { max: 3, timeWindow: 1000, queue: { max: 2, order: 'newest-first' } }
}, async ({ time, start }) => {
  for (const [name, cost] of [['a', 3], ['b', 1], ['c', 3], ['d', 4]]) await start(name, 'api', { cost })
  await time.advance(1000)
}, ['a at 0', 'c queue-full at 0', 'd cost at 0', 'b at 1000'])

scenario('a small request does not pass a large one, but starts as soon as that leaves', {
  api: { max: 3, timeWindow: 1000, queue: { max: 5 } }
}, async ({ t, time, limiter, calls, start }) => {
  for (const [name, cost] of [['a', 2], ['large', 2], ['small', 1], ['free', 0]]) await start(name, 'api', { cost })
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'limit 1000')
  await time.advance(100)
  await calls.large.abort()
  t.has(await limiter.peek('api', 'key'), { remaining: 0, queued: 0 })
}, ['a at 0', 'free at 0', 'large aborted at 100', 'small at 100'])

scenario('a head that times out lets the next one start', {
  api: { max: 3, timeWindow: 1000, queue: { max: 5, maxWait: 300 } }
}, async ({ t, time, log, calls, start }) => {
  await start('a', 'api', { cost: 2 })
  await start('large', 'api', { cost: 2 })
  await time.advance(100)
  await start('small', 'api')
  await time.advance(200)
  t.equal(brief(calls.large.result), 'queue-timeout 700')
  // The two are answered at one instant, in either order.
  log.push(...log.splice(1).sort())
}, ['a at 0', 'large queue-timeout at 300', 'small at 300'])

scenario('an aborted waiter frees its place and spends nothing', { api: onePerSecond({ max: 2 }) }, async ({ time, calls, start, startEach }) => {
  await startEach('abc', 'api')
  await calls.c.abort()
  await start('d', 'api')
  await time.advance(2000)
}, ['a at 0', 'c aborted at 0', 'b at 1000', 'd at 2000'])

scenario('maxWait is the window and 30 s, or 30 s without a window', {
  slow: { algorithm: 'token-bucket', max: 100, refill: 1, timeWindow: 1000, cost: 100, queue: { max: 100 } },
  slots: { algorithm: 'concurrency', max: 1, queue: { max: 1 } }
}, async ({ t, time, calls, startEach }) => {
  await startEach('ab', 'slow')
  await startEach('cd', 'slots')
  await time.advance(31_000)
  t.equal(brief(calls.d.result), 'queue-timeout -')
  await calls.c.release()
}, ['a at 0', 'c at 0', 'd queue-timeout at 30000', 'b queue-timeout at 31000'])

scenario('a wait may be longer than the longest timer', { api: { max: 1, timeWindow: 40 * DAY, queue: { max: 1 } } }, async ({ time, startEach }) => {
  await startEach('ab', 'api')
  await time.advance(40 * DAY)
}, ['a at 0', `b at ${40 * DAY}`])

scenario('maxWaiting caps the waiters of all keys and policies', {
  maxWaiting: 2, api: onePerSecond({ max: 5 }), paced: { algorithm: 'leaky-bucket', max: 1, timeWindow: 1000 }
}, async ({ time, startEach }) => {
  await startEach('ab', 'api', { key: 'one' })
  await time.advance(10)
  await startEach('cde', 'api', { key: 'two' })
  await startEach('fg', 'paced')
  await time.advance(1000)
}, ['a at 0', 'c at 10', 'e queue-full at 10', 'f at 10', 'g queue-full at 10', 'b at 1000', 'd at 1010'])

scenario("at maxWaiting, newest first evicts only the key's own waiters", {
  maxWaiting: 1, api: onePerSecond({ max: 5, order: 'newest-first' })
}, async ({ time, startEach }) => {
  await startEach('ab', 'api', { key: 'one' })
  await startEach('cd', 'api', { key: 'two' })
  await startEach('e', 'api', { key: 'one' })
  await time.advance(1000)
}, ['a at 0', 'c at 0', 'd queue-full at 0', 'b queue-evicted at 0', 'e at 1000'])

scenario('close refuses those who wait, and those who would', {
  api: onePerSecond({ max: 5 }),
  paced: { algorithm: 'leaky-bucket', max: 2, timeWindow: 1000 }
}, async ({ t, time, limiter, calls, start, startEach }) => {
  await startEach('abc', 'api')
  await startEach('def', 'paced')
  await limiter.close()
  await start('g', 'api')
  await start('h', 'api', { key: 'other' })
  t.equal(brief(calls.b.result), 'closed -')
  await time.advance(500)
  await start('i', 'paced')
}, ['a at 0', 'd at 0', 'b closed at 0', 'c closed at 0', 'e closed at 0', 'f closed at 0', 'g closed at 0', 'h at 0', 'i at 500'])

scenario('a refund or a reset wakes the head, and a block refuses all', { api: onePerSecond({ max: 5 }) }, async ({ time, limiter, startEach }) => {
  await startEach('abcde', 'api')
  for (const change of [() => limiter.refund('api', 'key'), () => limiter.reset('api', 'key'), () => limiter.block('api', 'key', 5000)]) {
    await time.advance(10)
    await change()
  }
}, ['a at 0', 'b at 10', 'c at 20', 'd blocked at 30', 'e blocked at 30'])

scenario('a waiter holds nothing of the other policies', {
  slots: { algorithm: 'concurrency', max: 1, queue: { max: 5 } }, api: { max: 2, timeWindow: 1000 }
}, async ({ t, limiter, calls, startEach }) => {
  await startEach('abc', ['slots', 'api'])
  t.equal((await limiter.peek('api', 'key')).remaining, 1)
  await calls.a.release()
  await calls.b.release()
}, ['a at 0', 'b at 0', 'c limit at 0'])

scenario('a request that one policy refuses does not wait for another', {
  api: onePerSecond({ max: 5 }), strict: { max: 1, timeWindow: 300 }
}, async ({ startEach }) => {
  await startEach('ab', ['api', 'strict'])
}, ['a at 0', 'b limit at 0'])

scenario('a waiter keeps the limit that it came with, and a newcomer has its own', {
  api: { max: ({ max }) => max, timeWindow: 1000, queue: { max: 5 } }
}, async ({ time, start }) => {
  for (const [name, max] of [['a', 1], ['b', 1], ['c', 2], ['d', 2]]) await start(name, 'api', { request: { max } })
  await time.advance(2000)
}, ['a at 0', 'b at 1000', 'c at 1000', 'd at 2000'])

const twoQueues = { slots: { algorithm: 'concurrency', max: 1, queue: { max: 5 } }, api: onePerSecond({ max: 5 }) }

scenario('waiters keep their order from one queue to another', twoQueues, async ({ time, calls, startEach }) => {
  await startEach('abc', ['api', 'slots'])
  await calls.a.release()
  await time.advance(2500)
  await calls.b.release()
  await calls.c.release()
}, ['a at 0', 'b at 1000', 'c at 2500'])

scenario('at maxWaiting, a waiter may still move to another queue', { maxWaiting: 1, ...twoQueues }, async ({ time, calls, startEach }) => {
  await startEach('ab', ['api', 'slots'])
  await calls.a.release()
  await time.advance(1000)
  await calls.b.release()
}, ['a at 0', 'b at 1000'])

scenario('maxWait counts the time spent in other queues', { ...twoQueues, api: onePerSecond({ max: 5, maxWait: 600 }) }, async ({ time, calls, startEach }) => {
  await startEach('ab', ['api', 'slots'])
  await time.advance(400)
  await calls.a.release()
  await time.advance(600)
}, ['a at 0', 'b queue-timeout at 600'])

scenario('a refusal by the queue counts towards a lockout', {
  api: { ...onePerSecond({ max: 1, maxWait: 100 }), block: { duration: 5000 } }
}, async ({ t, time, calls, start, startEach }) => {
  await startEach('ab', 'api')
  await time.advance(2000)
  t.equal(brief(calls.b.result), 'queue-timeout 5000')
  await start('c', 'api')
}, ['a at 0', 'b queue-timeout at 100', 'c blocked at 2000'])

test('a burst in one turn fills the queue exactly, and in order', async (t, context) => {
  const limiter = limiterFor(t, context.store, { api: { max: 2, timeWindow: 1000, queue: { max: 3 } } })
  const burst = Array.from({ length: 7 }, () => limiter.acquire('api', 'key').then(result => `${brief(result)} at ${context.time.elapsed()}`))
  await context.time.advance(2000)
  t.strictSame(await Promise.all(burst), [
    'ok 1 at 0', 'ok 0 at 0', 'ok 1 at 1000', 'ok 0 at 1000', 'ok 1 at 2000', 'queue-full 1000 at 0', 'queue-full 1000 at 0'
  ])
  t.strictSame(leftovers(limiter, context), [])
})
