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
      await context.time.advance(5000)
      t.strictSame(reasons, refusals)
      t.strictSame(leftovers(limiter, context), [])
    })
  }
}
