// The top-level `mode`, and what a dry run promises.
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)
const api = { max: 1, timeWindow: 1000 }
const fail = () => { throw new Error('no user') }

async function twice (limiter, key = 'key') {
  await limiter.acquire('api', key)
  return brief(await limiter.acquire('api', key))
}

test("'dry-run' counts and reports for every policy, and refuses nothing", async (t, { store }) => {
  const limiter = limiterFor(t, store, { api }, { mode: 'dry-run' })
  t.equal(await twice(limiter), 'ok 0')
  t.has(limiter.stats().api, { allowed: 1, dryRunRejected: 1, rejected: 0 })
  t.has(await limiter.peek('api', 'key'), { remaining: 0, retryAfterMs: 0, reason: undefined })
})

test("'off' counts nothing, and calls no function", async (t, { store }) => {
  const limiter = limiterFor(t, store, { api: { ...api, allowList: fail, max: fail, cost: fail } }, { mode: 'off' })
  const result = await limiter.acquire('api', 'key', { request: {} })
  t.has(result, { allowed: true, remaining: Infinity, used: 0 })
  await result.settle('api', 5)
  t.strictSame(await limiter.list('api'), [])
})

test("'enforce' leaves a policy's own dry run alone", async (t, { store }) => {
  t.equal(await twice(limiterFor(t, store, { api: { ...api, dryRun: true } }, { mode: 'enforce' })), 'ok 0')
})

for (const mode of ['dry-run', 'off']) {
  test(`an override's mode beats '${mode}'`, async (t, { store }) => {
    const limiter = limiterFor(t, store, { api }, { mode, overrides: true })
    await limiter.override('api', { mode: 'enforce' }, { key: 'key' })
    t.equal(await twice(limiter), 'limit 1000')
    t.match(await twice(limiter, 'other'), 'ok')
    t.equal(limiter.policies()[0].mode, mode)
    await limiter.override('api', { mode: 'enforce' })
    t.equal(limiter.policies()[0].mode, 'enforce')
  })
}

tap.test("a dry run's refusal says whether the request went ahead", async t => {
  const limiter = limiterFor(t, undefined, { tried: { ...api, dryRun: true }, flood: { ...api, max: 2 } })
  const heard = []
  limiter.on('rejected', ({ policy, admitted, used }) => heard.push([policy, admitted, used]))
  for (let count = 0; count < 3; count++) await limiter.acquire(['tried', 'flood'], 'key')
  t.strictSame(heard, [['tried', true, 2], ['tried', false, 2], ['flood', false, 2]])
})

tap.test("a dry run's function that fails is logged, and the other policies still decide", async t => {
  const failures = [fail, async () => fail(), () => ({})]
  const uses = failure => [
    { max: failure }, { timeWindow: failure }, { cost: failure }, { queue: { max: 1, priority: failure } },
    { queue: { max: 1, fairBy: failure } }, ...failure === failures[2] ? [] : [{ allowList: failure }]
  ]
  for (const fields of failures.flatMap(uses)) {
    const logged = []
    const logger = { info () {}, error () {}, warn: ({ err }, message) => logged.push([err instanceof Error, message]) }
    const limiter = limiterFor(t, undefined, { api, tried: { ...api, ...fields, dryRun: true } }, { logger })
    const acquire = () => limiter.acquire(['tried', 'api'], 'key', { request: {} })
    t.strictSame([(await acquire()).allowed, (await acquire()).allowed], [true, false])
    t.match(logged, [[true, /policy 'tried' failed/]])
  }
})

tap.test('a failure counts where the key is enforced, and in a call that only wants that policy', async t => {
  const limiter = limiterFor(t, undefined, { api: { ...api, max: fail, dryRun: true } }, { overrides: true })
  await limiter.override('api', { mode: 'enforce' }, { key: 'enforced' })
  await t.rejects(limiter.acquire('api', 'enforced'), /no user/)
  await t.rejects(limiter.peek('api', 'key'), /no user/)
  await t.rejects(limiter.charge('api', 'key', 1), /no user/)
})
