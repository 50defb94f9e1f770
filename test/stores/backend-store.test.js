import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter, createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, turns } from '../helpers/fake-time.js'
import { until } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../helpers/stores.js'

const DAY = { max: 2, timeWindow: '1 day' }
const POLICIES = {
  fallback: DAY,
  allow: { ...DAY, onStoreError: 'allow' },
  reject: { ...DAY, onStoreError: 'reject' },
  log: { ...DAY, algorithm: 'sliding-log' },
  paced: { ...DAY, algorithm: 'leaky-bucket', onStoreError: 'allow' },
  slots: { algorithm: 'concurrency', max: 1 }
}

/** A limiter on a Map backend. While `fault` is set, it stands in for the backend's update, and is given the real one. */
function setUp (t, timeout = PATIENT_TIMEOUT) {
  const { values, update } = mapBackend()
  const rig = { values, updates: [], events: [], fault: undefined }
  const backend = {
    update (keys, change) {
      rig.updates.push(keys)
      return rig.fault ? rig.fault(keys, change, update) : update(keys, change)
    }
  }
  rig.limiter = createLimiter({ policies: POLICIES, store: createStore(backend, { timeout }) })
    .on('storeDown', ({ error }) => rig.events.push(error.message))
    .on('storeUp', () => rig.events.push('up'))
  rig.recover = () => {
    rig.fault = undefined
    return until(() => rig.events.at(-1) === 'up')
  }
  t.teardown(() => rig.limiter.close())
  return rig
}

/** A value outlasts its count, for the sake of its marks. */
const countsNothing = ({ values }) => [...values.values()].every(value => JSON.parse(value)[3] === 0)

function gate () {
  let open
  return { opened: new Promise(resolve => { open = resolve }), open }
}

const OUTAGES = {
  throws: [() => { throw new Error('no connection') }, /no connection/],
  rejects: [() => Promise.reject(new Error('no connection')), /no connection/],
  hangs: [() => new Promise(() => {}), /no answer within 50 ms/],
  'never calls change': [() => {}, /without calling change/],
  'gives too few values': [(keys, change) => change([]), /a value for each key/],
  'gives no list of values': [(keys, change) => change(undefined), /a value for each key/],
  'gives rows in place of values': [(keys, change) => change(keys.map(key => ({ key }))), /as text/],
  'gives null as the time': [(keys, change) => change([null], null), /time in milliseconds/],
  'gives words as the time': [(keys, change) => change([null], 'noon'), /time in milliseconds/],
  'swallows the error of a second try': [(keys, change) => {
    change([null])
    try { change([]) } catch {}
  }, /without calling change/]
}

for (const [how, [fault, message]] of Object.entries(OUTAGES)) {
  tap.test(`onStoreError decides while a backend ${how}`, async t => {
    const rig = setUp(t, how === 'hangs' ? 50 : PATIENT_TIMEOUT)
    rig.fault = fault
    const ask = policy => rig.limiter.tryAcquire(policy, 'k')
    await ask('allow')
    await until(() => rig.events.length > 0)
    const thrice = async policy => [await ask(policy), await ask(policy), await ask(policy)]
    t.match(await thrice('fallback'), [true, true, false].map(allowed => ({ allowed, degraded: true })))
    t.match(await thrice('allow'), Array(3).fill({ allowed: true, degraded: true }))
    t.match(await thrice('reject'), Array(3).fill({ allowed: false, reason: 'store-unavailable' }))
    t.equal(rig.updates.filter(([key]) => key.includes('{k}')).length, 1, 'once a probe has failed too, nobody waits for the backend')
    await t.rejects(rig.limiter.reset('reject', 'k'), { code: 'FST_LIMITER_STORE_UNAVAILABLE' })

    await rig.recover()
    t.match(rig.events, [message, 'up'])
    t.match(await rig.limiter.tryAcquire('fallback', 'k'), { allowed: false, degraded: false }, "the fallback's charges have arrived")
  })
}

tap.test('an update that reads after the timeout writes nothing', async t => {
  const rig = setUp(t, 50)
  const { opened, open } = gate()
  rig.fault = (keys, change, update) => opened.then(() => update(keys, change))
  t.match(await Promise.all([1, 2].map(() => rig.limiter.tryAcquire('allow', 'k'))), [{ degraded: true }, { degraded: true }])
  await sleep(10)
  open()
  await rig.recover()
  t.match(await rig.limiter.peek('allow', 'k'), { remaining: 2 })
})

tap.test('an update that commits after the timeout is taken back', async t => {
  const rig = setUp(t, 200)
  const { opened, open } = gate()
  rig.fault = (keys, change, update) => update(keys, change).then(() => opened)
  const result = await rig.limiter.tryAcquire(['allow', 'slots'], 'k')
  t.match(result, { allowed: true, degraded: true })
  t.ok(rig.values.has('v1:{k}:slots:concurrency'))
  await result.release()
  open()
  await rig.recover()
  t.ok(await until(() => countsNothing(rig)))
})

tap.test("so is a leaky bucket's turn", async t => {
  const rig = setUp(t, 200)
  const { opened, open } = gate()
  rig.fault = (keys, change, update) => update(keys, change).then(() => opened)
  t.match(await rig.limiter.tryAcquire('paced', 'k'), { allowed: true, degraded: true })
  t.equal(rig.values.size, 1)
  open()
  await rig.recover()
  t.ok(await until(() => countsNothing(rig)))
})

tap.test('a slot that was released during an outage is freed after it', async t => {
  const rig = setUp(t)
  const held = await rig.limiter.tryAcquire('slots', 'k')
  rig.fault = OUTAGES.rejects[0]
  await held.release()
  t.equal(rig.values.size, 1)
  await rig.recover()
  t.match(await rig.limiter.tryAcquire('slots', 'k'), { allowed: true, degraded: false })
})

