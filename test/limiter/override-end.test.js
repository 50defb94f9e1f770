import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const HOUR = 3_600_000

const CASES = {
  'ends with an override that lowered max': [10, { max: 3 }, 'limit 2000'],
  'ends with an override that lowered what a function gives': [() => 10, { scale: 0.3 }, 'limit 2000'],
  'ends with a suspension': [10, { max: 0 }, 'cost 2000'],
  'outlasts an override without which the key is exhausted too': [2, { max: 3 }, `limit ${HOUR}`],
  'outlasts it where a function gives the window too': [2, { max: 3 }, `limit ${HOUR}`, () => HOUR]
}

for (const [name, [max, values, expected, timeWindow = HOUR]] of Object.entries(CASES)) {
  test(`Retry-After ${name}`, async (t, { store, time }) => {
    const limiter = limiterFor(t, store, { api: { max, timeWindow } }, { overrides: true })
    await limiter.charge('api', 'key', 3)
    await limiter.override('api', values, { key: 'key', duration: 2000 })
    const refusal = await limiter.acquire('api', 'key')
    t.equal(brief(refusal), expected)
    await time.advance(2000)
    t.equal((await limiter.acquire('api', 'key')).allowed, refusal.retryAfterMs === 2000)
  })
}

for (const stop of ['pause', 'block']) {
  for (const [stopMs, freeInMs] of [[500, 2000], [5000, 5000]]) {
    test(`Retry-After is the later end of an override and a ${stop} of ${stopMs} ms`, async (t, { store, time }) => {
      const limiter = limiterFor(t, store, { api: { max: 10, timeWindow: HOUR } }, { overrides: true })
      await limiter.charge('api', 'key', 3)
      await limiter.override('api', { max: 3 }, { key: 'key', duration: 2000 })
      await limiter[stop]('api', 'key', stopMs)
      t.equal((await limiter.acquire('api', 'key')).retryAfterMs, freeInMs)
      await time.advance(freeInMs)
      t.ok((await limiter.acquire('api', 'key')).allowed)
    })
  }
}

test('a waiter whom the close turns away is not told of the override', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { max: 10, timeWindow: 5000, queue: { max: 1 } } }, { overrides: true, drainTime: 100 })
  await limiter.charge('api', 'key', 3)
  await limiter.override('api', { max: 3 }, { key: 'key', duration: 700 })
  const waiter = limiter.acquire('api', 'key')
  await time.advance(10)
  const closing = limiter.close()
  await time.advance(100)
  t.has(await waiter, { reason: 'closed', retryAfterMs: 1000 })
  await closing
})
