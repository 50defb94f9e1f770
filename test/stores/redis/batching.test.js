import { setImmediate as nextTurn } from 'node:timers/promises'
import tap from 'tap'
import { clientFor, countAllowed, everyAlgorithm, limiterFor, scriptCallsDuring, serverFor, times } from '../../helpers/redis-apps.js'

const server = await serverFor(tap)
const client = clientFor(tap, server)
const hourly = max => ({ max, timeWindow: '1 hour' })
// Loads the script, which takes a call of its own.
await limiterFor(tap, client, { api: hourly(1) }).peek('api', 'a')

tap.test('the decisions of one turn share one call, and keep their order', async t => {
  const policies = everyAlgorithm(3)
  const limiter = limiterFor(t, client, { ...policies, api: hourly(20) })
  let results
  t.equal(await scriptCallsDuring(server, async () => {
    [results] = await Promise.all([times(20, () => limiter.tryAcquire('api', 'a')), limiter.tryAcquire(Object.keys(policies), 'b'), limiter.reset('api', 'c')])
  }), 1)
  t.same(results.map(({ remaining }) => remaining), results.map((_, index) => 19 - index))
})

tap.test('a lone decision leaves in its own turn', async t => {
  const limiter = limiterFor(t, client, { api: hourly(1) })
  const written = client.stream.bytesWritten
  const asked = limiter.tryAcquire('api', 'a')
  await nextTurn()
  t.ok(client.stream.bytesWritten > written)
  await asked
})

tap.test('the first decisions of a busy turn leave before its end', async t => {
  const limiter = limiterFor(t, client, { api: hourly(40) })
  const written = client.stream.bytesWritten
  const asked = times(40, () => limiter.tryAcquire('api', 'a'))
  t.ok(client.stream.bytesWritten > written)
  t.same((await asked).map(({ remaining }) => remaining), Array.from({ length: 40 }, (_, index) => 39 - index))
})

tap.test('a large turn is split into calls of bounded size', async t => {
  const limiter = limiterFor(t, client, { narrow: hourly(3000), wide: hourly(9000) })
  let results
  const calls = await scriptCallsDuring(server, async () => { results = await times(5000, () => limiter.tryAcquire(['wide', 'narrow'], 'a')) })
  t.ok(calls >= 10 && calls <= 500, `${calls} calls for 10,000 claims`)
  t.equal(results.findIndex(({ allowed }) => !allowed), 3000)
  t.has(await limiter.peek('wide', 'a'), { remaining: 6000 })
})

const spoilers = {
  text: key => client.set(key, 'some text that is as long as a stored value, and then a good deal longer than that one'),
  'short text': key => client.set(key, '7'),
  'a hash': key => client.hset(key, 'field', 1)
}

for (const [kind, spoil] of Object.entries(spoilers)) {
  tap.test(`a key that holds ${kind} fails no neighbour, and a reset heals it`, async t => {
    const warnings = []
    const logger = { info: t.fail, error: t.fail, warn: (...line) => warnings.push(line) }
    const policies = everyAlgorithm(3)
    const limiter = limiterFor(t, client, policies, { logger })
    for (const name of Object.keys(policies)) {
      await spoil(`${limiter.prefix}v1:{secret}:${name}:${name}`)
      const results = await Promise.all(['before', 'secret', 'after'].map(key => limiter.tryAcquire(name, key)))
      t.same(results.map(({ degraded }) => degraded), [false, true, false], name)
      await limiter.reset(name, 'secret')
      t.has(await limiter.tryAcquire(name, 'secret'), { allowed: true, degraded: false })
    }
    t.equal(warnings.length, 1)
    t.notMatch(JSON.stringify(warnings), 'secret')
  })
}