tap.test("a backend's error is reported without the client's key", async t => {
  const rig = setUp(t)
  rig.fault = keys => Promise.reject(new Error(`could not lock ${keys[0]}`))
  await rig.limiter.tryAcquire('allow', 'secret')
  t.match(rig.events, [/could not lock/])
  t.notMatch(rig.events[0], /secret/)
})

tap.test('calls that come during an update share the next one, in order', async t => {
  const rig = setUp(t)
  rig.fault = (keys, change, update) => turns(1).then(() => update(keys, change))
  const results = await Promise.all(Array.from({ length: 100 }, () => rig.limiter.tryAcquire('reject', 'k')))
  t.strictSame(results.map(({ allowed }) => allowed), results.map((_, index) => index < 2))
  t.equal(rig.updates.length, 2)
})

tap.test('a call on two busy keys waits for the calls before it on both', async t => {
  const rig = setUp(t)
  const { opened, open } = gate()
  rig.fault = async (keys, change, update) => {
    if (keys.length === 1 && keys[0].includes(':reject:')) await opened
    return update(keys, change)
  }
  const calls = [rig.limiter.tryAcquire('allow', 'k'), rig.limiter.tryAcquire('reject', 'k', { cost: 2 }), rig.limiter.tryAcquire(['allow', 'reject'], 'k')]
  await turns()
  open()
  t.match(await Promise.all(calls), [{ allowed: true }, { allowed: true }, { allowed: false }])
})

tap.test('a backend gets distinct keys in sorted order, and may keep the list', async t => {
  const rig = setUp(t)
  rig.fault = async (keys, change, update) => update(keys.splice(0), values => {
    t.equal(values.length, 3)
    return change(values)
  })
  t.match(await rig.limiter.tryAcquire(['slots', 'allow', 'log', 'allow'], 'k'), { degraded: false })
  t.strictSame([...rig.values.keys()], ['v1:{k}:allow:fixed-window', 'v1:{k}:log:sliding-log', 'v1:{k}:slots:concurrency'])
})

tap.test("the backend's clock rules, and sets the expiry of writes", async t => {
  const rig = setUp(t)
  let now = '1000.5'
  let writes
  rig.fault = (keys, change, update) => update(keys, values => (writes = change(values, now)))
  await rig.limiter.tryAcquire('reject', 'k', { cost: 2 })
  t.match(writes, [{ expiresAt: 172_801_000 }], 'a fixed window is kept for as long again')
  now = new Date(86_400_999)
  t.match(await rig.limiter.peek('reject', 'k'), { remaining: 0, resetMs: 1 })
  t.strictSame(writes, [], 'a look writes nothing')
  now = 86_401_000
  t.match(await rig.limiter.peek('reject', 'k'), { remaining: 2 }, 'a value that has expired is ignored')
})

tap.test('values may come as bytes', async t => {
  const rig = setUp(t)
  await rig.limiter.tryAcquire('reject', 'k')
  rig.fault = (keys, change, update) => update(keys, values => change(values.map(value => Buffer.from(value))))
  t.match(await rig.limiter.tryAcquire('reject', 'k'), { allowed: true, remaining: 0 })
})

const entry = fields => JSON.stringify({ since: 0, used: 1, expiresAt: 8e15, ...fields })
const UNREADABLE = [
  '', 'words', 'null', '7', '[]', '{"since":', '{"expiresAt":8e15}',
  entry({ used: 'many' }), entry({ since: null }), entry({ lockout: null }), entry({ lockout: { until: 'never' } }), entry({ detail: { head: 0 } })
]

for (const value of UNREADABLE) {
  tap.test(`the value '${value}' spoils its own key alone, until a reset`, async t => {
    const { limiter, values, events } = setUp(t)
    values.set('v1:{spoilt}:log:sliding-log', value)
    t.match(await limiter.tryAcquire(['log', 'allow'], 'spoilt'), { allowed: true, degraded: true })
    t.strictSame([...values.values()], [value], 'nothing is written')
    t.match(await limiter.tryAcquire('log', 'sound'), { degraded: false })
    t.strictSame(events, [], 'the store is not taken for down')
    t.equal(limiter.stats().log.storeErrors, 1)
    await limiter.reset('log', 'spoilt')
    t.match(await limiter.tryAcquire('log', 'spoilt'), { remaining: 1, degraded: false })
  })
}

tap.test('wrong arguments are refused at once', async t => {
  const code = 'FST_LIMITER_INVALID_OPTION'
  for (const backend of [undefined, {}, () => {}, new Map()]) t.throws(() => createStore(backend), { code, message: /update\(keys, change\)/ })
  t.throws(() => createStore(mapBackend(), { timeout: 0 }), { code, message: /timeout/ })
  t.throws(() => createStore(mapBackend(), { timout: 5 }), { code, message: /timeout/ })
})

tap.test('two limiters whose calls shared an update have fallbacks of their own', async t => {
  const time = fakeTime(t)
  const { update } = mapBackend()
  let isDown = false
  const store = createStore({ update: (...args) => isDown ? Promise.reject(new Error('away')) : update(...args) }, { fallbackShare: 1 })
  const [one, other] = [1, 2].map(() => createLimiter({ policies: { api: { algorithm: 'token-bucket', max: 30, timeWindow: 30_000 } }, store }))
  const take = (limiter, cost) => limiter.tryAcquire('api', 'a', { cost })
  const [,, result] = await Promise.all([take(one, 1), take(one, 10), take(other, 10)])
  isDown = true
  await time.advance(5000)
  await take(one, 1)
  await result.settle('api', 0)
  t.has(await other.peek('api', 'a'), { used: 6 })
  isDown = false
  await Promise.all([one.close(), other.close()])
})
