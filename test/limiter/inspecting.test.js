// `peek`, `usage`, `list` of one key, and `policies`.
import { createStore, MemoryStore } from 'fastify-limiter'
import tap from 'tap'
import { mapBackend, onEveryStore } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const api = { max: 4, timeWindow: 1000 }
const answerOf = ({ retryAfterMs, reason }) => ({ retryAfterMs, reason })

const POLICIES = {
  ...Object.fromEntries(['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket']
    .map(algorithm => [algorithm, { algorithm, ...api, cost: 3 }])),
  calendar: { algorithm: 'calendar-window', period: 'day', max: 4, cost: 3 },
  slots: { algorithm: 'concurrency', max: 4, cost: 3 },
  queued: { ...api, cost: 3, queue: { max: 3 } },
  tooCostly: { ...api, cost: 5 }
}

test('peek says what tryAcquire is told next', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, POLICIES)
  for (const name of Object.keys(POLICIES)) {
    const steps = {
      unused: () => {},
      spent: () => time.advance(100),
      'behind a waiter': () => { limiter.acquire(name, 'key') },
      paused: () => limiter.pause(name, 'key', 5000),
      blocked: () => limiter.block(name, 'key', 9000)
    }
    for (const [state, reach] of Object.entries(steps)) {
      await reach()
      await time.settle()
      t.strictSame(answerOf(await limiter.peek(name, 'key')), answerOf(await limiter.tryAcquire(name, 'key')), `${name}, ${state}`)
    }
  }
})

test('usage gives a peek of each policy, wherever it is stored', async (t, { store }) => {
  const limiter = limiterFor(t, store, {
    api,
    site: { ...api, store: new MemoryStore() },
    flood: { ...api, store: 'memory' },
    free: { ...api, max: () => Infinity }
  })
  const uses = ['api', 'free', { policy: 'site', key: 'all', cost: 2 }, 'flood']
  await limiter.acquire(uses, 7, { cost: 4 })
  await limiter.charge('site', 'all', 1)
  const common = { max: 4, resetMs: 1000, retryAfterMs: 1000, reason: 'limit', queued: 0, blockedMs: 0, degraded: false }
  t.strictSame(await limiter.usage(uses, 7), [
    { ...common, policy: 'api', key: '7', used: 4, remaining: 0 },
    { ...await limiter.peek('free', 7), policy: 'free', key: '7' },
    { ...common, policy: 'site', key: 'all', used: 3, remaining: 1 },
    { ...common, policy: 'flood', key: '7', used: 4, remaining: 0 }
  ])
})

tap.test("usage hands a request to the limits' functions, but not to cost", async t => {
  const limiter = limiterFor(t, undefined, { api: { ...api, max: ({ plan }) => plan, cost: ({ body }) => body.tokens } })
  t.has(await limiter.usage({ policy: 'api', key: 'key' }, { plan: 9 }), [{ key: 'key', max: 9, retryAfterMs: 0 }])
  await t.rejects(limiter.usage('api', { plan: 9 }), /the key is an object/)
  await t.rejects(limiter.usage('api', null), /the key is null/)
})

test('list finds one key, also in its stored form, without a request', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api: { ...api, max: ({ plan }) => plan } })
  for (const key of ['plain', 'für']) await limiter.acquire('api', key, { request: { plan: 9 } })
  const [plain, hashed] = await limiter.list('api')
  for (const [key, found] of [['plain', [plain]], ['für', [hashed]], [hashed.key, [hashed]], ['unused', []]]) {
    t.strictSame(await limiter.list('api', { key }), found)
  }
})

tap.test('policies gives each as it was written', async t => {
  const store = createStore(mapBackend())
  const limiter = limiterFor(t, undefined, {
    api: { max: '5', timeWindow: '1 minute', cost: () => 1, block: { duration: '1s' }, dryRun: true },
    slots: { algorithm: 'concurrency', max: () => 2, adaptive: { min: 2 }, queue: { max: 3, maxWait: '2s', fairBy: () => 'a' }, store }
  })
  t.strictSame(limiter.policies(), [{
    name: 'api',
    algorithm: 'fixed-window',
    mode: 'dry-run',
    shared: false,
    limits: { max: 5, timeWindow: 60_000, cost: 'per-request' },
    queue: undefined,
    block: { duration: 1000 },
    routes: []
  }, {
    name: 'slots',
    algorithm: 'concurrency',
    mode: 'enforce',
    shared: true,
    limits: { max: 'per-request', adaptive: { min: 2 } },
    queue: { max: 3, maxWait: 2000, fairBy: 'per-request' },
    block: undefined,
    routes: []
  }])
})
