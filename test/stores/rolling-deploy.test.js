// Limiters of an earlier release and of this one, on one store, as they are while a deploy rolls.
import * as current from 'fastify-limiter'
import tap from 'tap'
import { importCommit } from '../helpers/earlier-release.js'
import { fakeTime } from '../helpers/fake-time.js'
import { clientFor, countAllowed, everyAlgorithm, newPrefix, serverFor, subscribers, times } from '../helpers/redis-apps.js'
import { until } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT as timeout, steerClock } from '../helpers/stores.js'
import { brief } from '../helpers/timeline.js'

const EARLIER = { '2e028fa': await importCommit('2e028fa'), 1389977: await importCommit('1389977') }
/** The first release has neither pauses nor overrides. */
const [FIRST, SINCE_FIRST] = [{ commits: ['2e028fa'] }, { commits: Object.keys(EARLIER).filter(commit => commit !== '2e028fa') }]
const server = await serverFor(tap)
const plain = clientFor(tap, server)
await plain.ping()
const { client, settle } = steerClock(plain)
const BOTH_WAYS = [['old', 'new'], ['new', 'old']]

/** Runs for each release and shared store. `deploy(policies)` gives `{ old, new }`, which may meet no store error. */
function test (name, body, { realTime = false, commits = Object.keys(EARLIER) } = {}) {
  for (const [commit, kind] of commits.flatMap(commit => [[commit, 'redis'], [commit, 'backend']])) {
    tap.test(`${name} (${commit}, ${kind})`, async t => {
      const releases = { old: EARLIER[commit], new: current }
      const time = realTime ? undefined : fakeTime(t, { settle })
      const [prefix, backend, limiters] = [newPrefix(), mapBackend(), []]
      const storeOf = ({ RedisStore, createStore }) =>
        kind === 'redis' ? new RedisStore({ client: realTime ? plain : client, prefix, timeout }) : createStore(backend, { timeout })
      const deploy = (policies, options) => Object.fromEntries(Object.entries(releases).map(([age, release]) => {
        limiters.push(release.createLimiter({ policies, store: storeOf(release), ...options }))
        return [age, limiters.at(-1)]
      }))
      t.teardown(() => Promise.all(limiters.map(limiter => limiter.close())))
      await body(t, { commit, kind, time, prefix, deploy })
      t.strictSame(limiters.flatMap(limiter => Object.values(limiter.stats())).filter(({ storeErrors }) => storeErrors > 0), [])
    })
  }
}

const { 'leaky-bucket': _, ...COUNTED } = everyAlgorithm(10)

test('both count towards one limit', async (t, { deploy }) => {
  const fleet = deploy(COUNTED)
  for (const policy of Object.keys(COUNTED)) {
    const left = []
    for (const age of ['old', 'new', 'new', 'old', 'new']) left.push((await fleet[age].tryAcquire(policy, 'in turn', { cost: 2 })).remaining)
    t.strictSame(left, [8, 6, 4, 2, 0], policy)
    t.equal(brief(await fleet.old.tryAcquire(policy, 'in turn')), brief(await fleet.new.tryAcquire(policy, 'in turn')), 'the refusals agree')
    t.equal(countAllowed(await times(40, index => fleet[index % 2 ? 'old' : 'new'].tryAcquire(policy, 'at once'))), 10)
  }
})

test("each can refund and reset the other's charges", async (t, { deploy }) => {
  const fleet = deploy(COUNTED)
  for (const [one, other] of BOTH_WAYS) {
    for (const policy of Object.keys(COUNTED).filter(policy => policy !== 'concurrency')) {
      await fleet[one].tryAcquire(policy, one, { cost: 7 })
      await fleet[other].refund(policy, one, 3)
      t.has(await fleet[one].peek(policy, one), { remaining: 6 }, policy)
      await fleet[other].reset(policy, one)
      t.has(await fleet[one].peek(policy, one), { remaining: 10 }, policy)
    }
  }
})

