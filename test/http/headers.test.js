import { Readable } from 'node:stream'
import fc from 'fast-check'
import { createStore } from 'fastify-limiter'
import { parseItem, parseList } from 'structured-headers'
import tap from 'tap'
import { limit, limitedApp, limitHeaders, ok, perMinute, responses, times } from '../helpers/http-app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const items = header => parseList(header).map(([value, parameters]) => [value, Object.fromEntries(parameters)])
const figures = ({ headers }, prefix = 'x-ratelimit') =>
  ['limit', 'remaining', 'reset'].map(name => headers[`${prefix}-${name}`] && parseItem(headers[`${prefix}-${name}`])[0])
const SEARCH = { search: { max: 20, timeWindow: '10s', cost: 3 } }

test('each format describes one request in its own words', async (t, { newStore }) => {
  for (const [headers, expected] of [
    [undefined, { 'x-ratelimit-limit': '20', 'x-ratelimit-remaining': '17', 'x-ratelimit-reset': '10' }],
    ['draft-6', { 'ratelimit-limit': '20', 'ratelimit-remaining': '17', 'ratelimit-reset': '10', 'ratelimit-policy': '20;w=10' }],
    ['draft-11', { ratelimit: '"search";r=17;t=10', 'ratelimit-policy': '"search";q=20;w=10' }],
    ['draft-12', { ratelimit: '"search";a=17;w=10;c=3', 'ratelimit-policy': '"search";q=20;w=10' }],
    [false, {}]
  ]) {
    const app = await limitedApp(t, { store: newStore(), policies: SEARCH, always: 'search', headers })
    t.strictSame(limitHeaders(await app.inject('/')), expected, String(headers))
  }
})

test('all formats at once stay well formed', async (t, { store }) => {
  const app = await limitedApp(t, { store, policies: SEARCH, always: 'search', headers: ['x-ratelimit', 'draft-6', 'draft-11', 'draft-12'] })
  const answer = await app.inject('/')
  t.strictSame([figures(answer), figures(answer, 'ratelimit')], [[20, 17, 10], [20, 17, 10]])
  t.strictSame(items(answer.headers.ratelimit), [['search', { r: 17, t: 10, a: 17, w: 10, c: 3 }]])
  t.strictSame(items(answer.headers['ratelimit-policy']), [['search', { q: 20, w: 10 }]])
})

test('the single formats show the tightest policy, over all stages', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, headers: ['x-ratelimit', 'draft-6'] })
  app.get('/', limit([{ max: 2, timeWindow: '1s' }, { max: 3, timeWindow: '1h' }, { max: 100, hook: 'preHandler' }]), ok)
  const first = await app.inject('/')
  t.same([figures(first), items(first.headers['ratelimit-policy'])], [[2, 1, 1], [[2, { w: 1 }]]])
  await time.advance(1000)
  const second = await app.inject('/')
  t.same([figures(second), items(second.headers['ratelimit-policy'])], [[3, 1, 3599], [[3, { w: 3600 }]]], 'of two as tight, the one that lasts longer')
})

test('draft 6 has no RateLimit-Policy without a window, which it requires', async (t, { store }) => {
  const app = await limitedApp(t, { store, headers: 'draft-6' })
  const slot = { algorithm: 'concurrency', max: 1, hook: 'preHandler' }
  const odd = { max: 1, timeWindow: 1500, hook: 'preHandler' }
  const choices = [slot, odd, { algorithm: 'calendar-window', max: 1, period: 'month' }, [{ max: 9 }, odd]]
  choices.forEach((choice, index) => app.get(`/${index}`, limit(choice), ok))
  for (const { headers } of await responses(app, choices.map((_, index) => `/${index}`))) {
    t.same([headers['ratelimit-limit'], headers['ratelimit-policy']], ['1', undefined])
  }
})

test('the lists have an item for each policy that is enforced and shows itself', async (t, { store }) => {
  const policies = {
    burst: { algorithm: 'token-bucket', max: 4, timeWindow: 1500 },
    slots: { algorithm: 'concurrency', max: 2 },
    daily: { algorithm: 'calendar-window', max: 50, period: 'day' },
    monthly: { algorithm: 'calendar-window', max: Number.MAX_SAFE_INTEGER, period: 'month', hook: 'preHandler' },
    trial: perMinute(1, { dryRun: true }),
    secret: perMinute(1, { headers: false }),
    exempt: perMinute(() => Infinity)
  }
  const app = await limitedApp(t, { store, policies, always: Object.keys(policies), headers: 'draft-11' })
  app.get('/', ok)
  const { headers } = await app.inject('/')
  const largest = 10 ** 15 - 1
  t.strictSame(items(headers.ratelimit), [
    ['burst', { r: 3, t: 1 }], ['slots', { r: 1 }], ['daily', { r: 49, t: 86_400 }], ['monthly', { r: largest, t: 31 * 86_400 }]
  ])
  t.strictSame(items(headers['ratelimit-policy']), [
    ['burst', { q: 4 }], ['slots', { q: 2, qu: 'concurrent-requests' }], ['daily', { q: 50, w: 86_400 }], ['monthly', { q: largest }]
  ])
})

