// Values as the environment and databases give them.
import { createLimiter, createStore, MemoryStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { start, startError } from './start.js'

const timeWindow = '1 minute'

async function answersOf (count, options, rateLimit) {
  const app = await start(options, rateLimit)
  const answers = []
  while (answers.length < count) answers.push(await app.inject({ method: 'POST', url: '/items' }))
  await app.close()
  return answers
}

const statusesOf = async (...args) => (await answersOf(...args)).map(({ statusCode }) => statusCode)
const firstResult = (policy, options) => createLimiter({ policies: { api: policy }, ...options }).tryAcquire('api', 'key')

tap.test('a number as text is that number, in an option and from a function', async t => {
  for (const max of ['100', ' 100\r', '0100', '100.00', 100n]) {
    t.has(await firstResult({ max, timeWindow, cost: '30' }), { max: 100, remaining: 70 }, String(max))
    t.has(await firstResult({ max: async () => max, timeWindow, cost: () => '30' }), { max: 100, remaining: 70 }, String(max))
  }
})

tap.test('other text is an error, in an option and from a function', async t => {
  for (const max of ['', ' ', '1,000', '1 000', '1_000', '1e3', '0x10', '10k', '-1', 'null', 'true', '9007199254740993']) {
    t.match(await startError({ max }), { code: 'FST_LIMITER_INVALID_OPTION' }, max)
    await t.rejects(firstResult({ max: () => max, timeWindow }), { code: 'FST_LIMITER_INVALID_RESULT' }, max)
  }
  for (const dryRun of ['', '0', 'no', 0]) t.match(await startError({ dryRun }), { message: /true or false/ }, String(dryRun))
})

tap.test("only a max function's fraction is rounded down", async t => {
  for (const [result, max] of [[100 / 3, 33], ['2.9', 2], [0.5, 0], [0.29 * 100, 29]]) {
    t.equal((await firstResult({ max: () => result, timeWindow })).max, max)
  }
  t.equal((await firstResult({ algorithm: 'sliding-log', max: () => 2.5, timeWindow })).max, 2)
  await t.rejects(firstResult({ max: () => -0.5, timeWindow }), { code: 'FST_LIMITER_INVALID_RESULT' })
  await t.rejects(firstResult({ max: 5, timeWindow, cost: () => 1.5 }), { code: 'FST_LIMITER_INVALID_RESULT' })
  t.match(await startError({ max: '2.5' }), { message: /whole number/ })
})

tap.test('a duration needs its unit wherever it stands', async t => {
  for (const options of [
    { timeWindow: '5000' }, { drainTime: '5000' }, { block: { duration: '5000' } }, { queue: { max: 1, maxWait: '5000' } }
  ]) t.match(await startError(options), { message: /Add the unit/ }, JSON.stringify(options))
  t.throws(() => createStore({ update () {} }, { timeout: '250' }), /Add the unit/)
  await t.rejects(firstResult({ max: 1, timeWindow: () => '5000' }), /Add the unit/)
  t.equal(await startError({ drainTime: '0' }), undefined)
})

tap.test("'false' is false", async t => {
  t.strictSame(await statusesOf(2, { max: 1, dryRun: 'false' }), [200, 429])
  t.strictSame(await statusesOf(2, { max: 1, dryRun: 'TRUE' }), [200, 200])
  t.strictSame(await statusesOf(2, { max: 1, global: 'false' }), [200, 200])
  t.strictSame(await statusesOf(2, { max: 1, allowList: () => 'false' }), [200, 429])
  const [{ headers }] = await answersOf(1, { max: 0, headers: 'false', problemDetails: 'false' })
  t.notOk(headers['x-ratelimit-limit'])
  t.match(headers['content-type'], 'application/json')
  await t.rejects(createLimiter({ policies: { api: { max: 1, timeWindow } }, overrides: 'false' }).overrides('api'), { code: 'FST_LIMITER_OVERRIDES_OFF' })
})

tap.test('text works inside other options, and the options are left as they were', async t => {
  const block = Object.freeze({ duration: timeWindow, after: '2', extend: 'false', factor: '1.5', statusCode: '403' })
  t.strictSame(await statusesOf(4, Object.freeze({ max: '1', statusCode: '503', block })), [200, 503, 503, 403])
  t.strictSame(await statusesOf(2, { policies: { api: { max: 3, timeWindow } } }, { policy: 'api', cost: '2' }), [200, 429])

  const limiter = createLimiter({ maxWaiting: '1', policies: { api: { max: '1', timeWindow, queue: { max: '5' } } } })
  const calls = [1, 2, 3].map(() => limiter.acquire('api', 'key'))
  t.equal((await calls[2]).reason, 'queue-full')
  await limiter.close()
})

tap.test("text works in a store's options", async t => {
  const store = new MemoryStore({ maxKeys: '3' })
  const small = createLimiter({ store, policies: { api: { max: 1, timeWindow } } })
  for (let key = 0; key < 10; key++) await small.tryAcquire('api', key)
  t.equal(store.size, 3)

  fakeTime(t)
  const away = createStore({ update: () => Promise.reject(new Error('away')) }, { fallbackShare: '0.25' })
  const limiter = createLimiter({ store: away, policies: { api: { max: 8, timeWindow } } })
  let admitted = 0
  while ((await limiter.tryAcquire('api', 'key')).allowed) admitted++
  t.equal(admitted, 2)
})
