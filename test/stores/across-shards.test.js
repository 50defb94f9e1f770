import { MemoryStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { callers, limiterFor } from '../helpers/timeline.js'

tap.test('a request that waits in one store has a ticket in a leaky bucket of another', async t => {
  const time = fakeTime(t)
  const limiter = limiterFor(t, new MemoryStore(), {
    narrow: { max: 1, timeWindow: 1000, queue: { max: 9 } },
    paced: { algorithm: 'leaky-bucket', max: 2, timeWindow: 1000, capacity: 2, store: new MemoryStore() }
  })
  const { log, calls, start } = callers(limiter, time)
  for (const name of 'abc') await start(name, ['narrow', 'paced'])
  await start('d', 'paced')
  await calls.c.abort()
  t.strictSame(log, ['a at 0', 'd queue-full at 0', 'c aborted at 0'])
  t.has(await limiter.peek('paced', 'key'), { used: 2 }, 'the other waiter keeps its ticket')
  await time.advance(1000)
  t.equal(log.at(-1), 'b at 1000')
})