test('a refusal shows the other policies unspent, and its own wait', async (t, { store, time }) => {
  const policies = { roomy: perMinute(9), tight: { algorithm: 'token-bucket', max: 5, timeWindow: '50s', cost: 3 } }
  const app = await limitedApp(t, { store, policies, always: ['roomy', 'tight'], headers: ['x-ratelimit', 'draft-12'] })
  await app.inject('/')
  await time.advance(1000)
  const refused = await app.inject('/')
  t.strictSame([refused.headers['retry-after'], figures(refused)], ['9', [5, 2, 9]])
  t.strictSame(items(refused.headers.ratelimit), [['roomy', { a: 8, w: 59, c: 1 }], ['tight', { a: 2, w: 9, c: 3 }]])
})

test('headers: false keeps Retry-After', async (t, { store }) => {
  const app = await limitedApp(t, { store, max: 1, headers: false })
  t.same((await responses(app, ['/', '/'])).map(limitHeaders), [{}, { 'retry-after': '60' }])
})

tap.test('the single formats show the policy with the fewest such requests left', async t => {
  const app = await limitedApp(t, { headers: ['x-ratelimit', 'draft-6'] })
  app.get('/dear', limit([{ max: 500 }, { max: 50_000_000, cost: 49_000_000 }]), ok)
  app.get('/free', limit([{ max: 2, cost: 0 }, { max: 500 }, { max: 1, cost: 0 }]), ok)
  const [dear, free] = await responses(app, ['/dear', '/free'])
  t.strictSame([figures(dear), figures(dear, 'ratelimit')], times(2, [50_000_000, 1_000_000, 60]))
  t.strictSame(figures(free), [500, 499, 60])
})

tap.test('they show concurrency only if it refused, or stands alone', async t => {
  for (const hook of ['onRequest', 'preHandler']) {
    const app = await limitedApp(t, { policies: { slots: { algorithm: 'concurrency', max: 1, hook }, customer: perMinute(9) } })
    app.get('/alone', limit('slots'), ok).get('/first', limit(['slots', 'customer']), ok).get('/last', limit(['customer', 'slots']), ok)
    app.get('/busy', limit('slots'), async () => figures(await app.inject('/last')))
    const [alone, first, last, busy] = await responses(app, ['/alone', '/first', '/last', '/busy'])
    t.same([figures(alone), figures(first), figures(last), busy.json()], [[1, 0, undefined], [9, 8, 60], [9, 7, 60], [1, 0, null]], hook)
  }
})

tap.test('a redirect carries none of the draft headers', async t => {
  const app = await limitedApp(t, { headers: ['x-ratelimit', 'draft-6', 'draft-12'] })
  app.get('/:status', (request, reply) => reply.code(Number(request.params.status)).header('location', '/').send())
  app.get('/stream', (request, reply) => reply.code(302).header('location', '/').send(Readable.from(['moved'])))
  app.get('/refused', limit({ max: 0, onRejected: (request, reply) => reply.redirect('/') }), ok)
  const origin = await app.listen({ host: '127.0.0.1', port: 0 })
  for (const path of [301, 302, 303, 307, 308, 'stream', 'refused', 200, 304]) {
    const { headers, body } = await fetch(`${origin}/${path}`, { redirect: 'manual' })
    await body?.cancel()
    const names = [...headers.keys()]
    t.equal(names.filter(name => name.startsWith('ratelimit')).length, path === 200 || path === 304 ? 5 : 0, String(path))
    t.ok(names.includes('x-ratelimit-limit'))
  }
})

tap.test('the headers survive an error in the handler', async t => {
  const app = await limitedApp(t, { max: 5 })
  app.get('/', async () => { throw new Error('broken') })
  t.match(await app.inject('/'), { statusCode: 500, headers: { 'x-ratelimit-remaining': '4' } })
})

tap.test('no quota is invented while the store is down', async t => {
  const store = createStore({ update: () => Promise.reject(new Error('down')) })
  const app = await limitedApp(t, { store, onStoreError: 'allow', headers: ['x-ratelimit', 'draft-6', 'draft-11'] })
  app.get('/', ok)
  const answer = await app.inject('/')
  t.same([answer.statusCode, limitHeaders(answer)], [200, {}])
})

tap.test("an inline policy's name is a valid string whatever its route is called", async t => {
  const segment = fc.string({ unit: fc.constantFrom(...'a"\\{}%,;= é☃😀\u007f'), minLength: 1, maxLength: 6 })
  const segments = fc.sample(fc.uniqueArray(segment, { minLength: 80, maxLength: 80 }), { seed: 11, numRuns: 1 })[0]
  const app = await limitedApp(t, { global: false, headers: 'draft-11' })
  for (const name of segments) app.get(`/${name}`, limit([{ max: 1 }, { max: 2 }]), ok)
  const answers = await responses(app, segments.map(name => `/${encodeURI(name)}`))
  const names = answers.filter(({ statusCode }) => statusCode === 200).flatMap(({ headers }) => items(headers.ratelimit).map(([name]) => name))
  t.equal(new Set(names).size, 2 * segments.length)
})
