// Each operation counts once on a real Redis, through a link that hangs up after the server has run it.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import tap from 'tap'
import { clientFor, everyAlgorithm, ignore, limiterFor, PLAIN_CLIENTS, serverFor } from '../../helpers/redis-apps.js'
import { HOST, until } from '../../helpers/redis-server.js'
import { NO_HEARTBEAT } from '../../helpers/stores.js'

const server = await serverFor(tap)
const direct = clientFor(tap, server)
const policies = { ...everyAlgorithm(100), strict: { max: 100, timeWindow: '1 day', onStoreError: 'reject' } }

/** After `cutNext(n)`, it drops the connection in place of the next n replies to a batch with a change. */
async function relayTo (t) {
  let cuts = 0
  const relay = createServer(near => {
    const far = connect(server.port, server.host)
    let isDoomed = false
    near.on('error', ignore).on('close', () => far.destroy()).on('data', request => {
      isDoomed ||= /"shapes"/.test(request) && !/probe|isPeek/.test(request) && cuts > 0 && cuts-- > 0
      far.write(request)
    })
    far.on('error', ignore).on('close', () => near.destroy()).on('data', reply => isDoomed ? near.destroy() : near.write(reply))
  }).listen(0, HOST)
  await once(relay, 'listening')
  t.teardown(() => { relay.close() })
  return { host: HOST, port: relay.address().port, cutNext: count => { cuts = count }, cutsLeft: () => cuts }
}

const QUICK_RETRIES = { ioredis: { retryStrategy: () => 5 } }

/** Each has spent 10 before, and gives what must be used after it. */
const OPERATIONS = {
  charge: [(limiter, policy) => limiter.charge(policy, 'a', 50), 60],
  acquire: [(limiter, policy) => limiter.tryAcquire(policy, 'a', { cost: 50 }), 60],
  'settle upwards': [(_limiter, policy, first) => first.settle(policy, 60), 60],
  'settle downwards': [(_limiter, policy, first) => first.settle(policy, 7), 7],
  refund: [(limiter, policy) => limiter.refund(policy, 'a', 3), 7]
}

async function setUp (t, name) {
  const relay = await relayTo(t)
  const client = PLAIN_CLIENTS[name](t, relay, QUICK_RETRIES[name] ?? { socket: { host: HOST, port: relay.port, reconnectStrategy: 5 } })
  const limiter = limiterFor(t, client, policies, NO_HEARTBEAT)
  const observer = limiterFor(t, direct, policies, { prefix: limiter.prefix })
  /** What the store holds once it decides the key again. */
  async function used (policy, key = 'a') {
    await until(async () => !(await limiter.peek(policy, key).catch(() => ({ degraded: true }))).degraded)
    return (await observer.peek(policy, key)).used
  }
  return { relay, limiter, observer, used }
}

tap.jobs = 8

for (const name of Object.keys(PLAIN_CLIENTS)) {
  for (const cuts of [1, 3]) {
    for (const [operation, [run, expected]] of Object.entries(OPERATIONS)) {
      tap.test(`${operation}, cut ${cuts} times (${name})`, async t => {
        const { relay, limiter, used } = await setUp(t, name)
        for (const policy of ['fixed-window', 'sliding-log', 'token-bucket']) {
          const first = await limiter.tryAcquire(policy, 'a', { cost: 10 })
          relay.cutNext(cuts)
          await run(limiter, policy, first)
          t.equal(await used(policy), expected, policy)
          t.ok(relay.cutsLeft() < cuts)
          relay.cutNext(0)
        }
      })
    }

    tap.test(`a slot is taken once and released once, cut ${cuts} times (${name})`, async t => {
      const { relay, limiter, used } = await setUp(t, name)
      await limiter.tryAcquire('concurrency', 'a')
      relay.cutNext(cuts)
      const held = await limiter.tryAcquire('concurrency', 'a', { cost: 5 })
      t.equal(await used('concurrency'), 6)
      relay.cutNext(cuts)
      await held.release()
      t.equal(await used('concurrency'), 1)
    })

    tap.test(`with 'reject', a request is charged only if it is admitted, cut ${cuts} times (${name})`, async t => {
      const { relay, limiter, used } = await setUp(t, name)
      await limiter.tryAcquire('strict', 'a')
      relay.cutNext(cuts)
      // A client that sends the call again shows that Redis is back, which then decides anew.
      const { reason } = await limiter.tryAcquire('strict', 'a', { cost: 50 })
      const isResent = name === 'ioredis'
      t.strictSame([reason, await used('strict')], isResent ? [undefined, 51] : ['store-unavailable', 1])
    })
  }
}