test('a long log is shared, and expires entry by entry', async (t, { deploy, time }) => {
  const fleet = deploy({ log: { algorithm: 'sliding-log', max: 150, timeWindow: 1000 } })
  const admitted = []
  for (let at = 0; at < 1500; at += 5) {
    if ((await fleet[at % 15 ? 'old' : 'new'].tryAcquire('log', 'key')).allowed) admitted.push(at)
    time.set(Date.now() + 5)
  }
  t.strictSame(admitted, Array.from({ length: 300 }, (_, index) => 5 * index).filter(at => at % 1000 < 750))
})

test('leases are held, renewed and released on both sides', async (t, { deploy, time }) => {
  const fleet = deploy({ slots: { algorithm: 'concurrency', max: 6, leaseTime: 3000 } })
  const free = () => Promise.all([fleet.old, fleet.new].map(async limiter => (await limiter.peek('slots', 'key')).remaining))
  const leases = []
  for (const age of ['old', 'new', 'old', 'new', 'new', 'old']) leases.push(await fleet[age].tryAcquire('slots', 'key'))
  t.equal(countAllowed(leases), 6)
  for (const [released, lease] of leases.entries()) {
    await time.advance(7000)
    t.strictSame(await free(), [released, released], 'what is held outlives leaseTime')
    await lease.release()
  }
  t.strictSame(await free(), [6, 6])
})

test('the leases of a process that has stopped expire for the other', async (t, { deploy, time }) => {
  for (const [stopped, living] of BOTH_WAYS) {
    const fleet = deploy({ [stopped]: { algorithm: 'concurrency', max: 5, leaseTime: 3000 } })
    await times(3, () => fleet[stopped].tryAcquire(stopped, 'key'))
    await fleet[living].tryAcquire(stopped, 'key')
    await fleet[stopped].close()
    await time.advance(2999)
    t.has(await fleet[living].peek(stopped, 'key'), { remaining: 1 })
    await time.advance(1)
    t.has(await fleet[living].peek(stopped, 'key'), { remaining: 4 })
  }
})

test('the tickets of a leaky bucket have one order, pace and capacity', async (t, { deploy, time }) => {
  const fleet = deploy({ paced: { algorithm: 'leaky-bucket', max: 4, timeWindow: 1000, capacity: 7 } })
  const starts = []
  for (const age of ['old', 'new', 'new', 'old', 'old', 'new', 'old', 'new', 'old', 'new']) {
    starts.push(fleet[age].acquire('paced', 'key').then(({ allowed, reason }) => allowed ? time.elapsed() : reason))
    await time.settle()
  }
  await time.advance(2000)
  t.strictSame(await Promise.all(starts), [0, 250, 500, 750, 1000, 1250, 1500, 1750, 'queue-full', 'queue-full'])
})

test('a lockout holds for both, and grows from one to the other', async (t, { commit, deploy, time }) => {
  const fleet = deploy({ login: { max: 1, timeWindow: 1000, block: { duration: 10_000, after: 2, factor: 2, maxDuration: '1 hour' } } })
  for (const [one, other] of BOTH_WAYS) {
    const attempt = async age => brief(await fleet[age].tryAcquire('login', one))
    for (const [first, second, lengthMs] of [[one, other, 10_000], [other, one, 20_000], [one, other, 40_000]]) {
      await attempt(first)
      t.equal(await attempt(second), 'limit 1000', 'the first strike')
      await attempt(first)
      // The first release's script also doubles the half millisecond that marks an earned lockout.
      const lastDigit = commit === '2e028fa' ? '[0-2]' : '0'
      for (const age of [one, other]) t.match(await attempt(age), new RegExp(`^blocked ${lengthMs / 10}${lastDigit}$`))
      await time.advance(lengthMs + 2)
    }
    await fleet[one].block('login', one, 5000)
    t.equal(await attempt(other), 'blocked 5000')
    await fleet[other].reset('login', one)
    t.equal(await attempt(one), 'ok 0')
  }
})

