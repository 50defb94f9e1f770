import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, limiterFor, playTimeline } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const timeline = (name, block, rows) => test(name, (t, context) => playTimeline(t, context, { max: 1, timeWindow: 1000, block }, rows))
const blockFor = duration => limiter => limiter.block('tested', 'key', duration)

test('a lockout outlasts the window', (t, context) => playTimeline(t, context, { max: 1, timeWindow: '5 seconds', block: { duration: '20 seconds' } }, [
  [0, 'ok 0'], [1000, 'limit 20000'], [7000, 'blocked 14000'], [7000, 'blocked 14000', 0], [20_999, 'blocked 1'], [21_000, 'ok 0']
]))

timeline('a short lockout does not hide the wait for the window', { duration: 100 }, [
  [0, 'ok 0'], [0, 'limit 1000'], [50, 'blocked 950'], [1000, 'ok 0']
])

timeline('after: earlier refusals are ordinary ones', { duration: 5000, after: 3 }, [
  [0, 'ok 0'], [100, 'limit 900'], [200, 'limit 800'], [300, 'limit 5000'], [2000, 'blocked 3300'], [5300, 'ok 0'], [5300, 'limit 1000']
])

timeline('after: strikes are forgotten when the quota is back', { duration: 5000, after: 2 }, [
  [0, 'ok 0'], [999, 'limit 1'], [1000, 'ok 0'], [1000, 'limit 1000'], [1000, 'limit 5000']
])

timeline('a cost that never fits is no strike', { duration: 5000 }, [[0, 'cost -', 2], [0, 'ok 0']])

timeline('extend: each try restarts the lockout, but does not lengthen it', { duration: 5000, extend: true, factor: 2 }, [
  [0, 'ok 0'], [0, 'limit 5000'], [500, 'blocked 5000'], [5499, 'blocked 5000'], [10_499, 'ok 0']
])

timeline('factor: repeats grow up to maxDuration, and good conduct is forgiven', { duration: 2000, factor: 2, maxDuration: 5000 }, [
  [0, 'ok 0'], [0, 'limit 2000'],
  [2000, 'ok 0'], [2000, 'limit 4000'],
  [6000, 'ok 0'], [6000, 'limit 5000'],
  [15_999, 'ok 0'], [15_999, 'limit 5000'],
  [25_999, 'ok 0'], [25_999, 'limit 2000']
])

timeline('reset ends a lockout and forgets its length', { duration: 2000, factor: 10 }, [
  [0, 'ok 0'], [0, 'limit 2000'], [10, limiter => limiter.reset('tested', 'key')], [10, 'ok 0'], [10, 'limit 2000']
])

timeline('a refund does not end a lockout', { duration: 200 }, [
  [0, 'ok 0'], [0, 'limit 1000'], [0, limiter => limiter.refund('tested', 'key')], [0, 'blocked 200'], [200, 'ok 0']
])

timeline('block() needs no block option, keeps the count, and replaces an earlier block', undefined, [
  [0, blockFor('1 minute')], [0, 'blocked 60000'],
  [10, blockFor(90)], [10, 'blocked 90'], [100, 'ok 0'],
  [100, blockFor(50)], [150, 'limit 950']
])

timeline('extend never shortens a longer block()', { duration: 2000, extend: true }, [
  [0, blockFor(9000)], [1000, 'blocked 8000'], [8000, 'blocked 2000']
])

for (const algorithm of ['sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket']) {
  test(`${algorithm} locks out too`, (t, context) => {
    const admitted = algorithm === 'leaky-bucket' ? 'ok 1' : 'ok 0'
    return playTimeline(t, context, { algorithm, max: 1, timeWindow: 1000, block: { duration: 5000 } }, [
      [0, admitted], [0, 'limit 5000'], [4999, 'blocked 1'], [5000, admitted]
    ])
  })
}

test('a lockout for too many at once stands when the slot is free', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { slots: { algorithm: 'concurrency', max: 1, block: { duration: 5000 } } })
  const holder = await limiter.tryAcquire('slots', 'key')
  t.equal(brief(await limiter.tryAcquire('slots', 'key')), 'limit 5000')
  await holder.release()
  t.equal(brief(await limiter.tryAcquire('slots', 'key')), 'blocked 5000')
  await time.advance(5000)
  t.equal(brief(await limiter.tryAcquire('slots', 'key')), 'ok 0')
})

test('a lockout is reported once, for its own key and policy, and peek neither strikes nor extends', async (t, { store, time }) => {
  const policy = { max: 1, timeWindow: 1000, block: { duration: 5000, extend: true } }
  const limiter = limiterFor(t, store, { login: policy, roomy: { ...policy, max: 9 } })
  const events = []
  limiter.on('blocked', event => events.push(event))
  await limiter.tryAcquire(['login', 'roomy'], 'key')
  t.has(await limiter.peek('login', 'key'), { resetMs: 1000 })
  for (let tries = 0; tries < 3; tries++) await limiter.tryAcquire(['login', 'roomy'], 'key')
  await time.advance(2000)

  t.strictSame(await limiter.peek('login', 'key'),
    { max: 1, remaining: 0, resetMs: 3000, queued: 0, used: 0, blockedMs: 3000, degraded: false, retryAfterMs: 3000, reason: 'blocked' })
  t.equal(brief(await limiter.tryAcquire('roomy', 'key')), 'ok 8')
  t.equal(brief(await limiter.tryAcquire('login', 'other')), 'ok 0')
  t.strictSame(events, [{ policy: 'login', key: 'key', retryAfterMs: 5000, dryRun: false }])
  t.has(limiter.stats(), { login: { blocked: 1, rejected: 3 }, roomy: { blocked: 0, rejected: 0 } })
})
