import Fastify from 'fastify'
import plugin from 'fastify-limiter'
import tap from 'tap'
import { until } from '../helpers/redis-server.js'
import { onEveryStore } from '../helpers/stores.js'
import { callers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

const queued = queue => ({ api: { max: 1, timeWindow: 1000, queue } })

for (const [order, expected] of [['oldest-first', 'cebdf'], ['newest-first', 'ecdbf']]) {
  test(`higher goes first, and ${order} holds among equals`, async (t, { store, time }) => {
    const { start, log } = callers(limiterFor(t, store, queued({ max: 9, order })), time)
    for (const [name, priority] of Object.entries({ a: 0, b: undefined, c: 1.5, d: 0, e: 1.5, f: -1 })) await start(name, 'api', { priority })
    await time.advance(5000)
    t.strictSame(log, [...`a${expected}`].map((name, place) => `${name} at ${place * 1000}`))
  })
}

test('in a full queue a newcomer pushes out only a lower priority', async (t, { store, time }) => {
  const { start, log } = callers(limiterFor(t, store, queued({ max: 2 })), time)
  for (const [name, priority] of Object.entries({ a: 0, b: 0, c: 0, d: 0, e: 1, f: 1, g: 1 })) await start(name, 'api', { priority })
  await time.advance(2000)
  t.strictSame(log, ['a at 0', 'd queue-full at 0', 'c queue-evicted at 0', 'b queue-evicted at 0', 'g queue-full at 0', 'e at 1000', 'f at 2000'])
})

test("the option beats the policy's function, whose result is checked", async (t, { store, time }) => {
  const limiter = limiterFor(t, store, queued({ max: 9, priority: async job => job.rank }))
  const { start, log } = callers(limiter, time)
  await start('a', 'api', { request: { rank: 0 } })
  await start('b', 'api', { request: { rank: 5 }, priority: 1 })
  await start('c', 'api', { request: { rank: 2 } })
  await time.advance(2000)
  t.strictSame(log, ['a at 0', 'c at 1000', 'b at 2000'])
  await t.rejects(limiter.acquire('api', 'key', { request: { rank: 'high' } }), { code: 'FST_LIMITER_INVALID_RESULT', message: /queue.priority/ })
  await t.rejects(limiter.acquire('api', 'key'), { code: 'FST_LIMITER_NEEDS_REQUEST' })
})

test('a call that cannot wait needs no request for the priority', async (t, { store }) => {
  const limiter = limiterFor(t, store, queued({ max: 9, priority: job => job.rank }))
  t.match(await limiter.tryAcquire('api', 'key'), { allowed: true })
  t.match(await limiter.peek('api', 'key'), { used: 1 })
})

test('paying customers leave the queue of a route first', async (t, { store, time }) => {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, { store, policies: queued({ max: 9, priority: request => Number(request.query.plan === 'pro') }) })
  const served = []
  app.get('/', { config: { rateLimit: 'api' } }, async request => served.push(request.query.plan))
  await app.inject('/?plan=first')
  const responses = []
  for (const plan of ['free', 'pro']) {
    responses.push(app.inject(`/?plan=${plan}`).then(({ statusCode }) => statusCode))
    await until(() => app.limiter.stats().api.waiting === responses.length)
  }
  await time.advance(2000)
  t.strictSame([await Promise.all(responses), served], [[200, 200], ['first', 'pro', 'free']])
})