test('the old code goes on counting on a paused key, and leaves the pause in place', async (t, { deploy, time }) => {
  const fleet = deploy(COUNTED)
  for (const policy of Object.keys(COUNTED)) {
    await fleet.new.tryAcquire(policy, 'key', { cost: 4 })
    await fleet.new.pause(policy, 'key', 5000)
    t.equal(brief(await fleet.old.tryAcquire(policy, 'key', { cost: 5 })), 'ok 1', policy)
    t.has(await fleet.old.tryAcquire(policy, 'key', { cost: 2 }), { allowed: false })
    t.has(await fleet.new.tryAcquire(policy, 'key'), { allowed: false, retryAfterMs: 5000 })
    await time.advance(5000)
    t.equal(brief(await fleet.new.tryAcquire(policy, 'key')), 'ok 0')
  }
}, FIRST)

test("each keeps the other's pause", async (t, { deploy, time }) => {
  const fleet = deploy(COUNTED)
  for (const [one, other] of BOTH_WAYS) {
    for (const policy of Object.keys(COUNTED)) {
      await fleet[other].tryAcquire(policy, one, { cost: 4 })
      await fleet[one].pause(policy, one, 5000)
      t.has(await fleet[other].tryAcquire(policy, one), { allowed: false, retryAfterMs: 5000 }, policy)
      await time.advance(5000)
      t.equal(brief(await fleet[other].tryAcquire(policy, one)), 'ok 5')
    }
  }
}, SINCE_FIRST)

test("each follows, lists and clears the other's overrides", async (t, { deploy, time }) => {
  const fleet = deploy({ api: { max: 10, timeWindow: '1 day' } }, { overrides: true })
  // Overrides are polled in real time.
  const bothSee = (ofAnyone, ofVip) => until(async () => {
    const limits = await Promise.all([fleet.old, fleet.new].flatMap(limiter => ['anyone', 'vip'].map(key => limiter.peek('api', key))))
    return limits.map(({ max }) => max).join() === [ofAnyone, ofVip, ofAnyone, ofVip].join()
  })
  for (const [one, other] of BOTH_WAYS) {
    await fleet[one].override('api', { max: 20 })
    await fleet[other].override('api', { max: 30 }, { key: 'vip', duration: '1 minute' })
    t.ok(await bothSee(20, 30))
    t.same(await fleet[one].overrides(), await fleet[other].overrides())
    await fleet[other].clearOverride('api')
    t.ok(await bothSee(10, 30))
    time.set(Date.now() + 60_000)
    t.ok(await bothSee(10, 10))
  }
}, SINCE_FIRST)

test("each lists and resets all of the other's keys", async (t, { deploy }) => {
  const fleet = deploy({ api: { max: 10, timeWindow: '1 day' } })
  for (const [one, other] of BOTH_WAYS) {
    await fleet[one].health()
    for (const key of ['a', 'b']) await fleet[one].tryAcquire('api', key)
    t.same((await fleet[other].list('api')).map(({ key }) => key).sort(), ['a', 'b'])
    await fleet[other].resetAll()
    t.same(await fleet[one].list('api'), [])
  }
}, SINCE_FIRST)

/** Pauses a leaky bucket for 3 s. `arrive` adds a request, and `starts` gives the time at which each began. */
async function pausedBucket ({ kind, prefix, deploy, time }) {
  const fleet = deploy({ paced: { algorithm: 'leaky-bucket', max: 4, timeWindow: 1000 } })
  await fleet.new.pause('paced', 'key', 3000)
  const started = []
  return {
    async arrive (age, options) {
      started.push(fleet[age].acquire('paced', 'key', options).then(({ allowed, reason }) => allowed ? time.elapsed() : reason, () => 'left'))
      await time.settle()
    },
    /** A waiter asks again when its subscription begins, which fake time does not steer. */
    async subscribed (limiters) {
      await until(async () => kind !== 'redis' || await subscribers(server, prefix) === limiters)
      await time.settle()
    },
    starts: () => time.advance(6000).then(() => Promise.all(started))
  }
}

