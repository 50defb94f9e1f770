import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, limiterFor, playTimeline } from '../helpers/timeline.js'

const COUNTED = [
  ...['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket'].map(algorithm => ({ algorithm, max: 5, timeWindow: 1000 })),
  { algorithm: 'calendar-window', max: 5, period: 'day' }
]
const ALL = [...COUNTED, { algorithm: 'concurrency', max: 5 }, { algorithm: 'leaky-bucket', max: 5, timeWindow: 1000 }]

const test = await onEveryStore(tap)
const refund = cost => limiter => limiter.refund('tested', 'key', cost)

async function answers (limiter, policies, count) {
  const results = []
  while (results.length < count) results.push(brief(await limiter.tryAcquire(policies, 'key')))
  return results
}

for (const policy of COUNTED) {
  test(`a refund to ${policy.algorithm} gives back no more than was spent`, (t, context) => playTimeline(t, context, policy, [
    [0, refund(3)], [0, 'ok 0', 5], [0, refund()], [0, 'ok 0'], [0, refund(0)], [0, refund(3)], [0, 'ok 1', 2], [0, refund(99)], [0, 'ok 4']
  ]))
}

test('a refund to a sliding log takes off the latest charges', (t, context) => playTimeline(t, context, COUNTED[2], [
  [0, 'ok 3', 2], [100, 'ok 1', 2], [200, 'ok 0'], [300, refund(2)], [300, 'limit 700', 4], [300, 'limit 800', 5], [1100, 'ok 0', 5]
]))

test('a refund to a sliding counter reaches into the last window', (t, context) => playTimeline(t, context, COUNTED[3], [
  [0, 'ok 1', 4], [1000, 'ok 0'], [1000, refund(3)], [1000, 'ok 3', 0]
]))

for (const policy of ALL) {
  test(`${policy.algorithm} spends nothing on a peek or on another policy's refusal, and reset clears one key`, async (t, { store }) => {
    const limiter = limiterFor(t, store, { tested: policy, once: { max: 1, timeWindow: 1000 } })
    const untouched = { max: 5, remaining: 5, resetMs: 0, queued: 0, used: 0, blockedMs: 0, degraded: false, retryAfterMs: 0, reason: undefined }
    await limiter.tryAcquire('once', 'key')
    t.strictSame(await limiter.peek('tested', 'key'), untouched)
    t.has(await limiter.acquire(['tested', 'once'], 'key'), { allowed: false, policy: 'once' })
    t.strictSame(await limiter.peek('tested', 'key'), untouched)

    const { remaining, resetMs } = await limiter.tryAcquire('tested', 'key', { cost: 5 })
    const spent = await limiter.peek('tested', 'key')
    const { retryAfterMs, reason } = await limiter.tryAcquire('tested', 'key')
    t.strictSame(spent, { ...untouched, remaining, resetMs, used: 5, retryAfterMs, reason })
    await limiter.tryAcquire('tested', 'other', { cost: 5 })
    t.has(await limiter.tryAcquire('tested', 'key'), { allowed: false })
    await limiter.reset('tested', 'key')
    t.has(await limiter.tryAcquire('tested', 'key'), { allowed: true })
    t.has(await limiter.tryAcquire('tested', 'other'), { allowed: false })
  })

  test(`a dry run of ${policy.algorithm} reports, but neither refuses nor delays`, async (t, { store }) => {
    const queue = policy.algorithm === 'leaky-bucket' ? undefined : { max: 5 }
    const limiter = limiterFor(t, store, { trial: { ...policy, queue, cost: 5, dryRun: true } })
    const events = []
    limiter.on('rejected', event => events.push(event))
    for (let calls = 0; calls < 4; calls++) t.has(await limiter.acquire('trial', 'key'), { allowed: true, retryAfterMs: 0 })
    t.has(limiter.stats().trial, { allowed: 1, queued: 1, dryRunRejected: 2, rejected: 0 }, 'the second would have waited')
    t.has(events, Array(2).fill({ policy: 'trial', reason: 'queue-full', dryRun: true }))
  })
}

