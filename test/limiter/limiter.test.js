import { AsyncLocalStorage } from 'node:async_hooks'
import { getEventListeners } from 'node:events'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, leftovers, limiterFor } from '../helpers/timeline.js'

const api = { max: 2, timeWindow: 1000 }
const slots = { algorithm: 'concurrency', max: 1, queue: { max: 5000 } }
const inMemory = (t, policies, options) => limiterFor(t, undefined, policies, options)
const test = await onEveryStore(tap)

test('a result says where the key stands', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api })
  const common = { policy: 'api', max: 2, used: 2, degraded: false }
  const { release, settle, ...admitted } = await limiter.acquire('api', 'key', { cost: 2 })
  t.strictSame(admitted, { ...common, allowed: true, remaining: 0, resetMs: 1000, retryAfterMs: 0, reason: undefined })
  await release()
  await time.advance(400)
  const { release: releaseNothing, settle: settleNothing, ...refused } = await limiter.acquire('api', 'key')
  t.strictSame(refused, { ...common, allowed: false, remaining: 0, resetMs: 600, retryAfterMs: 600, reason: 'limit' })
  await t.resolves(releaseNothing())
  await t.resolves(settleNothing('api', 1))
})

test('events and stats tell what happened', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { ...api, queue: { max: 1 } }, idle: api })
  const before = limiter.stats()
  const events = []
  for (const name of ['allowed', 'queued', 'rejected', 'blocked']) limiter.on(name, event => events.push([name, event]))
  const request = { id: 7 }
  await limiter.acquire('api', 'key', { cost: 2, request })
  limiter.acquire('api', 'key')
  await time.settle()
  await limiter.acquire('api', 'key')
  t.equal(limiter.stats().api.waiting, 1)
  await time.advance(1000)
  await limiter.block('api', 'key', '1 minute')

  const charge = { policy: 'api', key: 'key', cost: 1, request: undefined }
  const decided = { ...charge, max: 2, timeWindow: 1000, used: 2, resetMs: 1000, adjusted: undefined, waitedMs: 0, dryRun: false, degraded: false }
  t.strictSame(events, [
    ['allowed', { ...decided, cost: 2, request, remaining: 0 }],
    ['queued', charge],
    ['rejected', { ...decided, reason: 'queue-full', retryAfterMs: 1000, admitted: false }],
    ['allowed', { ...decided, used: 1, remaining: 1, waitedMs: 1000 }],
    ['blocked', { policy: 'api', key: 'key', retryAfterMs: 60_000, dryRun: false }]
  ])
  t.strictSame(limiter.stats(), { api: { ...before.api, allowed: 2, rejected: 1, queued: 1, blocked: 1, waitMs: 1000 }, idle: before.idle })
  t.strictSame(new Set(Object.values(before.api)), new Set([0]), 'a snapshot does not change')
})

test('a call that is aborted before it has its answer spends nothing, and is not reported', async (t, context) => {
  const policies = { api, slots, paced: { algorithm: 'leaky-bucket', ...api }, slow: { ...api, max: async () => 2 } }
  const limiter = limiterFor(t, context.store, policies)
  limiter.on('allowed', ({ policy }) => t.fail(`${policy} reported the call`))
  const reason = new Error('no longer needed')
  await t.rejects(limiter.acquire('api', 'key', { signal: AbortSignal.abort(reason) }), reason)

  // The memory store has answered by the time that the call returns, unless a function is async.
  for (const names of [['slow', 'slots'], ...context.kind === 'memory' ? [] : [['api', 'slots', 'paced']]]) {
    const controller = new AbortController()
    const call = limiter.acquire(names, 'key', { signal: controller.signal })
    controller.abort(reason)
    await t.rejects(call, reason)
  }
  await context.time.settle()
  for (const name of Object.keys(policies)) {
    const { max, remaining, resetMs } = await limiter.peek(name, 'key')
    t.strictSame([remaining, resetMs, limiter.stats()[name].allowed], [max, 0, 0], name)
  }
  t.strictSame(leftovers(limiter, context), [])
})

test('a call that is aborted while the store refuses it rejects all the same', async (t, { kind, store }) => {
  const limiter = limiterFor(t, store, { api })
  const controller = new AbortController()
  const call = limiter.acquire('api', 'key', { cost: 1000, signal: controller.signal })
  controller.abort('stop')
  t.equal(await call.then(({ reason }) => reason, reason => reason), kind === 'memory' ? 'cost' : 'stop')
})

test('an abort that follows the admission comes too late', async (t, context) => {
  const limiter = limiterFor(t, context.store, { slots })
  const holder = await limiter.acquire('slots', 'key')
  const controller = new AbortController()
  const waiter = limiter.acquire('slots', 'key', { signal: controller.signal })
  await context.time.settle()
  limiter.on('allowed', () => controller.abort())
  await holder.release()
  const { allowed, release } = await waiter
  t.ok(allowed)
  await release()
  t.strictSame(leftovers(limiter, context), [])
})