test('a leaky bucket that was paused keeps its pace for both', async (t, context) => {
  const { arrive, starts } = await pausedBucket(context)
  for (const age of ['old', 'old', 'new', 'old']) await arrive(age)
  t.strictSame(await starts(), [3000, 3250, 3500, 3750])
}, SINCE_FIRST)

test('a leaky bucket that was paused keeps its pace for both, though the old code ignores the pause', async (t, context) => {
  const { arrive, subscribed, starts } = await pausedBucket(context)
  for (const age of ['old', 'old']) await arrive(age)
  await subscribed(1)
  for (const age of ['new', 'new']) await arrive(age)
  const [first, second, third, fourth] = await starts()
  t.strictSame([first, second, fourth - third], [0, 250, 250])
  t.ok(third >= 3000, 'the new code waits for the end of the pause')
}, FIRST)

// docs/format.md states this limit. Newer code stores a paused bucket as it will be when the pause ends, which is empty.
test('an old waiter that asks again after the new code has written a paused bucket starts early', async (t, context) => {
  const { arrive, subscribed, starts } = await pausedBucket(context)
  const leaver = new AbortController()
  for (const options of [{}, { signal: leaver.signal }, {}]) await arrive('old', options)
  await subscribed(1)
  await arrive('new')
  await subscribed(2)
  leaver.abort()
  const all = await starts()
  t.strictSame(all.slice(0, 3), [0, 'left', 0])
  t.ok(all[3] >= 3000, 'the new code still waits for the end of the pause')
}, FIRST)

test("the old code's refusals on a paused key lock it out once the pause is over", async (t, { deploy, time }) => {
  const fleet = deploy({ login: { max: 1, timeWindow: '1 hour', block: { duration: '2 hours', after: 2 } } })
  await fleet.new.tryAcquire('login', 'key')
  await fleet.new.pause('login', 'key', 5000)
  t.has(await fleet.old.tryAcquire('login', 'key'), { allowed: false })
  await time.advance(5000)
  for (const age of ['new', 'new', 'old']) await fleet[age].tryAcquire('login', 'key')
  t.has(await fleet.old.tryAcquire('login', 'key'), { reason: 'blocked' })
}, FIRST)

test('a slot that one releases goes to a waiter of the other', async (t, { kind, deploy, prefix }) => {
  const fleet = deploy({ slot: { algorithm: 'concurrency', max: 1, queue: { max: 1 } } })
  for (const [holder, waiter] of BOTH_WAYS) {
    const held = await fleet[holder].acquire('slot', 'key')
    const next = fleet[waiter].acquire('slot', 'key')
    await until(async () => fleet[waiter].stats().slot.waiting === 1 && (kind !== 'redis' || await subscribers(server, prefix) > 0))
    await held.release()
    t.has(await next, { allowed: true })
    await (await next).release()
  }
}, { realTime: true })

tap.test("a refund by one is announced to the other's waiter, who would else sleep for a day", async t => {
  for (const pair of Object.values(EARLIER).flatMap(old => [[old, current], [current, old]])) {
    const prefix = newPrefix()
    const [giving, waiting] = pair.map(release => release.createLimiter({
      policies: { daily: { max: 1, timeWindow: '1 day', queue: { max: 1 } } },
      store: new release.RedisStore({ client: plain, prefix, timeout })
    }))
    t.teardown(() => Promise.all([giving.close(), waiting.close()]))
    const listener = clientFor(t, server)
    const announced = []
    listener.on('message', (_channel, name) => announced.push(name))
    await listener.subscribe(`${prefix}v1:freed`)
    await giving.acquire('daily', 'key')
    const next = waiting.acquire('daily', 'key')
    await until(async () => await subscribers(server, prefix) === 2)
    await giving.refund('daily', 'key')
    await until(() => announced.some(name => name.endsWith('{key}:daily:fixed-window')))
    t.has(await next, { allowed: true })
  }
})