test('a dry run hides no real rule, and counts only what that admits', async (t, { store }) => {
  const window = { timeWindow: 1000 }
  const limiter = limiterFor(t, store, {
    strict: { ...window, max: 1, dryRun: true, block: { duration: 9000 } },
    loose: { ...window, max: 9, dryRun: true },
    real: { ...window, max: 3 }
  })
  t.strictSame(await answers(limiter, ['strict', 'loose', 'real'], 4), ['ok 2', 'ok 1', 'ok 0', 'limit 1000'])
  t.equal((await limiter.peek('loose', 'key')).remaining, 6)
  t.has(limiter.stats().strict, { blocked: 1, rejected: 0 })
})

test('the tightest policy answers for an admission, and the longest wait for a refusal', async (t, { store }) => {
  const limiter = limiterFor(t, store, {
    slots: { algorithm: 'concurrency', max: 2 },
    second: { max: 2, timeWindow: 1000 },
    minute: { max: 2, timeWindow: 60_000 },
    roomy: { max: 9, timeWindow: 90_000 }
  })
  const all = ['slots', 'second', 'minute', 'roomy']
  t.has(await limiter.acquire(all, 'key', { cost: 2 }), { allowed: true, policy: 'minute', remaining: 0 })
  t.has(await limiter.acquire(all, 'key'), { policy: 'minute', retryAfterMs: 60_000 })
  t.has(await limiter.acquire(['minute', { policy: 'roomy', cost: 10 }], 'key'), { policy: 'roomy', reason: 'cost' })
})

test('calls made at once get exactly the limit, and the refused spend nothing', async (t, { store }) => {
  const limiter = limiterFor(t, store, { small: { max: 7, timeWindow: 1000 }, large: { algorithm: 'sliding-log', max: 20, timeWindow: 1000 } })
  const results = await Promise.all(Array.from({ length: 50 }, (_, index) => limiter.acquire(index % 2 ? ['small', 'large'] : ['large', 'small'], 'key')))
  t.equal(results.findIndex(({ allowed }) => !allowed), 7)
  t.equal(results.filter(({ allowed }) => allowed).length, 7)
  t.equal((await limiter.peek('large', 'key')).remaining, 13)
})

test('a policy named twice is charged once', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api: { max: 5, timeWindow: 1000 } })
  t.strictSame(await answers(limiter, ['api', { policy: 'api', cost: 2 }, 'api'], 3), ['ok 3', 'ok 1', 'limit 1000'])
})

test('a slot from before a reset frees no later one', async (t, { store }) => {
  const limiter = limiterFor(t, store, { slots: { algorithm: 'concurrency', max: 1 } })
  const before = await limiter.acquire('slots', 'key')
  await limiter.reset('slots', 'key')
  await limiter.acquire('slots', 'key')
  await before.release()
  t.equal(brief(await limiter.acquire('slots', 'key')), 'limit -')
})

test("a reset frees a limiter's own slots for good, and another's at most until that renews them", async (t, { store, time }) => {
  const [one, other] = [1, 2].map(() => limiterFor(t, store, { slots: { algorithm: 'concurrency', max: 3, leaseTime: 300 } }))
  await one.acquire('slots', 'key')
  const running = await other.acquire('slots', 'key', { cost: 2 })
  await one.block('slots', 'key', 5000)
  await one.reset('slots', 'key')
  await time.advance(100)
  t.has(await one.peek('slots', 'key'), { used: 2, blockedMs: 0 })
  await running.release()
  t.has(await one.peek('slots', 'key'), { used: 0 })
})

test('a slot is kept for as long as it is held', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { slots: { algorithm: 'concurrency', max: 1, leaseTime: 300 } })
  const holder = await limiter.acquire('slots', 'key')
  await time.advance(2000)
  t.equal(brief(await limiter.acquire('slots', 'key')), 'limit -')
  await holder.release()
  await time.advance(2000)
  t.equal(brief(await limiter.acquire('slots', 'key')), 'ok 0')
})

test('keys that look alike have budgets of their own', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api: { max: 1, timeWindow: 1000 } })
  const long = 'x'.repeat(5000)
  const keys = [
    'a', 'A', 'a ', '{a}', 'a}', '~a', 'é', 'e\u0301', '\ud800', '\ud801', '\0', '__proto__', `${long}1`, `${long}2`,
    '1.2.3.4', '01.2.3.4', '1.2.3.4.', '1.2.3', '16909060', '0.0.0.0', '0'
  ]
  for (const allowed of [true, false]) {
    const results = await Promise.all(keys.map(key => limiter.acquire('api', key)))
    t.strictSame(keys.filter((_, index) => results[index].allowed !== allowed), [])
  }
})