test('a waiter that is aborted just as its turn comes passes the slot on', async (t, context) => {
  const limiter = limiterFor(t, context.store, { slots })
  const holder = await limiter.acquire('slots', 'key')
  const controller = new AbortController()
  const aborted = limiter.acquire('slots', 'key', { signal: controller.signal })
  const next = limiter.acquire('slots', 'key')
  await context.time.settle()
  holder.release()
  controller.abort()
  await t.rejects(aborted, { name: 'AbortError' })
  await (await next).release()
  await context.time.settle()
  t.equal((await limiter.peek('slots', 'key')).remaining, 1)
  t.strictSame(leftovers(limiter, context), [])
})

test('close takes back what the store grants to a waiter that it has refused', async (t, context) => {
  const limiter = limiterFor(t, context.store, { slots })
  const holder = await limiter.acquire('slots', 'key')
  const waiter = limiter.acquire('slots', 'key')
  await context.time.settle()
  await holder.release()
  await limiter.close()
  await (await waiter).release()
  await context.time.settle()
  t.equal((await limiter.peek('slots', 'key')).remaining, 1)
  t.strictSame(leftovers(limiter, context), [])
})

test('one signal serves many calls through one listener, and its abort leaves finished ones alone', async (t, context) => {
  const limiter = limiterFor(t, context.store, { slots })
  const controller = new AbortController()
  const { signal } = controller
  const holder = await limiter.acquire('slots', 'key', { signal })
  const waiting = Promise.allSettled(Array.from({ length: 30 }, () => limiter.acquire('slots', 'key', { signal })))
  await context.time.settle()
  t.equal(getEventListeners(signal, 'abort').length, 1)
  controller.abort('stop')
  t.strictSame(await waiting, Array(30).fill({ status: 'rejected', reason: 'stop' }))
  await context.time.settle()
  t.equal((await limiter.peek('slots', 'key')).remaining, 0)
  await holder.release()
  t.strictSame(leftovers(limiter, context), [])
})

test('a waiter resumes in its own async context', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { slots })
  const context = new AsyncLocalStorage()
  const holder = await limiter.acquire('slots', 'key')
  const seen = context.run('waiter', () => limiter.acquire('slots', 'key').then(() => context.getStore()))
  await time.settle()
  context.run('holder', () => holder.release())
  t.equal(await seen, 'waiter')
  context.disable()
})

test('listeners may call the limiter', async (t, context) => {
  const limiter = limiterFor(t, context.store, { api: { ...api, cost: 2, queue: { max: 4 } } })
  await limiter.acquire('api', 'key')
  const reset = () => limiter.reset('api', 'key')
  limiter.on('queued', reset)
  t.equal(brief(await limiter.acquire('api', 'key')), 'ok 0')
  limiter.off('queued', reset).on('queued', () => limiter.close())
  t.equal(brief(await limiter.acquire('api', 'key')), 'closed -')
  t.strictSame(leftovers(limiter, context), [])
})

tap.test('thousands of waiters are served by one release', async t => {
  const limiter = inMemory(t, { slots: { ...slots, max: 5000 } })
  const holder = await limiter.acquire('slots', 'key', { cost: 5000 })
  const order = []
  const waiting = Array.from({ length: 5000 }, (_, index) => limiter.acquire('slots', 'key').then(() => order.push(index)))
  await holder.release()
  await Promise.all(waiting)
  t.ok(order.every((index, position) => index === position))
  t.has(limiter.stats().slots, { inFlight: 5000, waiting: 0 })
})

tap.test('a listener that fails is logged, and breaks nothing', async t => {
  const logged = []
  const logger = { info () {}, warn () {}, error: ({ err }) => logged.push(err.message) }
  const limiter = inMemory(t, { api }, { logger })
  let heard = 0
  const count = () => heard++
  limiter
    .on('allowed', () => { throw new Error('thrown') })
    .on('allowed', () => Promise.reject(new Error('rejected')))
    .on('allowed', count)
    .on('allowed', count)
  t.has(await limiter.acquire('api', 'key'), { allowed: true })
  t.strictSame(logged, ['thrown', 'rejected'])
  await limiter.off('allowed', count).acquire('api', 'key')
  t.equal(heard, 1)
})

tap.test("a policy's functions get the request and the key", async t => {
  const seen = []
  const giving = value => (...args) => {
    seen.push(args)
    return value
  }
  const limiter = inMemory(t, {
    plan: {
      algorithm: 'token-bucket', allowList: giving(false), max: giving(Promise.resolve(9)), timeWindow: giving('1 hour'), refill: giving(1), cost: giving(4)
    }
  })
  const request = {}
  t.has(await limiter.acquire('plan', 42, { request }), { max: 9, remaining: 5, resetMs: 4 * 3_600_000 })
  t.strictSame(seen, Array(5).fill([request, 42]))
})

