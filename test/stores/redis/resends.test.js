// Clients send again what a lost connection left unanswered, and the first copy may have run, or may still arrive.
import { setImmediate as nextTurn } from 'node:timers/promises'
import tap from 'tap'
import { clientFor, limiterFor, serverFor } from '../../helpers/redis-apps.js'
import { NO_HEARTBEAT } from '../../helpers/stores.js'

const server = await serverFor(tap)
const client = clientFor(tap, server)
const HOURLY = { max: 2, timeWindow: '1 hour' }

/** Two limiters on the same keys. Each script call of the first goes through `link.relay`. */
async function pair (t, api) {
  const link = { relay: send => send() }
  const evalsha = (...words) => link.relay(() => client.evalsha(...words))
  const here = limiterFor(t, Object.assign(clientFor(t, server), { evalsha }), { api }, NO_HEARTBEAT)
  const there = limiterFor(t, client, { api }, { ...NO_HEARTBEAT, prefix: here.prefix })
  await here.health()
  return { link, here, there }
}

/** Makes a call, and gives a function that sends its late copy. */
async function copyOf (link, call) {
  let copy
  link.relay = send => (copy ??= send) && send()
  await call()
  return copy
}

for (const [what, api, isLockedOut] of [
  ['a fixed window', HOURLY],
  ['a token bucket', { algorithm: 'token-bucket', ...HOURLY }],
  ['slots', { algorithm: 'concurrency', max: 2 }],
  ['a call that a lockout refused', HOURLY, true]
]) {
  tap.test(`a late copy is not charged after a reset: ${what}`, async t => {
    const { link, here, there } = await pair(t, api)
    if (isLockedOut) await there.block('api', 'a', '1 day')
    const lateCopy = await copyOf(link, () => here.tryAcquire('api', 'a'))
    await there.reset('api', 'a')
    await lateCopy()
    t.has(await there.peek('api', 'a'), { used: 0, degraded: false })
  })
}

tap.test("a reset's late copy takes nothing from what others have charged since", async t => {
  const { link, here, there } = await pair(t, HOURLY)
  const lateCopy = await copyOf(link, () => here.reset('api', 'a'))
  await there.tryAcquire('api', 'a')
  await lateCopy()
  t.has(await there.peek('api', 'a'), { used: 1 })
})

tap.test('calls from code that ran twice are confirmed, and a probe passes', async t => {
  const { link, here, there } = await pair(t, HOURLY)
  await there.tryAcquire('api', 'a')
  link.relay = send => send().then(send)
  await Promise.all([here.reset('api', 'a'), here.block('api', 'b', '1 hour')])
  t.has([await there.peek('api', 'a'), await there.peek('api', 'b')], [{ used: 0 }, { reason: 'blocked' }])
  t.has(await here.health(), { store: 'up' })
})

tap.test('a reset works on a full Redis, and on spoilt marks', async t => {
  const { here, there } = await pair(t, HOURLY)
  for (const key of ['a', 'b']) await there.tryAcquire('api', key)
  const [name] = await client.keys(`${here.prefix}*{b}*`)
  // The header's length of the marks.
  await client.setrange(name, 37, Buffer.from([5]))
  await server.command('CONFIG', 'SET', 'maxmemory', 1)
  t.teardown(() => server.command('CONFIG', 'SET', 'maxmemory', 0))
  for (const key of ['a', 'b']) {
    await here.reset('api', key)
    t.has(await there.peek('api', key), { used: 0, degraded: false })
  }
})

tap.test('a batch that filled the key and began a lockout admits as many when it runs twice', async t => {
  const { link, here, there } = await pair(t, { ...HOURLY, block: { duration: '1 day' } })
  link.relay = send => {
    link.relay = next => next()
    return send().then(send)
  }
  const results = await Promise.all([1, 2, 3].map(() => here.tryAcquire('api', 'a')))
  t.strictSame(results.map(({ reason }) => reason), [undefined, undefined, 'limit'])
  t.has(here.stats().api, { blocked: 1 })
  await here.close()
  t.has(await there.peek('api', 'a'), { used: 2, reason: 'blocked' })
})

for (const other of ['tryAcquire', 'peek']) {
  tap.test(`with block, a repeated admission counts once, though the answer to a later ${other} includes it`, async t => {
    const { link, here, there } = await pair(t, { ...HOURLY, max: other === 'peek' ? 1 : 2, block: { duration: '1 day' } })
    const unanswered = []
    link.relay = send => new Promise(resolve => unanswered.push({ send, resolve }))
    const first = here.tryAcquire('api', 'a')
    while (unanswered.length < 1) await nextTurn()
    const second = here[other]('api', 'a')
    while (unanswered.length < 2) await nextTurn()
    link.relay = send => send()
    await unanswered[0].send()
    const replies = await Promise.all(unanswered.map(({ send }) => send()))
    unanswered.forEach(({ resolve }, index) => resolve(replies[index]))
    t.has(await first, { allowed: true })
    t.not((await second).allowed, false)
    await here.close()
    t.has(await there.peek('api', 'a'), { remaining: 0, used: other === 'peek' ? 1 : 2, blockedMs: 0 })
  })
}
