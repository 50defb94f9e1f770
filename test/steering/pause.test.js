import tap from 'tap'
import { everyAlgorithm } from '../helpers/redis-apps.js'
import { onEveryStore } from '../helpers/stores.js'
import { brief, callers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

const twoLimiters = (t, store, policies) => [limiterFor(t, store, policies), limiterFor(t, store, policies)]

test('nothing starts on a paused key, and a shorter pause changes nothing', async (t, { store, time }) => {
  const policies = everyAlgorithm(5)
  const [one, other] = twoLimiters(t, store, policies)
  for (const name of Object.keys(policies)) {
    await one.pause(name, 'key', '10 seconds')
    await other.pause(name, 'key', '1 second')
    await time.advance(4000)
    t.equal(brief(await other.tryAcquire(name, 'key')), 'limit 6000', name)
    t.match(await other.tryAcquire(name, 'another key'), { allowed: true })
    await time.advance(6000)
    t.match(await other.tryAcquire(name, 'key'), { allowed: true })
  }
})

test('a refusal tells the longer of the pause and the limit', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api: { max: 1, timeWindow: '1 minute' } })
  await limiter.tryAcquire('api', 'key')
  await limiter.pause('api', 'key', '10 seconds')
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'limit 60000')
  await limiter.pause('api', 'key', '2 minutes')
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'limit 120000')
})

for (const [name, policy] of Object.entries({
  window: { max: 1, timeWindow: 1000, queue: { max: 5 } },
  'leaky bucket': { algorithm: 'leaky-bucket', max: 1, timeWindow: 1000, capacity: 5 }
})) {
  test(`the waiters of a ${name} keep their places through a long pause from another process`, async (t, { store, time }) => {
    const [one, other] = twoLimiters(t, store, { api: policy })
    const { start, log } = callers(one, time)
    for (const name of 'abc') await start(name, 'api')
    await other.pause('api', 'key', '2 minutes')
    await time.advance(5000)
    await start('d', 'api')
    await time.advance(120_000)
    t.strictSame(log, ['a at 0', 'b at 120000', 'c at 121000', 'd at 122000'])
  })
}

test('a slot that is released in a pause is given out at its end', async (t, { store, time }) => {
  const [one, other] = twoLimiters(t, store, { api: { algorithm: 'concurrency', max: 1, leaseTime: '1 hour', queue: { max: 5 } } })
  const { start, log, calls } = callers(one, time)
  for (const name of 'ab') await start(name, 'api')
  await other.pause('api', 'key', '1 minute')
  await calls.a.release()
  await time.advance(61_000)
  t.strictSame(log, ['a at 0', 'b at 60000'])
})

test("a waiter's own maxWait holds in a pause", async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { max: 1, timeWindow: 1000, queue: { max: 5, maxWait: '5 seconds' } } })
  const { start, log } = callers(limiter, time)
  await limiter.pause('api', 'key', '1 minute')
  await start('a', 'api')
  await time.advance(5000)
  t.match(log, [/^a (limit|queue-timeout) at/])
})

test('a pause is no lockout, and neither ends the other', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { max: 5, timeWindow: 1000, block: { duration: '1 hour' } } })
  const blocked = []
  limiter.on('blocked', ({ key }) => blocked.push(key))
  await limiter.pause('api', 'key', '10 seconds')
  for (let round = 0; round < 3; round++) t.equal(brief(await limiter.tryAcquire('api', 'key')), 'limit 10000')
  t.strictSame([blocked, (await limiter.peek('api', 'key')).blockedMs], [[], 0])

  await limiter.block('api', 'key', '2 seconds')
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'blocked 10000')
  await time.advance(2000)
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'limit 8000')
  await limiter.block('api', 'key', '1 minute')
  await limiter.pause('api', 'key', '9 seconds')
  await time.advance(10_000)
  t.equal(brief(await limiter.tryAcquire('api', 'key')), 'blocked 50000')
})
