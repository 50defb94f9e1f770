// What a limit says now holds for every call, also for those who wait already.
import { AsyncLocalStorage } from 'node:async_hooks'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { callers, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const queue = { max: 500, maxWait: '1 hour' }
const BACKLOGS = { 'fixed-window': { queue }, 'sliding-log': { queue }, 'token-bucket': { queue }, 'leaky-bucket': { capacity: 500 } }

for (const [algorithm, fields] of Object.entries(BACKLOGS)) {
  test(`a backlog on a ${algorithm} follows a max that drops from 50 to 5`, async (t, { store, time }) => {
    let max = 50
    let started = 0
    const limiter = limiterFor(t, store, { api: { algorithm, max: () => max, timeWindow: 1000, ...fields } })
    for (let count = 0; count < 300; count++) limiter.acquire('api', 'key').then(({ allowed }) => { started += allowed })
    await time.advance(1500)
    max = 5
    // What a bucket has spent stays spent, and takes ten seconds to come back at the new pace.
    await time.advance(10_000)
    started = 0
    await time.advance(4000)
    t.equal(started, 20)
  })
}

test('waiters who leave a leaky bucket do not drain it at the pace that held when they came', async (t, { store, time }) => {
  let max = 100
  const limiter = limiterFor(t, store, { api: { algorithm: 'leaky-bucket', max: () => max, timeWindow: 1000, capacity: 10 } })
  const { log, calls, start } = callers(limiter, time)
  for (const name of 'abcd') await start(name, 'api')
  await time.advance(10)
  max = 1
  await start('e', 'api')
  await time.advance(500)
  await calls.d.abort()
  await time.advance(2000)
  t.strictSame(log, ['a at 0', 'b at 10', 'd aborted at 510', 'c at 1010', 'e at 2010'])
})

test('a pause lengthens the default maxWait, but not one that is set', async (t, { store, time }) => {
  const policy = { max: 1, timeWindow: 1000 }
  const limiter = limiterFor(t, store, { lenient: { ...policy, queue: { max: 1 } }, strict: { ...policy, queue: { max: 1, maxWait: 5000 } } })
  const { log, start } = callers(limiter, time)
  for (const name of ['lenient', 'strict']) {
    await limiter.pause(name, 'key', 60_000)
    await start(name, name)
  }
  await time.advance(60_000)
  t.strictSame(log, ['strict queue-timeout at 0', 'lenient at 60000'])
})

test('acquire, with a request or without, and peek all exempt a key on the allowList', async (t, { store }) => {
  const limiter = limiterFor(t, store, { api: { max: 1, timeWindow: 1000 } }, { allowList: ['10.0.0.1'] })
  const answers = [
    await limiter.acquire('api', '10.0.0.1'),
    await limiter.acquire('api', '10.0.0.1', { request: { job: 7 } }),
    await limiter.peek('api', '10.0.0.1')
  ]
  t.strictSame(answers.map(({ remaining }) => remaining), [Infinity, Infinity, Infinity])
})

test("a waiter's functions run in its own async context, whoever wakes it", async (t, { store, time }) => {
  const user = new AsyncLocalStorage()
  const seen = []
  const max = () => seen.push(user.getStore()) && 1
  const limiter = limiterFor(t, store, { slots: { algorithm: 'concurrency', max, queue: { max: 1 } } })
  const lease = await user.run('ann', () => limiter.acquire('slots', 'key'))
  const waiting = user.run('bob', () => limiter.acquire('slots', 'key'))
  await time.settle()
  await user.run('eve', () => lease.release())
  await time.settle()
  await (await waiting).release()
  t.strictSame([...new Set(seen)], ['ann', 'bob'])
})

test('a waiter keeps its limits if their function fails meanwhile', async (t, { store, time }) => {
  let max = () => 1
  const limiter = limiterFor(t, store, { api: { max: () => max(), timeWindow: 1000, queue: { max: 2 } } })
  const { log, start } = callers(limiter, time)
  for (const name of ['a', 'b', 'c']) await start(name, 'api')
  max = () => { throw new Error('no database') }
  await time.advance(1000)
  max = () => Promise.reject(new Error('no database'))
  await time.advance(1000)
  t.strictSame(log, ['a at 0', 'b at 1000', 'c at 2000'])
})

test('a pause refuses at once those whose maxWait it outlasts, and no others', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { api: { max: 1, timeWindow: 1000, queue: { max: 5, maxWait: 3000 } } })
  const { log, calls, start } = callers(limiter, time)
  for (const name of 'abc') await start(name, 'api')
  await limiter.pause('api', 'key', 4500)
  await time.settle()
  await start('d', 'api')
  t.has(calls.d.result, { retryAfterMs: 4500 })
  await time.advance(2000)
  await start('e', 'api')
  await time.advance(3000)
  t.strictSame(log, ['a at 0', 'b queue-timeout at 0', 'c queue-timeout at 0', 'd queue-timeout at 0', 'e at 4500'])
})

/** A queue of slots with ten waiters, whose `max` function then takes `lookup.ms` to give `lookup.max`. */
async function backlogWithLookup (t, { store, time }, lookup) {
  let isWaiting = false
  const max = async () => isWaiting ? new Promise(resolve => setTimeout(() => resolve(lookup.max), lookup.ms)) : 2
  const limiter = limiterFor(t, store, { slots: { algorithm: 'concurrency', max, queue: { max: 10 } } }, { overrides: true })
  const lease = await limiter.acquire('slots', 'key', { cost: 2 })
  const { log, calls, start } = callers(limiter, time)
  for (const name of '0123456789') await start(name, 'slots')
  isWaiting = true
  return { limiter, lease, log, calls }
}

test('waiters follow a quick async max', async (t, context) => {
  const { lease, log } = await backlogWithLookup(t, context, { max: 1, ms: 5 })
  await lease.release()
  await context.time.advance(1000)
  t.strictSame(log, ['0 at 5'])
})

test('a slow async max holds up its queue once, for 100 ms', async (t, context) => {
  const { lease, log, calls } = await backlogWithLookup(t, context, { max: 2, ms: 2000 })
  await lease.release()
  await context.time.advance(100)
  for (const call of Object.values(calls)) await call.release()
  t.strictSame(log, [...'0123456789'].map(name => `${name} at 100`))
})

test('a slow async max still reaches those who wait', async (t, context) => {
  const { limiter, log } = await backlogWithLookup(t, context, { max: 2, ms: 300 })
  await limiter.override('slots', { scale: 1.5 })
  await context.time.advance(1000)
  t.strictSame(log, ['0 at 300'])
})

test('an override reaches a waiter whose lookup is still under way', async (t, context) => {
  const { limiter, log } = await backlogWithLookup(t, context, { max: 2, ms: 5000 })
  await limiter.override('slots', { scale: 1 })
  await context.time.advance(200)
  await limiter.override('slots', { max: 3 })
  await context.time.advance(100)
  t.strictSame(log, ['0 at 200'])
})
