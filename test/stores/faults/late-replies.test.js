import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import tap from 'tap'
import { clientFor, countAllowed, ignore, limiterFor, OUTAGE_TIMEOUT_MS, serverFor, times } from '../../helpers/redis-apps.js'
import { HOST, until } from '../../helpers/redis-server.js'

tap.jobs = 4

const policies = {
  api: { max: 100, timeWindow: '1 hour' },
  slots: { algorithm: 'concurrency', max: 5, leaseTime: '1 hour' }
}

/** A relay to the server that can hold its replies back, and then deliver or lose them. */
async function relayTo (t, server) {
  const links = []
  const relay = createServer(near => {
    const far = connect(server.port, server.host)
    links.push({ near, far })
    near.on('error', ignore).on('close', () => far.destroy()).pipe(far)
    far.on('error', ignore).on('close', () => near.destroy()).on('data', reply => near.write(reply))
  }).listen(0, HOST)
  await once(relay, 'listening')
  const cut = () => links.forEach(({ near }) => near.destroy())
  t.teardown(() => {
    cut()
    relay.close()
  })
  return {
    host: HOST,
    port: relay.address().port,
    cut,
    hold: () => links.forEach(({ far }) => far.pause()),
    deliver: () => links.forEach(({ far }) => far.resume())
  }
}

async function setUp (t) {
  const server = await serverFor(t)
  const relay = await relayTo(t, server)
  const client = clientFor(t, relay)
  await client.ping()
  const limiter = limiterFor(t, client, policies, { timeout: OUTAGE_TIMEOUT_MS })
  const observer = limiterFor(t, clientFor(t, server), policies, { prefix: limiter.prefix })
  await limiter.peek('api', 'a')
  const left = async policy => (await observer.peek(policy, 'a')).remaining
  /** Resolves once the store has heard of all that the limiter did meanwhile. */
  async function caughtUp () {
    await limiter.reaches('up')
    await limiter.list('api')
    await client.ping()
  }
  return { server, relay, client, limiter, left, caughtUp }
}

tap.test('what timed out on a frozen Redis is charged once', async t => {
  const { server, limiter, left, caughtUp } = await setUp(t)
  server.freeze()
  await times(3, () => limiter.tryAcquire(['api', 'slots'], 'a'))
  await times(50, () => limiter.tryAcquire('api', 'a'))
  await sleep(50)
  server.thaw()
  await caughtUp()
  t.same([await left('api'), await left('slots')], [47, 2])
})

tap.test('what the client sends again after a restart is charged once', async t => {
  const { server, limiter, left, caughtUp } = await setUp(t)
  server.freeze()
  await times(3, () => limiter.tryAcquire(['api', 'slots'], 'a'))
  await server.restart()
  await caughtUp()
  t.same([await left('api'), await left('slots')], [97, 2])
})

tap.test("what a late reply granted is not counted beside the fallback's charge", async t => {
  const { relay, limiter, left, caughtUp } = await setUp(t)
  relay.hold()
  t.has(await limiter.tryAcquire(['api', 'slots'], 'a'), { allowed: true, degraded: true })
  t.same([await left('api'), await left('slots')], [99, 4])
  relay.deliver()
  await caughtUp()
  t.same([await left('api'), await left('slots')], [99, 4])
})

tap.test('a lost reply leaks no lease, and charges once', async t => {
  const { relay, limiter, left, caughtUp } = await setUp(t)
  relay.hold()
  await (await limiter.tryAcquire(['api', 'slots'], 'a')).release()
  await sleep(50)
  relay.cut()
  await caughtUp()
  t.same([await left('api'), await left('slots')], [99, 5])
})

tap.test('a lease that is sent twice is held once', async t => {
  const { relay, limiter, left } = await setUp(t)
  relay.hold()
  const asked = limiter.tryAcquire('slots', 'a')
  await until(async () => await left('slots') === 4)
  relay.cut()
  const held = await asked
  t.ok(await left('slots') >= 4)
  await held.release()
  t.ok(await until(async () => await left('slots') === 5))
})

tap.test('a slot that was released in an outage is free after it', async t => {
  const { server, limiter, left } = await setUp(t)
  const [first, second] = await times(3, () => limiter.tryAcquire('slots', 'a'))
  server.freeze()
  await first.release()
  await second.release()
  server.thaw()
  t.ok(await until(async () => await left('slots') === 4), 'and the third is still held')
})

tap.test('a slot that a restart lost is taken again for its holder', async t => {
  const { server, limiter, left } = await setUp(t)
  const held = await limiter.tryAcquire('slots', 'a')
  await server.kill()
  await limiter.tryAcquire('api', 'a')
  await server.restart()
  await until(async () => await left('slots') === 4)
  await held.release()
  t.equal(await left('slots'), 5)
})

tap.test('nothing is left with a client that is connecting again, so it can quit', async t => {
  const { server, relay, client, limiter } = await setUp(t)
  server.freeze()
  relay.cut()
  await until(() => client.status === 'connect')
  await limiter.tryAcquire('api', 'a')
  await limiter.close()
  t.equal(client.offlineQueue.length, 0)
})

tap.test('a probe that is answered after close tells nobody', async t => {
  const { relay, client, limiter } = await setUp(t)
  relay.hold()
  await limiter.tryAcquire('api', 'a')
  await until(() => client.commandQueue.length > 1)
  await limiter.close()
  relay.deliver()
  await client.ping()
  await sleep(10)
  t.same(limiter.changes, ['down'])
})

for (const policy of ['api', 'slots']) {
  tap.test(`calls in flight when Redis stalls are not admitted beside the fallback's (${policy})`, async t => {
    const { server, limiter, left, caughtUp } = await setUp(t)
    const wave = () => times(policies[policy].max, () => limiter.tryAcquire(policy, 'a'))
    server.freeze()
    const first = wave()
    await sleep(0.7 * OUTAGE_TIMEOUT_MS)
    const second = wave()
    await first
    server.thaw()
    t.equal(countAllowed([...await first, ...await second]), policies[policy].max)
    await caughtUp()
    t.equal(await left(policy), 0)
  })
}

for (const [name, giveBack] of Object.entries({
  'a refund': limiter => limiter.refund('api', 'a', 40),
  'a settle downwards': (_limiter, result) => result.settle('api', 60)
})) {
  tap.test(`${name} that the client sends again is made once`, async t => {
    const { relay, client, left, limiter: { prefix } } = await setUp(t)
    const limiter = limiterFor(t, client, policies, { prefix })
    const result = await limiter.tryAcquire('api', 'a', { cost: 100 })
    relay.hold()
    const asked = giveBack(limiter, result)
    await until(async () => await left('api') === 40)
    relay.cut()
    await asked
    t.equal(await left('api'), 40)
    t.equal((await limiter.list('api'))[0].used, 60, 'also after the sync')
  })
}
