import cors from '@fastify/cors'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import dashboard from 'fastify-limiter/dashboard'
import tap from 'tap'
import { API, appWithDashboard } from './app.js'

const CHANGES = ['override', 'clear-override', 'reset', 'block', 'restart-curve']

tap.test('anything but true gets 403, on every route and whatever the body', async t => {
  for (const authorize of [() => false, () => 'true', async () => 1, () => {}, () => { throw new Error('no token') }]) {
    const routes = []
    const { app } = await appWithDashboard(t, {}, { authorize }, app => app.addHook('onRoute', route => { routes.push(route) }))
    const responses = await Promise.all(routes.map(({ method, url }) =>
      app.inject({ method, url, ...method === 'POST' && { body: '{', headers: { 'content-type': 'application/json' } } })))
    t.ok(routes.length > 10)
    t.strictSame(new Set(responses.map(({ statusCode }) => statusCode)), new Set([403]), String(authorize))
  }
})

tap.test("authorize may be async, and sees what the app's own hooks have set", async t => {
  const signIn = app => app.addHook('preHandler', async request => { request.user = request.headers.user })
  const { app } = await appWithDashboard(t, {}, { authorize: async ({ user }) => user === 'ada' }, signIn)
  t.equal((await app.inject({ url: '/limits', headers: { user: 'ada' } })).statusCode, 200)
  t.equal((await app.inject({ url: '/limits', headers: { user: 'bob' } })).statusCode, 403)
})

tap.test('a wrong set-up is an error at the start', async t => {
  const start = async (options, app = Fastify().register(limiter)) => { await app.register(dashboard, options) }
  await t.rejects(start({}), /authorize is missing/)
  await t.rejects(start({ authorize: true }), /authorize is true, but must be a function/)
  await t.rejects(start({ authorize: () => true, readonly: true }), /readonly is not an option.*readOnly/)
  await t.rejects(start({ authorize: () => true }, Fastify()), /Register fastify-limiter first/)
})

tap.test('readOnly drops the changes, and keeps the rest', async t => {
  for (const [readOnly, status] of [[true, 404], ['true', 404], ['false', 400]]) {
    const { get, post } = await appWithDashboard(t, {}, { readOnly })
    for (const route of CHANGES) t.equal((await post(route, { unknown: 1 })).statusCode, status, route)
    t.equal((await post('lookup', { key: 'a' })).statusCode, 200)
    t.equal((await get('overview')).readOnly, status === 404)
  }
})

tap.test('another site can neither change nor read, even where CORS lets everybody in', async t => {
  const { app, post, send } = await appWithDashboard(t, {}, {}, app => app.register(cors, { origin: true, credentials: true }))
  const block = { policy: 'api', key: 'a', duration: '1 hour' }
  const others = [{ 'sec-fetch-site': 'cross-site' }, { 'sec-fetch-site': 'same-site' }, { origin: 'http://localhost:81' }, { origin: 'null' }]
  for (const headers of others) {
    t.equal((await post('block', block, headers)).statusCode, 403)
    t.equal((await app.inject({ url: '/limits/api/overview', headers })).statusCode, 403)
  }
  t.equal((await post('block', JSON.stringify(block), { 'content-type': 'text/plain' })).statusCode, 400, 'as a form would send it')
  t.equal(await send('api', 'a'), 0)
  t.equal((await app.inject({ url: '/limits', headers: others[0] })).statusCode, 200, 'a link to the page works')
  for (const headers of [{ 'sec-fetch-site': 'same-origin', origin: 'https://proxy.test' }, { host: 'app.test', origin: 'https://app.test' }, {}]) {
    t.equal((await post('block', block, headers)).statusCode, 200)
  }
})

tap.test('the page may load nothing from elsewhere, and is never framed or cached', async t => {
  const { app } = await appWithDashboard(t)
  const { headers, body } = await app.inject('/limits')
  t.match(headers['content-security-policy'], /^default-src 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-[^' ]+';.*frame-ancestors 'none'/)
  t.equal(headers['cache-control'], 'no-store')
  t.equal((await app.inject('/limits/')).body, body)
})

tap.test('no limit locks out the operator', async t => {
  const { app } = await appWithDashboard(t, { policies: { api: { ...API, max: 0 } }, always: 'api', max: 0 })
  t.equal((await app.inject('/elsewhere')).statusCode, 429)
  for (const url of ['/limits', '/limits/api/overview']) t.equal((await app.inject(url)).statusCode, 200)
})

tap.test('a change is logged with what changed, and never with the key', async t => {
  const { post, logs } = await appWithDashboard(t)
  await post('override', { policy: 'api', key: 'secret', values: { max: 9 }, duration: '1 day' })
  await post('block', { policy: 'api', key: 'secret', duration: '1 hour' })
  await post('reset', { policy: 'api', key: 'secret' })
  await post('lookup', { key: 'secret' })
  await post('reset', '{"key": "secret"', { 'content-type': 'application/json' })
  t.match(logs, [{ change: 'override', policy: 'api', values: { max: 9 }, duration: '1 day' }, { change: 'block' }, { change: 'reset' }])
  t.notMatch(JSON.stringify(logs), 'secret')
})
