import tap from 'tap'
import { startRedis } from '../helpers/redis-server.js'
import { runExample } from './run-example.js'

const times = (count, call) => Promise.all(Array.from({ length: count }, (_, index) => call(index)))
const tally = responses => responses.reduce((counts, { status }) => ({ ...counts, [status]: (counts[status] ?? 0) + 1 }), {})

async function startApi (t, env) {
  const example = await runExample(t, 'api.js', { FLOOD_WINDOW: '1 day', USER_WINDOW: '1 day', ...env })
  let clients = 0

  /** As the proxy would pass it on, by default from a new address. */
  async function call (path, { from = `198.51.100.${++clients}`, token, json } = {}) {
    const headers = { 'x-forwarded-for': from, 'content-type': 'application/json', ...token && { authorization: `Bearer ${token}` } }
    const response = await fetch(example.url + path, { method: json ? 'POST' : 'GET', headers, body: JSON.stringify(json) })
    return { status: response.status, headers: Object.fromEntries(response.headers), text: await response.text() }
  }
  const logIn = (name, password = `${name}-password`) => call('/login', { json: { email: `${name}@example.com`, password } })
  return { ...example, call, logIn, tokenOf: async name => JSON.parse((await logIn(name)).text).token }
}

tap.test('with figures from the environment', async t => {
  const { call, logIn, tokenOf, interrupt } = await startApi(t, { FLOOD_MAX: '4', USER_MAX: '3', LOGIN_MAX: '2', LOGIN_LOCKOUT: '2 hours' })

  await t.test('bad tokens and 404s count against the address that the proxy saw', async t => {
    const from = '203.0.113.1'
    t.strictSame(tally(await times(2, () => call('/api/me', { from, token: 'forged' }))), { 401: 2 })
    t.strictSame(tally(await times(4, () => call('/nowhere', { from }))), { 404: 2, 429: 2 })
    t.equal((await call('/api/me', { from: `192.0.2.9, ${from}`, token: 'forged' })).status, 429, 'whatever the client put ahead of it')
    t.equal((await call('/nowhere')).status, 404)
  })

  await t.test("the health route and the other plugin's routes have no limit", async t => {
    for (const path of ['/health', '/docs/recipes.md']) t.strictSame(tally(await times(6, () => call(path, { from: '203.0.113.2' }))), { 200: 6 })
  })

  await t.test('each user has one limit, from any address', async t => {
    const [ann, bob] = [await tokenOf('ann'), await tokenOf('bob')]
    t.strictSame(tally(await times(5, () => call('/api/me', { token: ann }))), { 200: 3, 429: 2 })
    t.match(await call('/api/me', { token: bob }), { status: 200, text: 'bob@example.com' })
  })

  await t.test('a login forgets the wrong passwords before it', async t => {
    for (let round = 0; round < 3; round++) t.strictSame([(await logIn('bob', 'typo')).status, (await logIn('bob')).status], [401, 200])
  })

  await t.test('parallel guesses lock the account, however its email is spelt', async t => {
    t.strictSame(tally(await times(10, index => logIn(index % 2 ? 'ann' : ' ANN', 'guess'))), { 401: 2, 429: 8 })
    const { status, headers } = await logIn('ann')
    t.strictSame([status, Math.ceil(headers['retry-after'] / 3600)], [429, 2])
    t.equal((await logIn('bob')).status, 200)
    t.equal((await call('/login', { json: {} })).status, 400)
  })

  t.equal(await interrupt(), 0)
})

for (const mode of ['dry-run', 'off']) {
  tap.test(`the mode '${mode}' refuses nobody`, async t => {
    const { call, tokenOf } = await startApi(t, { RATE_LIMIT_MODE: mode, FLOOD_MAX: '1', USER_MAX: '1' })
    const token = await tokenOf('ann')
    t.strictSame(tally(await times(3, () => call('/api/me', { from: '203.0.113.1', token }))), { 200: 3 })
  })
}

tap.test('it counts in the Redis of REDIS_URL', async t => {
  const redis = await startRedis()
  t.teardown(() => redis.stop())
  const { call, tokenOf, interrupt } = await startApi(t, { REDIS_URL: redis.url })
  t.equal((await call('/api/me', { token: await tokenOf('ann') })).status, 200)
  t.equal(await interrupt(), 0)
  t.equal((await redis.command('KEYS', '*ann*user*')).length, 1)
})
