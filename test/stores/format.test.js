// Every release must read what earlier ones stored, so the fixtures are never written again.
import { readFileSync } from 'node:fs'
import { createStore, RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime, START } from '../helpers/fake-time.js'
import { clientFor, serverFor } from '../helpers/redis-apps.js'
import { mapBackend, PATIENT_TIMEOUT, steerClock } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const fixture = name => JSON.parse(readFileSync(new URL(`../fixtures/${name}.json`, import.meta.url)))
/** By the commit that wrote them. */
const FIXTURES = { '2e028fa': 'format-1', 1389977: 'format-1-1389977', '63ae3a7': 'format-1-63ae3a7' }
const server = await serverFor(tap)
const plain = clientFor(tap, server)
const { client, settle } = await steerClock(plain)

// Each key spent 1 at 0 s and 3 at 20 s, of 10. The pairs are `remaining` and `resetMs`, at 30 s and at 110 s.
const FIGURES = {
  fixed: [[6, 70_000], [10, 0]],
  segments: [[6, 90_000], [7, 10_000]],
  log: [[6, 90_000], [7, 10_000]],
  counter: [[6, 170_000], [6, 90_000]],
  smooth: [[6, 130_000], [8, 50_000]],
  step: [[6, 130_000], [8, 50_000]],
  leaky: [[10, 20_000], [10, 0]],
  calendar: [[6, 3_570_000], [6, 3_490_000]],
  slots: [[6, 0], [7, 0]]
}

const filledStores = {
  async redis (name) {
    await plain.flushall()
    for (const [key, { hex, expiresAt }] of Object.entries(fixture(`redis-${name}`).keys)) {
      await plain.set(key, Buffer.from(hex, 'hex'))
      if (expiresAt > 0) await plain.pexpireat(key, expiresAt)
    }
    return new RedisStore({ client, timeout: PATIENT_TIMEOUT })
  },
  backend (name) {
    const values = Object.entries(fixture(`backend-${name}`)).map(([key, value]) => [key, JSON.stringify(value)])
    return createStore(mapBackend(new Map(values)), { timeout: PATIENT_TIMEOUT })
  }
}

function test (name, body, { commits = Object.keys(FIXTURES), options } = {}) {
  for (const commit of commits) {
    const { policies } = fixture(`redis-${FIXTURES[commit]}`)
    for (const [kind, filled] of Object.entries(filledStores)) {
      tap.test(`${name} (${commit}, ${kind})`, async t => body(t, { commit, ...open(t, await filled(FIXTURES[commit]), policies, options) }))
    }
  }
}

function open (t, store, policies, options) {
  const time = fakeTime(t, { now: START + 30_000, settle })
  const limiter = limiterFor(t, store, policies, options)
  async function figures (policy, key) {
    const { remaining, resetMs } = await limiter.peek(policy, key)
    return [remaining, resetMs]
  }
  return { time, limiter, figures }
}

/** Since 1389977 a store keeps a limiter's leases in one entry, so the second renewed the first. */
const RENEWED_SLOTS = [[6, 0], [6, 0]]

for (const policy of Object.keys(FIGURES)) {
  test(`format 1 opens: ${policy}`, async (t, { commit, time, limiter, figures }) => {
    const [early, late] = commit !== '2e028fa' && policy === 'slots' ? RENEWED_SLOTS : FIGURES[policy]
    t.same(await figures(policy, 'plain'), early)
    t.has(await limiter.tryAcquire(policy, 'locked', { cost: 0 }), { reason: 'blocked', retryAfterMs: 50_000 }, 'a minute from 20 s')

    await time.advance(80_000)
    t.same(await figures(policy, 'plain'), late)
    t.same(await figures(policy, 'locked'), late, 'the charges lie beside the lockout')
    await limiter.tryAcquire(policy, 'locked', { cost: 10 })
    await limiter.tryAcquire(policy, 'locked', { cost: 10 })
    t.has(await limiter.tryAcquire(policy, 'locked', { cost: 0 }), { reason: 'blocked', retryAfterMs: 120_000 }, 'the next lockout is twice as long')
    t.has(limiter.stats()[policy], { storeErrors: 0 })
  })
}

test('format 1 opens: a ticket of cost 2 in a leaky bucket', async (t, { figures }) => {
  t.same(await figures('leaky', 'waited-for'), [8, 40_000])
})

test('format 1 opens: a log of 40 entries, a quarter second apart', async (t, { time, figures }) => {
  t.same(await figures('long', 'plain'), [60, 79_750])
  await time.advance(77_000)
  t.same(await figures('long', 'plain'), [89, 2750])
})

test('format 1 opens: two strikes of three', async (t, { limiter }) => {
  await limiter.tryAcquire('strikes', 'plain')
  t.has(await limiter.tryAcquire('strikes', 'plain'), { reason: 'blocked' })
})

test('format 1 opens: a pause of a minute from 20 s, with the charges beneath it', async (t, { time, limiter, figures }) => {
  for (const policy of Object.keys(FIGURES)) {
    t.has(await limiter.tryAcquire(policy, 'paused', { cost: 0 }), { allowed: false, retryAfterMs: 50_000 }, policy)
  }
  await time.advance(50_000)
  for (const policy of Object.keys(FIGURES)) t.same(await figures(policy, 'paused'), await figures(policy, 'plain'), policy)
}, { commits: ['1389977', '63ae3a7'] })

test("format 1 opens: a policy's override for good, and a long key's until 80 s", async (t, { time, limiter }) => {
  const maxOf = async key => (await limiter.peek('overridden', key)).max
  const longKey = 'é'.repeat(200)
  t.same([await maxOf('anyone'), await maxOf(longKey)], [20, 30])
  t.has((await limiter.overrides('overridden')).find(({ key }) => key !== undefined), { key: longKey, values: { max: 30 } })
  time.set(START + 80_000)
  t.equal(await maxOf(longKey), 20)
}, { commits: ['1389977', '63ae3a7'], options: { overrides: true } })
