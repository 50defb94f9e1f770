import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { limiterFor, playTimeline } from '../helpers/timeline.js'

const DAY = 86_400_000
const TIMED = ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket']

const test = await onEveryStore(tap)
const timeline = (name, policy, rows) => test(name, (t, context) => playTimeline(t, context, policy, rows))

timeline('a fixed window opens at the first request', { max: 2, timeWindow: 1000 }, [
  [300, 'ok 1'], [900, 'ok 0'], [1000, 'limit 300'], [1299, 'limit 1'], [1300, 'ok 1'], [5000, 'ok 1'], [5999, 'ok 0'], [6000, 'ok 1']
])

timeline('a large refusal leaves the rest for a small request', { max: 6, timeWindow: 1000 }, [
  [0, 'ok 2', 4], [0, 'limit 1000', 3], [0, 'cost -', 7], [0, 'ok 0', 2], [0, 'ok 0', 0]
])

timeline('a sliding window gives back segment by segment', { algorithm: 'sliding-window', max: 5, timeWindow: 3000, segments: 3 }, [
  [0, 'ok 3', 2], [1900, 'ok 0', 3], [2500, 'limit 500'], [3000, 'limit 1000', 3], [3000, 'ok 0', 2], [4000, 'ok 0', 3]
])

timeline('a sliding log waits for its oldest charge', { algorithm: 'sliding-log', max: 2, timeWindow: '30 seconds' }, [
  [0, 'ok 1'], [10_000, 'ok 0'], [22_000, 'limit 8000'], [22_000, 'limit 18000', 2], [30_000, 'ok 0'], [39_999, 'limit 1']
])

timeline('a sliding counter lets the last window fade', { algorithm: 'sliding-counter', max: 4, timeWindow: 1000 }, [
  [0, 'ok 0', 4], [999, 'limit 251'], [1250, 'ok 0'], [1250, 'limit 250'], [1750, 'ok 0', 2], [2000, 'ok 0'], [4000, 'ok 3']
])

timeline('a smooth token bucket keeps its fractions', { algorithm: 'token-bucket', max: 5, refill: 3, timeWindow: 1000 }, [
  [0, 'ok 0', 5], [0, 'limit 334'], [334, 'ok 0'], [334, 'limit 333'], [667, 'ok 0'], [1000, 'ok 0'], [60_000, 'ok 4']
])

timeline('a stepped token bucket refills as each period ends', { algorithm: 'token-bucket', max: 5, refill: 2, refillMode: 'step', timeWindow: 1000 }, [
  [0, 'ok 0', 5], [999, 'limit 1'], [999, 'limit 1001', 3], [1000, 'ok 1'], [2500, 'ok 0', 3], [2500, 'limit 500']
])

timeline('a drained bucket is remembered until it is full', { algorithm: 'token-bucket', max: 10, refill: 1, timeWindow: 1000 }, [
  [0, 'ok 0', 10], [2000, 'ok 1'], [2000, 'ok 0'], [2000, 'limit 1000']
])

timeline('a leaky bucket allows no burst after a rest', { algorithm: 'leaky-bucket', max: 4, timeWindow: 1000 }, [
  [0, 'ok 4'], [0, 'limit 250'], [9000, 'ok 4', 3], [9000, 'limit 750'], [9000, 'ok 4', 0], [9750, 'ok 4']
])

for (const algorithm of TIMED) {
  test(`${algorithm} takes windows from 1 ms to years`, async (t, { time, newStore }) => {
    for (const timeWindow of [1, 40 * DAY, 3650 * DAY]) {
      const wait = algorithm === 'sliding-counter' ? 2 * timeWindow : timeWindow
      const admitted = algorithm === 'leaky-bucket' ? 'ok 1' : 'ok 0'
      await playTimeline(t, { time, store: newStore() }, { algorithm, max: 1, timeWindow }, [
        [0, admitted], [0, `limit ${wait}`], [wait - 1, 'limit 1'], [wait, admitted]
      ])
    }
  })

  test(`${algorithm} frees nobody when the clock steps back`, async (t, { kind, time, store }) => {
    const limiter = limiterFor(t, store, { tested: { algorithm, max: 1, timeWindow: 1000 } })
    await limiter.tryAcquire('tested', 'key')
    const before = await limiter.tryAcquire('tested', 'key')
    time.set(Date.now() - DAY)
    const after = await limiter.tryAcquire('tested', 'key')
    t.equal(after.allowed, false)
    if (kind === 'memory') t.equal(after.retryAfterMs, before.retryAfterMs, 'and in memory the wait is no longer')
    time.set(Date.now() + after.retryAfterMs)
    t.equal((await limiter.tryAcquire('tested', 'key')).allowed, true)
  })
}

for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-counter', 'token-bucket']) {
  test(`${algorithm} counts billions a day to the unit`, (t, context) => playTimeline(t, context, { algorithm, max: 373_898_072_082, timeWindow: DAY }, [
    [0, 'ok 256784729997', 117_113_342_085], [0, 'ok 1', 256_784_729_996], [0, 'ok 0']
  ]))
}

