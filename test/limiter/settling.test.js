import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

/** Sends one request of cost 2, in whose handler `work` runs, and gives what remains of 10 after it. */
async function remainingAfter (t, { store, time }, policy, work) {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(limiter, { store, policies: { tokens: { max: 10, timeWindow: 1000, cost: 2, keyGenerator: () => 'key', ...policy } } })
  app.get('/', { config: { rateLimit: 'tokens' } }, async request => {
    await work({
      pause: milliseconds => time.set(Date.now() + milliseconds),
      settle: cost => request.rateLimit.settle('tokens', cost),
      otherSpends: cost => app.limiter.acquire('tokens', 'key', { cost })
    })
    return 'done'
  })
  t.equal((await app.inject('/')).body, 'done')
  await time.settle()
  return (await app.limiter.peek('tokens', 'key')).remaining
}

for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter']) {
  test(`${algorithm} gives back what settle added later, with the rest`, async (t, context) => {
    t.equal(await remainingAfter(t, context, { algorithm, countWhen: () => false }, async ({ pause, settle, otherSpends }) => {
      await otherSpends(1)
      pause(300)
      await settle(5)
      pause(300)
      settle(8)
    }), 9)
  })

  test(`${algorithm} settles down after settling up`, async (t, context) => {
    t.equal(await remainingAfter(t, context, { algorithm }, async ({ pause, settle }) => {
      pause(300)
      await settle(9)
      await settle(6)
      await settle(1)
    }), 9)
  })
}

for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log']) {
  test(`${algorithm} takes from a later window only what settle charged to it`, async (t, context) => {
    t.equal(await remainingAfter(t, context, { algorithm, countWhen: () => false }, async ({ pause, settle, otherSpends }) => {
      pause(1000)
      await otherSpends(4)
      await settle(5)
    }), 6)
  })
}

test('an overdraft of more years than a date can hold is no store error', async (t, { store }) => {
  for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket']) {
    const app = Fastify()
    t.teardown(() => app.close())
    await app.register(limiter, { store, algorithm, max: 1000, timeWindow: '1 day', block: { duration: 1, after: 5 } })
    app.get('/', request => request.rateLimit.settle('default', 1e15).then(() => 'done'))
    await app.inject('/')
    const { allowed, degraded, resetMs, retryAfterMs } = await app.limiter.tryAcquire('default', '127.0.0.1')
    t.same({ allowed, degraded }, { allowed: false, degraded: false }, algorithm)
    t.ok([resetMs, retryAfterMs].every(wait => wait > 0 && new Date(Date.now() + wait).getFullYear() < 4000), algorithm)
  }
})

for (const [name, fields] of Object.entries({ fixed: { timeWindow: 1000 }, calendar: { algorithm: 'calendar-window', period: 'day' } })) {
  test(`a dry run of a ${name} window counts and settles beyond its limit`, async (t, { store }) => {
    const limiter = limiterFor(t, store, { tried: { ...fields, max: 10, dryRun: true } })
    for (const [cost, actualCost] of [[8, 8], [8, 300], [100, 42], [0, 150]]) {
      await (await limiter.acquire('tried', 'key', { cost })).settle('tried', actualCost)
    }
    t.has(await limiter.list('tried'), [{ key: 'key', used: 500 }])
    t.has(limiter.stats().tried, { allowed: 1, dryRunRejected: 3 })
  })
}
