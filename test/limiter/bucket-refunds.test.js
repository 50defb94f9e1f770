// A token bucket's refund gives back what refills have not, and they repay the oldest charges first.
import fc from 'fast-check'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { BUCKET, Calls, stepsWith } from '../helpers/bucket-refunds.js'
import { holds } from '../helpers/property.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap)

function bucket (t, { newStore, time }, policy) {
  const limiter = createLimiter({ store: newStore(), policies: { tokens: { algorithm: 'token-bucket', max: 10, timeWindow: 10_000, ...policy } } })
  t.teardown(() => limiter.close())
  return {
    limiter,
    take: cost => limiter.tryAcquire('tokens', 'key', { cost }),
    pause: milliseconds => time.set(Date.now() + milliseconds),
    remaining: async () => (await limiter.peek('tokens', 'key')).remaining
  }
}

for (const policy of [{}, { refillMode: 'step', refill: 1, timeWindow: 1000 }]) {
  const mode = policy.refillMode ?? 'smooth'

  test(`${mode}: what the refill has given back is not given again`, async (t, context) => {
    const { take, pause, remaining } = bucket(t, context, policy)
    const first = await take(10)
    pause(9000)
    await take(9)
    await first.settle('tokens', 0)
    t.equal(await remaining(), 1)
  })

  test(`${mode}: refunds share what was left of their charges`, async (t, context) => {
    const { take, pause, remaining } = bucket(t, context, policy)
    const early = [await take(5), await take(5)]
    pause(4000)
    await take(4)
    for (const result of early) await result.settle('tokens', 0)
    t.equal(await remaining(), 6)
  })

  test(`${mode}: all comes back while other charges have used the refill`, async (t, context) => {
    const { take, pause, remaining } = bucket(t, context, policy)
    await take(6)
    const second = await take(3)
    pause(4000)
    await take(2)
    await second.settle('tokens', 0)
    t.equal(await remaining(), 6)
  })
}

test('a long burst comes back whole', async (t, context) => {
  const { take, pause, remaining } = bucket(t, context, { max: 40, timeWindow: 3_600_000 })
  const results = []
  while (results.length < 40) {
    results.push(await take(1))
    pause(1)
  }
  for (const result of results) await result.settle('tokens', 0)
  t.equal(await remaining(), 40)
})

test('a charge on a clock that is behind comes back whole', async (t, context) => {
  const { take, pause, remaining } = bucket(t, context)
  await take(2)
  pause(1000)
  await take(1)
  pause(-40)
  await (await take(5)).settle('tokens', 0)
  t.equal(await remaining(), 8)
})

test('a large refund is exact', async (t, context) => {
  const { take, pause, remaining } = bucket(t, context, { max: 5e6, timeWindow: '1 day' })
  const first = await take(2e6)
  pause(1000)
  await take(100)
  await first.settle('tokens', 0)
  t.equal(await remaining(), 5e6 - 100)
})

test('no order of charges and refunds mints a token, or keeps back what refills have not reached', (t, context) => holds(t, 100, {
  refillMode: fc.constantFrom('smooth', 'step'), steps: stepsWith()
}, async ({ refillMode, steps }) => {
  const { limiter, pause } = bucket(t, context, { ...BUCKET, refillMode })
  const calls = new Calls(limiter, 'tokens', 'key')
  for (const { seconds = 0, ...step } of steps) {
    pause(seconds * 1000)
    await calls.play({ ...step, seconds })
  }
}))