test('a token bucket that shrinks is empty at worst, keeps its overdraft, and mints nothing', (t, context) => {
  let max = 100_000
  const resize = size => () => { max = size }
  return playTimeline(t, context, { algorithm: 'token-bucket', max: () => max, timeWindow: 60_000 }, [
    [0, 'ok 10000', 90_000], [0, resize(1000)], [0, 'limit 60'], [0, 'limit 60000', 1000],
    [0, resize(100_000)], [0, 'ok 0', 10_000], [0, limiter => limiter.charge('tested', 'key', 500)],
    [0, resize(1000)], [0, 'limit 30060'], [90_000, 'ok 0', 1000]
  ])
})

test('a clock that is set back over the start of a period does not grant it again', async (t, { time, store }) => {
  const limiter = limiterFor(t, store, { hourly: { algorithm: 'calendar-window', max: 1, period: 'hour' } })
  const hour = Date.now() + 3_600_000
  const admitted = []
  for (const offset of [-100, 30, -270, -1, 2000, 3_600_000]) {
    time.set(hour + offset)
    admitted.push((await limiter.tryAcquire('hourly', 'key')).allowed)
  }
  t.strictSame(admitted, [true, true, false, false, false, true])
})

for (const algorithm of TIMED.with(-1, 'calendar-window')) {
  test(`${algorithm}: after the clock is set back, the refund of a lapsed charge takes nothing from new ones`, async (t, { time, store }) => {
    const pace = algorithm === 'calendar-window' ? { period: 'day' } : { timeWindow: DAY }
    const limiter = limiterFor(t, store, { daily: { algorithm, max: 10, ...pace } })
    const chargedAt = Date.now() + 60_000
    const acquireAt = (at, cost) => {
      time.set(at)
      return limiter.tryAcquire('daily', 'key', { cost })
    }
    const used = async () => (await limiter.peek('daily', 'key')).used

    const lapsed = await acquireAt(chargedAt, 2)
    await (await acquireAt(chargedAt + 3 * DAY, 1)).settle('daily', 0)
    const later = await acquireAt(chargedAt - 1000, 3)
    // The clock passes the first charge's date for the second time.
    time.set(chargedAt + 1000)
    await lapsed.settle('daily', 0)
    t.equal(await used(), 3)
    await later.settle('daily', 1)
    t.equal(await used(), 1, 'and a new charge is still refunded')

    await acquireAt(chargedAt + 2000, 1)
    await (await acquireAt(chargedAt + 1500, 4)).settle('daily', 0)
    t.equal(await used(), 2, 'as is one that the clock dates before the last')
  })
}

test('a new max applies to a live key at once', (t, context) => {
  let max = 3
  return playTimeline(t, context, { max: async () => max, timeWindow: 1000 }, [
    [0, 'ok 0', 3], [0, 'limit 1000'],
    [100, () => { max = 5 }], [100, 'ok 1'],
    [200, () => { max = 2 }], [200, 'limit 800'], [200, 'limit 800', 0],
    [300, () => { max = 0 }], [300, 'cost -'],
    [400, () => { max = Infinity }], [400, 'ok Infinity'],
    [500, () => { max = 5 }], [500, 'ok 0']
  ])
})

for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log', 'token-bucket']) {
  test(`a new timeWindow applies to a live key of ${algorithm} at once`, (t, context) => {
    let timeWindow = '1 second'
    return playTimeline(t, context, { algorithm, max: 1, timeWindow: () => timeWindow }, [
      [0, 'ok 0'],
      [0, () => { timeWindow = '1 minute' }], [0, 'limit 60000'], [30_000, 'limit 30000'],
      [30_000, () => { timeWindow = 5000 }], [30_000, 'ok 0'], [30_000, 'limit 5000']
    ])
  })
}

test('a new refill applies to a live bucket at once', (t, context) => {
  let refill = 1
  return playTimeline(t, context, { algorithm: 'token-bucket', max: 4, refill: () => refill, timeWindow: 1000 }, [
    [0, 'ok 0', 4], [0, 'limit 1000'], [0, () => { refill = 10 }], [0, 'limit 100'], [200, 'ok 1']
  ])
})

test('a new max changes the pace of a live leaky bucket', (t, context) => {
  let max = 1
  return playTimeline(t, context, { algorithm: 'leaky-bucket', max: () => max, timeWindow: 1000 }, [
    [0, 'ok 1'], [0, 'limit 1000'], [0, () => { max = 10 }], [0, 'limit 100'], [100, 'ok 10']
  ])
})

test("a window's peak outlasts a refund, however large it is", async (t, { store }) => {
  const limiter = limiterFor(t, store, { bytes: { max: 2 ** 45, timeWindow: DAY } })
  const adjustments = []
  limiter.on('allowed', ({ adjusted }) => adjustments.push(adjusted))
  await (await limiter.tryAcquire('bytes', 'key', { cost: 2 ** 40 + 1 })).settle('bytes', 5)
  await limiter.tryAcquire('bytes', 'key')
  t.strictSame(adjustments, [undefined, { used: 5, peak: 2 ** 40 + 1 }])
})
