// A limiter of the last release and one of this, on one store, as they are while a deploy rolls.
import * as current from 'fastify-limiter'
import tap from 'tap'
import { importCommit } from '../helpers/earlier-release.js'
import { fakeTime } from '../helpers/fake-time.js'
import { clientFor, everyAlgorithm, newPrefix, serverFor, times } from '../helpers/redis-apps.js'
import { mapBackend, PATIENT_TIMEOUT as timeout, steerClock } from '../helpers/stores.js'

const earlier = await importCommit('63ae3a7')
const server = await serverFor(tap)
const { client, settle } = await steerClock(clientFor(tap, server))
const { 'leaky-bucket': _, ...COUNTED } = everyAlgorithm(10)

/** `deploy(policies)` gives the old limiter and the new one. */
function test (name, body) {
  for (const kind of ['redis', 'backend']) {
    tap.test(`${name} (${kind})`, async t => {
      const time = fakeTime(t, { settle })
      const [prefix, backend] = [newPrefix(), mapBackend()]
      const deploy = (policies, options) => [earlier, current].map(({ createLimiter, createStore, RedisStore }) => {
        const store = kind === 'redis' ? new RedisStore({ client, prefix, timeout }) : createStore(backend, { timeout })
        const limiter = createLimiter({ policies, store, ...options })
        t.teardown(() => limiter.close())
        return limiter
      })
      await body(t, { time, deploy })
    })
  }
}

test('the new code goes on from the old count, and the old then falls back and leaves the key alone', async (t, { deploy, time }) => {
  const [old, next] = deploy(COUNTED)
  for (const policy of Object.keys(COUNTED)) {
    await old.tryAcquire(policy, 'key', { cost: 3 })
    t.has(await next.tryAcquire(policy, 'key', { cost: 2 }), { remaining: 5, degraded: false }, policy)
    t.has(await old.tryAcquire(policy, 'key'), { remaining: 6, degraded: true })
    if (policy !== 'concurrency') await old.charge(policy, 'key', 1)
    await time.advance(500)
    t.has(await next.peek(policy, 'key'), { used: 5, degraded: false })
  }
  t.has(old.stats()['fixed-window'], { storeDown: 0 })
})

test('a long log is taken over, and expires entry by entry', async (t, { deploy, time }) => {
  const [old, next] = deploy({ log: { algorithm: 'sliding-log', max: 1000, timeWindow: 1000 } })
  for (let count = 0; count < 300; count++) await old.tryAcquire('log', 'key').then(() => time.set(Date.now() + 1))
  await times(2, () => next.tryAcquire('log', 'key'))
  time.set(Date.now() + 799)
  t.has(await next.tryAcquire('log', 'key'), { used: 203, degraded: false })
})

test("each follows and clears the other's overrides", async (t, { deploy }) => {
  const fleet = deploy({ api: { max: 1, timeWindow: 1000 } }, { overrides: true })
  for (const [one, other] of [fleet, fleet.toReversed()]) {
    await one.override('api', { max: 7 }, { key: 'a' })
    t.match(await other.overrides(), [{ key: 'a', values: { max: 7 } }])
    await other.clearOverride('api', { key: 'a' })
    t.same(await one.overrides(), [])
  }
})
