// A backend that stores an update, and then runs it again, as one that retries after a lost reply does.
import { createLimiter, createStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../../helpers/fake-time.js'
import { mapBackend, PATIENT_TIMEOUT as timeout } from '../../helpers/stores.js'

const HOURLY = { max: 10, timeWindow: '1 hour' }

/** Two limiters on one backend. The first's next update of the key runs `link.repeats` more times, after `link.meanwhile`. */
function pair (t, api) {
  const time = fakeTime(t)
  const backend = mapBackend()
  const link = { isDown: false, repeats: 0 }
  async function update (keys, change) {
    if (link.isDown) throw new Error('away')
    await backend.update(keys, change)
    if (!keys[0].includes('{a}') || link.repeats === 0) return
    await link.meanwhile?.()
    for (; link.repeats > 0; link.repeats--) await backend.update(keys, change)
  }
  const [here, there] = [{ update }, backend].map(own => createLimiter({ policies: { api }, store: createStore(own, { timeout, fallbackShare: 1 }) }))
  t.teardown(() => Promise.all([here.close(), there.close()]))
  return { time, link, here, there }
}

tap.test('an admission that ran twice is decided by the store, and counts once', async t => {
  const { link, here } = pair(t, { ...HOURLY, onStoreError: 'reject' })
  link.repeats = 1
  t.has(await here.tryAcquire('api', 'a', { cost: 7 }), { allowed: true, used: 7, degraded: false })
})

tap.test('a refusal that ran twice is one strike', async t => {
  const { time, link, here, there } = pair(t, { ...HOURLY, block: { after: 2, duration: '1 day' } })
  await here.tryAcquire('api', 'a', { cost: 10 })
  link.repeats = 1
  t.has(await here.tryAcquire('api', 'a'), { reason: 'limit' })
  await time.advance(250)
  t.has(await there.peek('api', 'a'), { blockedMs: 0 })
})

tap.test('a sync that ran three times has cut once', async t => {
  const { time, link, here, there } = pair(t, HOURLY)
  link.isDown = true
  const late = await here.tryAcquire('api', 'a', { cost: 6 })
  await there.tryAcquire('api', 'a', { cost: 7 })
  await time.advance(1)
  Object.assign(link, { isDown: false, repeats: 2 })
  await time.advance(250)
  await late.settle('api', 0)
  t.has(await there.peek('api', 'a'), { used: 7 })
})

tap.test('a sync that is sent again in a later window lets no settle take from that window', async t => {
  const time = fakeTime(t)
  const backend = mapBackend()
  let state = 'down'
  async function update (keys, change) {
    if (state === 'down') throw new Error('away')
    await backend.update(keys, change)
    if (state !== 'loses an answer' || !keys[0].includes('{a}')) return
    state = 'down'
    throw new Error('hung up')
  }
  const policies = { api: { max: 100, timeWindow: 3000 } }
  const [here, there] = [{ update }, backend].map(own => createLimiter({ policies, store: createStore(own, { timeout, fallbackShare: 1 }) }))
  t.teardown(() => Promise.all([here.close(), there.close()]))
  await there.tryAcquire('api', 'a')
  await time.advance(2000)
  const admitted = await here.tryAcquire('api', 'a', { cost: 7 })
  state = 'loses an answer'
  await time.advance(600)
  t.has(await there.peek('api', 'a'), { used: 8 })
  await time.advance(500)
  await there.tryAcquire('api', 'a', { cost: 10 })
  state = 'up'
  await time.advance(600)
  await admitted.settle('api', 0)
  t.has(await there.peek('api', 'a'), { used: 10 })
})

tap.test('the sync of a pause may run twice', async t => {
  const { time, link, here, there } = pair(t, HOURLY)
  link.isDown = true
  await t.rejects(here.pause('api', 'a', '1 minute'))
  await time.advance(1)
  Object.assign(link, { isDown: false, repeats: 1 })
  await time.advance(250)
  for (const limiter of [here, there]) t.has(await limiter.tryAcquire('api', 'a'), { allowed: false, degraded: false })
})

tap.test('a sync that ran three times knows its first run, whatever the clock did in between', async t => {
  const { time, link, here, there } = pair(t, { max: 10, timeWindow: 10_000 })
  await here.tryAcquire('api', 'other')
  link.isDown = true
  const date = Date.now()
  const lapsed = await here.tryAcquire('api', 'a', { cost: 2 })
  async function meanwhile () {
    time.set(date + 15_000)
    await (await there.tryAcquire('api', 'a')).settle('api', 0)
    time.set(date - 100)
    await there.tryAcquire('api', 'a', { cost: 3 })
    time.set(date + 300)
  }
  Object.assign(link, { isDown: false, repeats: 2, meanwhile })
  await time.advance(250)
  await lapsed.settle('api', 0)
  t.has(await here.peek('api', 'a'), { used: 3, degraded: false })
})
