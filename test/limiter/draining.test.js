import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, callers, leftovers } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const POLICIES = {
  'a window': { max: 1, timeWindow: 1000, queue: { max: 5 } },
  'a leaky bucket': { algorithm: 'leaky-bucket', max: 1, timeWindow: 1000, capacity: 5 }
}

for (const [name, api] of Object.entries(POLICIES)) {
  for (const [drainTime, closedAt, rest] of [['2.5 s', 2500, 'd closed at 2500'], ['1 minute', 3000, 'd at 3000']]) {
    test(`close serves the waiters of ${name} for up to ${drainTime}`, async (t, context) => {
      const { store, time } = context
      const limiter = createLimiter({ policies: { api }, store, drainTime })
      const { start, log, calls } = callers(limiter, time)
      for (const name of 'abcd') await start(name, 'api')
      const closed = Promise.all([limiter.close(), limiter.close()]).then(time.elapsed)
      await start('late', 'api')
      await time.advance(closedAt)
      t.equal(await closed, closedAt)
      t.strictSame(log, ['a at 0', 'late closed at 0', 'b at 1000', 'c at 2000', rest])
      t.equal(brief(calls.late.result), 'closed 1000')
      t.strictSame(leftovers(limiter, context), [])
    })
  }
}

test('with nobody waiting, close does not wait', async (t, context) => {
  const limiter = createLimiter({ policies: { api: POLICIES['a window'] }, store: context.store, drainTime: '1 minute' })
  await limiter.acquire('api', 'key')
  await limiter.close()
  t.strictSame(leftovers(limiter, context), [])
})

tap.test('drainTime is 0 or a duration, at the top level', async t => {
  const api = POLICIES['a window']
  t.doesNotThrow(() => createLimiter({ policies: { api }, drainTime: 0 }))
  for (const drainTime of [-1, '5', 'soon']) t.throws(() => createLimiter({ policies: { api }, drainTime }), /options.drainTime/)
  t.throws(() => createLimiter({ policies: { api: { ...api, drainTime: 5 } } }), /top level/)
})
