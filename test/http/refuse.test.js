import { createStore, RateLimitError } from 'fastify-limiter'
import tap from 'tap'
import { asUser, byUser, limit, limitedApp, limitHeaders, ok, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { turns } from '../helpers/fake-time.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const PROBLEM_TYPES = 'https://iana.org/assignments/http-problem-types#'

/** The answer to the second request under a limit of one. */
async function refusal (t, options, prepare = () => {}) {
  const app = await limitedApp(t, { max: 1, ...options })
  let handled = 0
  prepare(app)
  app.get('/', async () => ++handled)
  const [, refused] = await responses(app, ['/', '/'])
  await turns()
  t.equal(handled, 1, 'the handler did not run')
  return refused
}

const slowOnSend = app => app.addHook('onSend', async () => { await turns() })

test('a refusal is a 429 that says when to retry', async (t, { store }) => {
  const refused = await refusal(t, { store })
  t.equal(refused.statusCode, 429)
  t.strictSame(refused.json(), { statusCode: 429, error: 'Too Many Requests', message: 'Rate limit exceeded, retry in 1 minute' })
  t.strictSame(limitHeaders(refused), { 'x-ratelimit-limit': '1', 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '60', 'retry-after': '60' })
})

test('the error handler gets a RateLimitError', async (t, { store }) => {
  let seen
  const refused = await refusal(t, { store, statusCode: 503 }, app => app.setErrorHandler(async error => {
    seen = error
    return 'later'
  }))
  t.match(refused, { statusCode: 503, body: 'later', headers: { 'retry-after': '60' } })
  t.ok(seen instanceof RateLimitError)
  t.strictSame({ ...seen }, { statusCode: 503, policy: 'default', reason: 'limit', retryAfterMs: 60_000 })
})

tap.test('an error handler or onRejected may redirect', async t => {
  const redirect = (...args) => args.find(({ redirect }) => redirect).redirect('/slow-down')
  t.equal((await refusal(t, {}, app => app.setErrorHandler(redirect))).statusCode, 302)
  t.equal((await refusal(t, { onRejected: redirect })).statusCode, 302)
})

test('a custom body keeps the status and Retry-After', async (t, { newStore }) => {
  for (const [result, body] of [
    [{ reason: 'slow' }, '{"reason":"slow"}'],
    [Promise.resolve({ reason: 'slow' }), '{"reason":"slow"}'],
    [Object.freeze({ reason: 'slow' }), '{"reason":"slow"}'],
    [{ reason: 'slow', statusCode: undefined }, '{"reason":"slow"}'],
    [{ statusCode: 'SLOW' }, '{"statusCode":"SLOW"}'],
    [{ statusCode: 200 }, '{"statusCode":200}'],
    [{ statusCode: 4290 }, '{"statusCode":4290}'],
    ['slow', 'slow'],
    [new Error('slow'), '{"statusCode":429,"error":"Too Many Requests","message":"slow"}']
  ]) {
    const { statusCode, body: sent, headers } = await refusal(t, { store: newStore(), errorResponseBuilder: () => result })
    t.same([statusCode, sent, headers['retry-after']], [429, body, '60'], body)
  }
})

tap.test("a custom body's own status wins, and one without is lent the refusal's", async t => {
  t.equal((await refusal(t, { errorResponseBuilder: () => ({ statusCode: 403 }) })).statusCode, 403)
  const byError = app => app.setErrorHandler((error, request, reply) => reply.code(error.statusCode ?? 500).send('handled'))
  t.equal((await refusal(t, { errorResponseBuilder: () => ({ reason: 'slow' }) }, byError)).statusCode, 429)
})

tap.test('one body for all refusals follows the status of each', async t => {
  for (const body of [{ reason: 'slow' }, new Error('slow')]) {
    const app = await limitedApp(t, { max: 1, block: { duration: '1 hour', statusCode: 403 }, errorResponseBuilder: () => body })
    app.get('/', ok)
    t.same(await statuses(app, times(3, '/')), [200, 429, 403])
  }
})

test('onRejected and the builder hear once of the policy with the longest wait', async (t, { store, time }) => {
  const heard = []
  const app = await limitedApp(t, {
    store,
    keyGenerator: byUser,
    policies: { short: perMinute(1), long: { max: 1, timeWindow: '2 hours' } },
    onRejected: (request, reply, info) => heard.push(info),
    errorResponseBuilder: (request, info) => ({ info })
  })
  app.get('/', limit(['short', 'long']), ok)
  await app.inject(asUser('ann'))
  await time.advance(500)
  const refused = await app.inject(asUser('ann'))
  const info = { statusCode: 429, policy: 'long', key: 'ann', reason: 'limit', max: 1, ttl: 7_199_500, after: '2 hours', ban: false }
  t.strictSame([heard, refused.json()], [[info], { info }])
  t.equal(refused.headers['retry-after'], '7200')
})

tap.test('onRejected may send the reply itself', async t => {
  for (const onRejected of [
    (request, reply) => { reply.send('mine') },
    (request, reply) => reply.send('mine'),
    async (request, reply) => { await turns(); reply.send('mine') },
    async (request, reply) => { await reply.send('mine') },
    (request, reply) => { reply.hijack().raw.end('mine') }
  ]) {
    const refused = await refusal(t, { onRejected, errorResponseBuilder: () => t.fail('the builder ran') }, slowOnSend)
    t.same([refused.statusCode, refused.body], [429, 'mine'], String(onRejected))
  }
})

tap.test('an onRejected that sends nothing is followed by the usual answer', async t => {
  for (const onRejected of [
    (request, reply) => reply.header('x-seen', 'yes'),
    async (request, reply) => { await turns(); return reply.header('x-seen', 'yes') }
  ]) {
    t.match(await refusal(t, { onRejected }, slowOnSend), { statusCode: 429, body: 'Rate limit exceeded', headers: { 'x-seen': 'yes' } })
  }
})

tap.test('a callback that fails is a 500, and the request stays refused', async t => {
  for (const [options, message] of [
    [{ onRejected () { throw new Error('broken') } }, 'broken'],
    [{ onRejected: () => Promise.reject(null) }, 'threw null'], // eslint-disable-line prefer-promise-reject-errors
    [{ async errorResponseBuilder () { throw new Error('broken') } }, 'broken'],
    [{ errorResponseBuilder () {} }, "errorResponseBuilder in policy 'default' is undefined"]
  ]) t.match((await refusal(t, options)).json(), { statusCode: 500, message })
})

test('problemDetails names every violated policy, past the error handler and the schema', async (t, { store }) => {
  const policies = { a: perMinute(1), roomy: perMinute(9), b: perMinute(1), trial: perMinute(1, { dryRun: true }) }
  const app = await limitedApp(t, { store, problemDetails: true, policies })
  app.setErrorHandler(() => 'reshaped')
  app.get('/', { ...limit(['a', 'roomy', 'b', 'trial']), schema: { response: { 429: { type: 'object', properties: {} } } } }, ok)
  const [, refused] = await responses(app, ['/', '/'])
  t.match(refused, { statusCode: 429, headers: { 'content-type': /^application\/problem\+json/, 'retry-after': '60' } })
  t.strictSame(refused.json(), {
    type: `${PROBLEM_TYPES}quota-exceeded`,
    title: 'Too Many Requests',
    status: 429,
    detail: 'Rate limit exceeded, retry in 1 minute',
    'violated-policies': ['a', 'b']
  })
})

tap.test('a lockout and an outage each have their problem type', async t => {
  const locked = await limitedApp(t, { problemDetails: true })
  await locked.limiter.block('default', '127.0.0.1', '1 hour')
  t.has((await locked.inject('/')).json(), { status: 429, type: `${PROBLEM_TYPES}abnormal-usage-detected` })

  const store = createStore({ update: () => Promise.reject(new Error('down')) })
  const refused = await (await limitedApp(t, { store, problemDetails: true, onStoreError: 'reject' })).inject('/')
  t.has(refused.json(), { status: 503, type: `${PROBLEM_TYPES}temporary-reduced-capacity` })
  t.same(limitHeaders(refused), {})
})
