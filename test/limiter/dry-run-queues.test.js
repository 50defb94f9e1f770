// A dry run reports the refusals that the real policy would give, and no others.
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { leftovers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const QUEUES = {
  'a leaky bucket': { algorithm: 'leaky-bucket', max: 1, timeWindow: 1000, capacity: 4 },
  'a window with a queue': { max: 1, timeWindow: 1000, queue: { max: 4 } },
  'a token bucket with a queue': { algorithm: 'token-bucket', max: 1, timeWindow: 1000, queue: { max: 4 } },
  'a slot with a queue': { algorithm: 'concurrency', max: 1, queue: { max: 4 } }
}

for (const [name, policy] of Object.entries(QUEUES)) {
  for (const [count, refusals] of [[5, []], [7, ['queue-full', 'queue-full']]]) {
    test(`a dry run of ${name} reports ${refusals.length} of ${count} at once, and delays none`, async (t, context) => {
      const limiter = limiterFor(t, context.store, { tried: { ...policy, dryRun: true } })
      const reasons = []
      limiter.on('rejected', ({ reason, dryRun }) => reasons.push(dryRun && reason))
      const results = await Promise.all(Array.from({ length: count }, () => limiter.acquire('tried', 'key')))
      t.ok(results.every(({ allowed }) => allowed))
      await context.time.advance(5000)
      for (const result of results) await result.release()
      await context.time.advance(20_000)
      t.strictSame(reasons, refusals)
      t.strictSame(leftovers(limiter, context), [])
    })
  }
}

for (const queue of [{ max: 3 }, { max: 50, maxWait: 250 }, { max: 3, order: 'newest-first' }]) {
  test(`a dry run of slots with the queue ${JSON.stringify(queue)} refuses whom enforcement does`, async (t, context) => {
    const policy = { algorithm: 'concurrency', max: 2, queue }
    const limiter = limiterFor(t, context.store, { tried: { ...policy, dryRun: true }, enforced: policy })
    const refusals = { tried: [], enforced: [] }
    limiter.on('rejected', ({ policy, request, reason }) => refusals[policy].push(`${request} ${reason}`))
    for (let request = 0; request < 30; request++) {
      for (const name of Object.keys(refusals)) {
        limiter.acquire(name, 'key', { request }).then(({ release }) => setTimeout(release, 83 + 31 * (request % 3)))
      }
      await context.time.advance(20)
    }
    await context.time.advance(1000)
    t.ok(refusals.enforced.length >= 10)
    t.strictSame(refusals.tried, refusals.enforced)
    t.strictSame(leftovers(limiter, context), [])
  })
}

test('close frees the slots that a dry run still holds for a request that has ended', async (t, context) => {
  const limiter = limiterFor(t, context.store, { tried: { ...QUEUES['a slot with a queue'], dryRun: true } })
  const results = [await limiter.acquire('tried', 'key'), await limiter.acquire('tried', 'key')]
  await context.time.advance(1000)
  for (const { release } of results) await release()
  await context.time.settle()
  t.has(limiter.stats().tried, { inFlight: 1 })
  await limiter.close()
  await context.time.settle()
  t.strictSame(leftovers(limiter, context), [])
})
