import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { request } from 'node:http'
import { text } from 'node:stream/consumers'
import tap from 'tap'
import { buildApp } from '../../examples/saas.js'
import { startRedis, until } from '../helpers/redis-server.js'
import { onEveryStore } from '../helpers/stores.js'
import { runExample } from './run-example.js'

const test = await onEveryStore(tap, ['memory', 'redis'])

const DAY = 86_400_000
const tally = responses => responses.reduce((counts, { status }) => ({ ...counts, [status]: (counts[status] ?? 0) + 1 }), {})
const atOnce = async (count, send) => tally(await Promise.all(Array.from({ length: count }, send)))

function clientOf (url) {
  async function call (route, { token, json, headers } = {}) {
    const [method, path] = route.split(' ')
    // Not fetch, whose timeouts follow the fake timers.
    const outgoing = request(url + path, {
      method,
      agent: false,
      headers: { ...token && { authorization: `Bearer ${token}` }, ...json && { 'content-type': 'application/json' }, ...headers }
    })
    const [response] = await once(outgoing.end(JSON.stringify(json)), 'response')
    const body = await text(response)
    return { status: response.statusCode, headers: response.headers, body: /^[{[]/.test(body) ? JSON.parse(body) : body }
  }
  const logIn = (account, password = `${account}-password`) => call('POST /login', { json: { account, password } })
  return { call, logIn, tokenOf: async account => (await logIn(account)).body.token }
}

async function serve (t, store) {
  const app = await buildApp({ store })
  t.teardown(() => app.close())
  return { app, ...clientOf(await app.listen({ host: '127.0.0.1', port: 0 })) }
}

test('a flood is stopped by address, ahead of the token check', async (t, { store }) => {
  const { app, call } = await serve(t, store)
  const statuses = []
  for (let round = 0; round < 21; round++) statuses.push(...await Promise.all(Array.from({ length: 10 }, () => call('GET /api/items', { token: 'forged' }))))
  t.strictSame(tally(statuses), { 401: 200, 429: 10 })

  const origin = 'https://shop.example'
  t.match(await call('GET /unknown', { headers: { origin } }), {
    status: 429,
    headers: { 'retry-after': '1', 'access-control-allow-origin': '*', 'access-control-expose-headers': /retry-after/ }
  }, 'a browser may read the refusal')
  t.match(await call('OPTIONS /api/batch', { headers: { origin, 'access-control-request-method': 'POST' } }), { status: 204 })
  t.match(await call('GET /metrics'), { status: 200 })
  t.equal((await app.inject({ url: '/api/items', remoteAddress: '192.0.2.1' })).statusCode, 401, 'another address is not affected')
})

test('each plan has its burst and its rate', async (t, { store, time }) => {
  const { call, tokenOf } = await serve(t, store)
  const [free, pro] = [await tokenOf('ann'), await tokenOf('bob')]
  const burst = (token, count) => atOnce(count, () => call('GET /api/items', { token }))
  t.strictSame([await burst(free, 12), await burst(pro, 52)], [{ 200: 10, 429: 2 }, { 200: 50, 429: 2 }])
  await time.advance(1000)
  t.strictSame([await burst(free, 2), await burst(pro, 21)], [{ 200: 1, 429: 1 }, { 200: 20, 429: 1 }])
})

test('weighted calls spend the monthly quota, which is back on the first', async (t, { store, time }) => {
  const { call, tokenOf } = await serve(t, store)
  const token = await tokenOf('ann')
  const batch = length => call('POST /api/batch', { token, json: { items: Array(length).fill('item') } })
  const january = Date.now()

  t.match([await batch(6), await batch(5), await batch(3)], [{ status: 200 }, { status: 429 }, { status: 200 }])
  t.strictSame((await call('GET /api/items', { token })).body, { leftThisMonth: 90 }, 'the refused batch spent nothing')
  for (let day = 1; day <= 9; day++) {
    time.set(january + day * DAY)
    t.equal((await batch(10)).status, 200)
  }
  time.set(january + 30 * DAY)
  t.match(await batch(1), { status: 429, headers: { 'retry-after': '86400', ratelimit: '"monthly";r=0;t=86400' } })
  time.set(january + 31 * DAY)
  t.strictSame((await call('GET /api/items', { token })).body, { leftThisMonth: 99 })
})

test('a login counts only failures and locks out, until an admin resets it', async (t, { store, time }) => {
  const { call, logIn, tokenOf } = await serve(t, store)
  for (let round = 0; round < 8; round++) {
    t.equal((await logIn('ann')).status, 200)
    await time.settle()
  }
  t.strictSame(await atOnce(20, () => logIn('ann', 'guess')), { 401: 5, 429: 15 })
  time.set(Date.now() + 30 * 60_000)
  t.match(await logIn('ann'), { status: 429, headers: { 'retry-after': '1800' } }, 'the lockout outlasts the window')

  const reset = async token => (await call('DELETE /admin/limits/ann', { token })).status
  t.strictSame([await reset(), await reset(await tokenOf('bob')), (await logIn('ann')).status], [401, 403, 429])
  t.strictSame([await reset(await tokenOf('root')), (await logIn('ann')).status], [204, 200])
  t.equal((await call('POST /login', { json: {} })).status, 400)
})

test('exports run two at a time, and the metrics show it', async (t, { store }) => {
  const { app, call, tokenOf } = await serve(t, store)
  const token = await tokenOf('bob')
  t.strictSame(await atOnce(3, () => call('POST /api/exports', { token })), { 200: 2, 429: 1 })
  await until(() => app.limiter.stats().exports.inFlight === 0)
  t.strictSame((await call('GET /api/items', { token })).body, { leftThisMonth: 100_000 - 11 })

  const { body } = await call('GET /metrics')
  t.match(body, 'rate_limit_decisions_total{policy="exports",outcome="allowed"} 2\n')
  t.match(body, 'rate_limit_decisions_total{policy="exports",outcome="limit"} 1\n')
  t.match(body, 'rate_limit_in_flight{policy="exports"} 0\n')
  t.notMatch(body, /bob|127\.0\.0\.1/)
})

tap.test('it runs as a program, and counts in the Redis of REDIS_URL', async t => {
  const server = await startRedis()
  t.teardown(() => server.stop())
  const { url, interrupt } = await runExample(t, 'saas.js', { REDIS_URL: server.url })
  const { call, tokenOf } = clientOf(url)
  const token = await tokenOf('bob')
  t.match(await call('GET /api/items', { token }), { status: 200 })
  // A busy machine may miss the store's default timeout, and count the first call in memory.
  t.ok(await until(async () => await call('GET /api/items', { token }) && (await server.command('KEYS', '*bob*monthly*')).length > 0))
  t.equal(await interrupt(), 0)
})

tap.test('an admin steers two processes on one Redis', async t => {
  const server = await startRedis()
  t.teardown(() => server.stop())
  const start = async () => clientOf((await runExample(t, 'saas.js', { REDIS_URL: server.url, JWT_SECRET: 'shared by both' })).url)
  const [one, other] = await Promise.all([start(), start()])
  const [root, customer] = [await one.tokenOf('root'), await other.tokenOf('bob')]
  // A busy machine may miss the store's default timeout, so each call is repeated until Redis has answered.
  const admin = (route, json) => until(async () => {
    const response = await one.call(route, { token: root, json })
    return response.status !== 503 && response
  })
  const usage = async () => (await other.call('GET /api/usage', { token: customer })).body
  const shows = expected => until(async () => {
    const body = await usage()
    return Object.entries(expected).every(([field, value]) => body[field] === value) && body
  })

  await other.call('POST /api/batch', { token: customer, json: { items: [1, 2, 3] } })
  const { used } = await shows({ max: 100_000, isEstimate: false })
  t.ok(used >= 3)
  t.match((await admin('GET /admin/heaviest')).body, [{ key: 'bob', used }])

  t.equal((await admin('PUT /admin/overrides/monthly', { scale: 0.5 })).status, 204)
  await shows({ max: 50_000, used })
  await admin('PUT /admin/overrides/monthly?key=bob&duration=1day', { max: 500_000 })
  await shows({ max: 500_000, used })
  t.match((await admin('GET /admin/overrides')).body, [{ values: { scale: 0.5 } }, { key: 'bob', expiresAt: Number }])
  await admin('DELETE /admin/overrides/monthly?key=bob')
  await shows({ max: 50_000 })

  t.match(await admin('PUT /admin/overrides/monthly?account=bob', { max: 0 }), { status: 400, body: { message: /options.account is not an option/ } })
  t.equal((await admin('PUT /admin/overrides/montly', { max: 0 })).status, 400)
  for (const route of ['GET /admin/heaviest', 'GET /admin/locked-out', 'GET /admin/overrides', 'PUT /admin/overrides/burst', 'DELETE /admin/overrides/burst']) {
    t.strictSame([(await one.call(route)).status, (await one.call(route, { token: customer })).status], [401, 403], route)
  }

  await until(async () => await other.logIn('ann', 'guess') && (await admin('GET /admin/locked-out')).body.length > 0)
  t.match((await admin('GET /admin/locked-out')).body, [{ key: 'ann' }])
  await admin('DELETE /admin/limits/ann')
  await until(async () => (await other.logIn('ann')).status === 200)

  await server.kill()
  t.match(await shows({ isEstimate: true }), { used, max: 50_000 }, 'without Redis the figure is an estimate')
})

tap.test('it stays short enough to read', async t => {
  t.ok(readFileSync(new URL('../../examples/saas.js', import.meta.url), 'utf8').split('\n').length < 175)
})
