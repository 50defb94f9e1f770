// An outage gives no fresh budget, and what happens during it reaches the store.
import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../../helpers/fake-time.js'
import { clientFor, countAllowed, everyAlgorithm, limiterFor, OUTAGE_TIMEOUT_MS, PLAIN_CLIENTS, serverFor, times } from '../../helpers/redis-apps.js'
import { until } from '../../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../../helpers/stores.js'
import { limiterFor as limiterOnStore } from '../../helpers/timeline.js'

const hourly = max => ({ api: { max, timeWindow: '1 hour' } })

async function connected (t, connect = clientFor) {
  const server = await serverFor(t)
  const client = connect(t, server)
  await client.ping()
  return { server, client }
}

for (const [name, connect] of Object.entries(PLAIN_CLIENTS)) {
  tap.test(`a hiccup admits nothing over the limit of one process (${name})`, async t => {
    const { server, client } = await connected(t, connect)
    const limiter = limiterFor(t, client, hourly(100), { timeout: OUTAGE_TIMEOUT_MS })
    const round = () => times(500, index => limiter.tryAcquire('api', index % 50))
    await times(50, key => limiter.tryAcquire('api', key, { cost: 95 }))
    server.freeze()
    t.equal(countAllowed(await round()), 250)
    server.thaw()
    await limiter.reaches('up')
    t.equal(countAllowed(await round()), 0)
    t.same(await times(50, async key => (await limiter.peek('api', key)).used), Array(50).fill(100))
  })

  tap.test(`a settle reaches a Redis that was frozen (${name})`, async t => {
    const { server, client } = await connected(t, connect)
    const limiter = limiterFor(t, client, hourly(500), { timeout: OUTAGE_TIMEOUT_MS })
    const [dearer, cheaper] = await times(2, key => limiter.tryAcquire('api', key, { cost: 10 }))
    server.freeze()
    await dearer.settle('api', 400)
    await cheaper.settle('api', 3)
    server.thaw()
    await limiter.reaches('up')
    t.has(await times(2, key => limiter.peek('api', key)), [{ remaining: 100, degraded: false }, { remaining: 497, degraded: false }])
  })
}

for (const [fallbackShare, total] of [[1, 120], [1 / 3, 102]]) {
  tap.test(`three processes with a share of ${fallbackShare.toFixed(2)} admit ${total} of 100 through a restart`, async t => {
    const { server, client } = await connected(t)
    const fleet = [1, 2, 3].map(() => limiterFor(t, client, hourly(100), { prefix: 'fleet:', fallbackShare }))
    const round = async count => countAllowed(await times(count, index => fleet[index % 3].tryAcquire('api', 'a')))
    await round(90)
    await times(3, index => fleet[index].peek('api', 'a'))
    await server.command('SAVE')
    await server.kill()
    await until(() => client.status !== 'ready')
    t.equal(90 + await round(300), total)
    await server.restart()
    for (const limiter of fleet) await limiter.reaches('up')
    t.equal(await round(300), 0)
    t.has(await fleet[0].peek('api', 'a'), { used: 100, degraded: false })
  })
}

for (const [fallbackShare, ofHeard, ofUnheard] of [[1, 8, 20], [1 / 4, 2, 5], [1 / 100, 1, 1]]) {
  tap.test(`every algorithm goes on from what Redis last said, with a share of ${fallbackShare}`, async t => {
    const { server, client } = await connected(t)
    const policies = everyAlgorithm(20)
    const names = Object.keys(policies)
    const here = limiterFor(t, client, policies, { fallbackShare })
    const there = limiterFor(t, client, policies, { prefix: here.prefix })
    const admitted = async (name, key) => countAllowed(await times(30, () => here.tryAcquire(name, key)))
    for (const name of names) {
      await there.tryAcquire(name, 'heard', { cost: 11 })
      await here.tryAcquire(name, 'heard')
    }
    await server.command('SAVE')
    await server.kill()
    await until(() => client.status !== 'ready')
    // A leaky bucket starts one at a time.
    const expected = name => ({ 'leaky-bucket': [0, 1] })[name] ?? [ofHeard, ofUnheard]
    for (const name of names) {
      t.same([await admitted(name, 'heard'), await admitted(name, 'unheard')], expected(name), name)
    }

    await server.restart()
    await here.reaches('up')
    for (const name of names.filter(name => name !== 'leaky-bucket')) {
      t.has(await here.peek(name, 'heard'), { used: 12 + expected(name)[0], degraded: false }, `${name} has told Redis`)
    }
  })
}

const HOUR_MS = 3_600_000
const PACED = [
  ...['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket']
    .map(algorithm => ({ algorithm, timeWindow: HOUR_MS })),
  { algorithm: 'calendar-window', period: 'hour' }
]

/** Spends the limit, loses the store if a share is given, and gives what has been admitted since, at each half minute of three hours. */
async function greedyClient (t, time, policy, fallbackShare) {
  const backend = mapBackend()
  const limiter = limiterOnStore(t, createStore(backend, { timeout: PATIENT_TIMEOUT, fallbackShare }), { api: { ...policy, max: 40 } })
  const start = (Math.floor(Date.now() / HOUR_MS) + 1) * HOUR_MS
  time.set(start)
  await times(40, () => limiter.tryAcquire('api', 'a'))
  if (fallbackShare !== undefined) backend.update = () => Promise.reject(new Error('gone'))
  const totals = [0]
  for (let step = 1; step <= 360; step++) {
    time.set(start + step * 30_000)
    let total = totals.at(-1)
    while ((await limiter.tryAcquire('api', 'a')).allowed) total++
    totals.push(total)
  }
  await limiter.close()
  return totals
}

for (const policy of PACED) {
  tap.test(`the fallback admits its share of what time gives back (${policy.algorithm})`, async t => {
    const time = fakeTime(t)
    const exact = await greedyClient(t, time, policy)
    for (const share of [1, 1 / 4]) {
      const totals = await greedyClient(t, time, policy, share)
      const rounding = step => share < 1 ? step / 120 : 0
      t.equal(totals.findIndex((total, step) => total > Math.ceil(exact[step] * share) + rounding(step)), -1, `never more than ${share}, rounded up`)
      t.ok(totals.at(-1) >= exact.at(-1) * share * 0.85, `and not much less: ${totals.at(-1)} of ${exact.at(-1)}`)
    }
  })
}