tap.test('every key expires, whatever wrote it', async t => {
  const policies = Object.entries(everyAlgorithm(2)).flatMap(([name, policy]) => [
    [name, policy],
    [`${name}-locking`, { ...policy, block: { duration: '1 hour', factor: 2 } }]
  ])
  const limiter = limiterFor(t, client, Object.fromEntries(policies))
  for (const [name] of policies) {
    await limiter.tryAcquire(name, 'once')
    await times(4, () => limiter.tryAcquire(name, 'refused'))
    await limiter.block(name, 'blocked', '1 minute')
    await limiter.peek(name, 'untouched')
    await limiter.tryAcquire(name, 'untouched', { cost: 0 })
    if (/concurrency|leaky/.test(name)) continue
    await limiter.tryAcquire(name, 'refunded', { cost: 2 })
    await limiter.refund(name, 'refunded')
    await limiter.refund(name, 'untouched')
  }
  const keys = await client.keys(`${limiter.prefix}*`)
  // A refund's mark stays for one timeout, even on a key that holds nothing else.
  t.equal(keys.filter(key => !key.includes('~fleet')).length, 16 * 3 + 12 * 2)
  for (const key of keys) {
    const [[, value], [, lifetimeMs], [, [seconds, microseconds]]] = await client.multi().getBuffer(key).pttl(key).time().exec()
    if (lifetimeMs < 0) t.fail(`${key} never expires`)
    if (seconds * 1000 + microseconds / 1000 + lifetimeMs < value.readDoubleLE(1)) t.fail(`${key} expires before its stored expiry`)
  }
})

tap.test('a fixed window is kept for twice its length, and a lockout of unknown pace no longer than twice its own', async t => {
  const limiter = limiterFor(t, client, { api: { max: 5, timeWindow: () => 60_000 } })
  const minutesOf = async key => Math.round(await client.pttl(`${limiter.prefix}v1:{${key}}:api:fixed-window`) / 60_000)
  for (const key of ['charged', 'both']) await limiter.tryAcquire('api', key)
  for (const key of ['blocked', 'blocked', 'both', 'both']) await limiter.block('api', key, '5 minutes')
  t.strictSame(await Promise.all(['charged', 'blocked', 'both'].map(minutesOf)), [2, 5, 10])
})

tap.test("a writer with a short timeout does not cut short another's marks", async t => {
  for (const algorithm of ['fixed-window', 'token-bucket']) {
    const policies = { api: { algorithm, max: 5, timeWindow: 3000 } }
    const patient = limiterFor(t, client, policies, { timeout: 30_000 })
    const hasty = limiterFor(t, client, policies, { timeout: 2000, prefix: patient.prefix })
    for (const limiter of [patient, hasty]) await limiter.tryAcquire('api', 'a')
    t.ok(await client.pttl(`${patient.prefix}v1:{a}:api:${algorithm}`) > 20_000, algorithm)
  }
})

tap.test('keys cannot collide', async t => {
  const limiter = limiterFor(t, client, { a: hourly(1), b: hourly(1), 'a.b': hourly(1) })
  const long = 'x'.repeat(5000)
  const ascii = ['k', 'K', 'k ', 'k:a', 'k}:a', 'k}:a:fixed-window', '{k}', 'k\0', 'k\n', 'k"', 'k\\']
  const ids = [...ascii, 'é', 'e\u0301', '\ud800', '\ud801', '\ufffd', '~ip:k', `${long}1`, `${long}2`]
  const round = () => Promise.all(['a', 'b', 'a.b'].flatMap(policy => ids.map(id => limiter.tryAcquire(policy, id))))
  t.equal(countAllowed(await round()), 3 * ids.length)
  t.equal(countAllowed(await round()), 0)
  t.ok((await client.keys(`${limiter.prefix}*`)).every(key => key.length < 200))
})

tap.test("a deploy's new limit or algorithm applies at once", async t => {
  const before = limiterFor(t, client, { api: hourly(2) })
  await before.tryAcquire('api', 'a', { cost: 2 })
  const after = policy => limiterFor(t, client, { api: policy }, { prefix: before.prefix }).tryAcquire('api', 'a')
  t.has(await after(hourly(5)), { allowed: true, remaining: 2 })
  t.has(await after({ ...hourly(5), algorithm: 'sliding-log' }), { allowed: true, remaining: 4, degraded: false })
})

tap.test('a bucket that is filling is not forgotten', async t => {
  const limiter = limiterFor(t, client, { bucket: { algorithm: 'token-bucket', max: 10, refill: 1, timeWindow: '1 second' } })
  const startedAt = performance.now()
  await times(10, () => limiter.tryAcquire('bucket', 'a'))
  await new Promise(resolve => setTimeout(resolve, 2010))
  const passed = countAllowed(await times(10, () => limiter.tryAcquire('bucket', 'a')))
  t.ok(passed >= 2 && passed <= (performance.now() - startedAt + 1) / 1000, `${passed} passed`)
})