tap.test('one client is one key, however it is written', async t => {
  const limiter = inMemory(t, { api: { max: 9, timeWindow: '1 hour' } })
  for (const spellings of [[0, '0', 0n], ['192.0.2.1', '::ffff:192.0.2.1', '::ffff:c000:201'], ['2001:db8::1', '2001:DB8:0:0::2', '2001:db8::']]) {
    const results = await Promise.all(spellings.map(key => limiter.acquire('api', key)))
    t.strictSame(results.map(brief), ['ok 8', 'ok 7', 'ok 6'])
  }
})

tap.test('an exempt key spends nothing', async t => {
  const limiter = inMemory(t, { listed: { ...api, allowList: ['admin', '10.0.0.0/8'] }, unlimited: { ...api, max: () => Infinity } })
  for (const [policy, key] of [['listed', 'admin'], ['listed', '10.1.2.3'], ['unlimited', 'key']]) {
    t.has(await limiter.acquire(policy, key, { cost: 99 }), { allowed: true, policy, max: Infinity, remaining: Infinity })
  }
  t.has(await limiter.acquire('listed', '11.1.2.3'), { remaining: 1 })
  t.has(await limiter.peek('unlimited', 'key'), { remaining: Infinity })
})

tap.test('a bad call rejects with its cause, and spends nothing', async t => {
  const limiter = inMemory(t, {
    api,
    slots,
    paced: { algorithm: 'leaky-bucket', ...api },
    noMax: { ...api, max: () => undefined },
    halfCost: { ...api, cost: async () => 0.5 },
    noUnit: { ...api, timeWindow: () => '60' },
    month: { ...api, timeWindow: () => '1M' },
    byPlan: { ...api, max: request => request.plan.max }
  })
  const calls = [
    ['UNKNOWN_POLICY', /'apj'.*'api'/, 'acquire', 'apj', 'key'],
    ['UNKNOWN_POLICY', /'nope'/, 'reset', 'nope', 'key'],
    ['INVALID_ARGUMENT', /limit nothing/, 'acquire', [], 'key'],
    ['INVALID_ARGUMENT', /policy's name/, 'acquire', api, 'key'],
    ...[undefined, null, '', NaN, { secret: 1 }, ['a']].map(key => ['INVALID_ARGUMENT', /the key is (?!.*secret)/, 'acquire', 'api', key]),
    ...[-1, 0.5, NaN, Infinity, '', '1,000', null].map(cost => ['INVALID_ARGUMENT', /options\.cost/, 'tryAcquire', 'api', 'key', { cost }]),
    ['INVALID_ARGUMENT', /options/, 'acquire', 'api', 'key', 2],
    ['INVALID_ARGUMENT', /cots/, 'acquire', 'api', 'key', { cots: 2 }],
    ['INVALID_ARGUMENT', /AbortSignal/, 'acquire', 'api', 'key', { signal: new AbortController() }],
    ['INVALID_ARGUMENT', /the cost/, 'refund', 'api', 'key', -1],
    ['INVALID_ARGUMENT', /concurrency/, 'refund', 'slots', 'key'],
    ['INVALID_ARGUMENT', /leaky-bucket/, 'refund', 'paced', 'key'],
    ...[undefined, '60', -5].map(duration => ['INVALID_ARGUMENT', /the duration/, 'block', 'api', 'key', duration]),
    ['INVALID_RESULT', /max in policy 'noMax'/, 'acquire', ['api', 'noMax'], 'key'],
    ['INVALID_RESULT', /cost in policy 'halfCost'/, 'acquire', ['api', 'halfCost'], 'key'],
    ['INVALID_RESULT', /timeWindow in policy 'noUnit'/, 'peek', 'noUnit', 'key'],
    ['INVALID_RESULT', /timeWindow in policy 'month' is '1M'/, 'acquire', 'month', 'key'],
    ['NEEDS_REQUEST', /max in policy 'byPlan'/, 'acquire', ['api', 'byPlan'], 'key']
  ]
  for (const [code, message, method, ...args] of calls) {
    await t.rejects(limiter[method](...args), { code: `FST_LIMITER_${code}`, message }, `${method}: ${message}`)
  }
  t.throws(() => limiter.on('refused', () => {}), { code: 'FST_LIMITER_INVALID_ARGUMENT', message: /'rejected'/ })
  t.throws(() => limiter.on('allowed'), { code: 'FST_LIMITER_INVALID_ARGUMENT', message: /the listener/ })
  t.has(await limiter.peek('api', 'key'), { remaining: 2 })
})

tap.test('from code, allowList sees the whole of an IPv6 address', async t => {
  const limiter = inMemory(t, { api: { max: 1, timeWindow: 1000 } }, { allowList: ['2001:db8::1', '2001:db8:1::'] })
  t.has(await limiter.tryAcquire('api', '2001:db8::1'), { max: Infinity })
  t.has(await limiter.tryAcquire('api', '2001:db8:1::2'), { max: 1 })
})
