import { get } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import { normalizeIP } from 'fastify-limiter'
import tap from 'tap'
import { asUser, byUser, capturedLog, limit, limitedApp, ok, perMinute, statuses, times } from '../helpers/http-app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const from = (remoteAddress, headers) => ({ url: '/', remoteAddress, headers })
const forwarded = address => from('127.0.0.1', { 'x-forwarded-for': address })

async function oneEach (t, options, fastifyOptions) {
  const app = await limitedApp(t, { max: 1, ...options }, fastifyOptions)
  app.all('/', ok)
  return app
}

test('IPv4-mapped addresses are neither merged nor split', async (t, { store }) => {
  const app = await oneEach(t, { store })
  t.same(await statuses(app, ['::ffff:192.0.2.1', '::ffff:192.0.2.2', '::ffff:c000:201', '192.0.2.2'].map(ip => from(ip))), [200, 200, 429, 429])
})

test('a port that a proxy adds makes no new client', async (t, { store }) => {
  const app = await oneEach(t, { store }, { trustProxy: true })
  t.same(await statuses(app, ['192.0.2.1:1000', '192.0.2.1:1001', '[2001:db8::1]:1000', '2001:db8::1'].map(forwarded)), [200, 429, 200, 429])
})

test('IPv6 clients are grouped by ipv6Subnet', async (t, { newStore }) => {
  const addresses = ['2001:db8:0:1::1', '2001:db8:0:1::2', '2001:db8:0:2::1', '2001:db8:0:100::1'].map(ip => from(ip))
  for (const [ipv6Subnet, expected] of [[undefined, [200, 429, 200, 200]], [56, [200, 429, 429, 200]], [128, [200, 200, 200, 200]]]) {
    t.same(await statuses(await oneEach(t, { store: newStore(), ipv6Subnet }), addresses), expected, `/${ipv6Subnet}`)
  }
})

test('app.limiter finds the budget of an address in any spelling', async (t, { store }) => {
  const app = await oneEach(t, { store }, { trustProxy: true })
  for (const ip of ['192.0.2.1', '::ffff:192.0.2.2', '2001:DB8::1']) {
    await app.inject(forwarded(ip))
    await app.limiter.reset('default', ip)
    t.same(await statuses(app, [forwarded(ip)]), [200], ip)
  }
})

test('an empty key counts by address, where no other key can reach', async (t, { store }) => {
  const app = await oneEach(t, { store, hook: 'preHandler', keyGenerator: async request => request.body.key })
  const send = (key, ip = '192.0.2.1') => ({ ...from(ip), method: 'POST', body: { key } })
  t.same(await statuses(app, [send('192.0.2.1'), send('~ip:192.0.2.1'), send(0)]), [200, 200, 200])
  t.same(await statuses(app, [send(undefined), send(null), send(''), send('', '192.0.2.2')]), [200, 429, 429, 200])
})

tap.test("a policy's functions get a numeric key as it was generated", async t => {
  const app = await oneEach(t, { keyGenerator: request => Number(request.headers.user), allowList: (request, key) => key === 42 })
  t.same(await statuses(app, ['42', '42', '7', '7'].map(user => asUser(user))), [200, 200, 200, 429])
})

test('different keys never share a budget, and equal keys always do', async (t, { store }) => {
  const app = await oneEach(t, { store, hook: 'preHandler', keyGenerator: request => request.body.key })
  const unit = fc.constantFrom(...'{}~:.01 aA\0\n', '\ud800', '\udc00', '\ufffd', '__proto__', '~ip:', '1.2.3.4')
  const odd = fc.string({ unit, minLength: 1, maxLength: 4 })
  const long = odd.map(end => 'x'.repeat(5000) + end)
  const keys = [...new Set(fc.sample(fc.oneof(odd, long, fc.ipV4Extended(), fc.string({ unit: 'binary', minLength: 1 })), { seed: 3, numRuns: 300 }))]
  const requests = keys.map(key => ({ url: '/', method: 'POST', body: { key } }))
  t.same(await statuses(app, requests), times(keys.length, 200))
  t.same(await statuses(app, requests), times(keys.length, 429))
})

test('whatever a proxy forwards is counted', async (t, { store }) => {
  const app = await oneEach(t, { store, allowList: ['203.0.113.0/24'] }, { trustProxy: true })
  const piece = fc.oneof(fc.constantFrom(...':.,[]%{} ~1f', '::', '::ffff:', ':80', 'unknown', 'é', 'x'.repeat(300)), fc.ipV4Extended(), fc.ipV6())
  const unlimited = []
  for (const header of fc.sample(fc.string({ unit: piece, maxLength: 4 }), { seed: 5, numRuns: 250 })) {
    const [first, second] = await statuses(app, times(2, forwarded(header)))
    if (first === 500 || second !== 429) unlimited.push(header)
  }
  t.same(unlimited, [])
})

tap.test('requests without an address share one budget', async t => {
  const app = await oneEach(t, { hook: 'preHandler' })
  app.addHook('onRequest', async request => { Object.defineProperty(request, 'ip', { value: undefined }) })
  t.same(await statuses(app, [from('192.0.2.1'), from('192.0.2.2')]), [200, 429])
})

tap.test("an allowList's addresses match only the address, and its other entries only the key", async t => {
  const app = await oneEach(t, { keyGenerator: byUser, allowList: ['192.0.2.1', '10.0.0.0/8', '2001:db8::1', 'root'] })
  for (const [ip, user, exempt] of [
    ['192.0.2.1', 'ann', true],
    ['::ffff:192.0.2.1', 'ann', true],
    ['10.9.8.7', '', true],
    ['2001:DB8:0::1', 'ann', true],
    ['192.0.2.2', 'root', true],
    ['2001:db8::2', '', false],
    ['192.0.2.2', '192.0.2.1', false],
    ['192.0.2.2', '10.0.0.0/8', false],
    ['11.0.0.1', 'Root', false]
  ]) {
    await app.inject(from(ip, { user }))
    const { statusCode, headers } = await app.inject(from(ip, { user }))
    t.same([statusCode, 'x-ratelimit-limit' in headers], exempt ? [200, false] : [429, true], `${user} from ${ip}`)
  }
})

tap.test('an allowList function exempts from its own policy alone', async t => {
  const policies = { user: perMinute(1, { allowList: async (request, key) => key === 'root' }), flood: perMinute(3) }
  const app = await limitedApp(t, { policies, keyGenerator: byUser })
  app.get('/', limit(['user', 'flood']), ok)
  t.same(await statuses(app, [...times(4, asUser('root')), ...times(2, asUser('ann'))]), [200, 200, 200, 429, 200, 429])
})

tap.test('X-Forwarded-For from a proxy that is not trusted is ignored, with one warning', async t => {
  for (const [options, trustProxy, expected, warnings] of [
    [{}, false, [200, 429, 429], 1],
    [{}, true, [200, 200, 200], 0],
    [{}, '127.0.0.1', [200, 200, 200], 0],
    [{}, '10.0.0.0/8', [200, 429, 429], 1],
    [{ keyGenerator: request => `guest:${request.ip}` }, false, [200, 429, 429], 1],
    [{ keyGenerator: () => 'all' }, false, [200, 429, 429], 0]
  ]) {
    const { lines, logger } = capturedLog()
    const app = await oneEach(t, options, { logger, trustProxy })
    t.same(await statuses(app, ['/', forwarded('192.0.2.1'), forwarded('192.0.2.2')]), expected)
    t.same(lines.map(({ msg }) => /trustProxy/.test(msg)), times(warnings, true))
  }
})

tap.test('a numeric trustProxy either works or gets the warning', async t => {
  const { lines, logger } = capturedLog()
  const app = await oneEach(t, {}, { logger, trustProxy: 1 })
  const [, second] = await statuses(app, [forwarded('192.0.2.1'), forwarded('192.0.2.2')])
  t.same(lines.map(({ msg }) => /trustProxy.*number/.test(msg)), second === 429 ? [true] : [])
})

tap.test('a proxy on a Unix socket gets a warning whose fix works', async t => {
  for (const [trustProxy, expected, warnings] of [[false, 429, 1], ['127.0.0.1', 429, 1], [(address, hop) => hop === 0, 200, 0]]) {
    const { lines, logger } = capturedLog()
    const app = await oneEach(t, {}, { logger, trustProxy })
    const socketPath = join(tmpdir(), `limiter-proxy-${process.pid}.sock`)
    await app.listen({ path: socketPath })
    const send = client => new Promise(resolve => {
      get({ socketPath, agent: false, headers: { 'x-forwarded-for': client } }, response => resolve(response.resume().statusCode))
    })
    t.same([await send('192.0.2.1'), await send('192.0.2.2')], [200, expected])
    t.same(lines.map(({ msg }) => msg.includes('(address, hop) => hop === 0')), times(warnings, true))
    await app.close()
  }
})

tap.test('a Unix socket gets the warning though its proxy sends no X-Forwarded-For', async t => {
  for (const [options, warnings] of [[{}, 1], [{ keyGenerator: () => 'all' }, 0]]) {
    const { lines, logger } = capturedLog()
    const app = await oneEach(t, options, { logger })
    const socketPath = join(tmpdir(), `limiter-bare-${process.pid}.sock`)
    await app.listen({ path: socketPath })
    const send = () => new Promise(resolve => get({ socketPath, agent: false }, response => resolve(response.resume().statusCode)))
    t.same([await send(), await send()], [200, 429])
    t.same(lines.map(({ msg }) => msg.includes('send X-Forwarded-For')), times(warnings, true))
    await app.close()
  }
})

tap.test("a key made from the proxy's normalised address gets the warning", async t => {
  for (const remoteAddress of ['::ffff:10.0.0.1', '2001:db8::7']) {
    const { lines, logger } = capturedLog()
    const app = await oneEach(t, { keyGenerator: request => normalizeIP(request.ip) }, { logger })
    await app.inject({ ...forwarded('192.0.2.1'), remoteAddress })
    t.same(lines.map(({ msg }) => /trustProxy/.test(msg)), [true], remoteAddress)
  }
})

test('no log line and no answer holds a key', async (t, { store }) => {
  const secret = 'sk-0123456789'
  const { lines, logger } = capturedLog('trace')
  const app = await limitedApp(t, { store, keyGenerator: byUser, max: 1 }, { logger })
  app.limiter.on('rejected', () => { throw new Error('broken') })
  app.get('/blocked', limit({ block: { duration: '1h' } }), ok)
  app.get('/problem', limit({ problemDetails: true, headers: 'draft-12' }), ok)
  app.get('/count', limit({ countWhen: request => request.headers.user }), ok)
  app.get('/key', limit({ keyGenerator: request => [request.headers.user] }), ok)
  let answers = ''
  for (const url of ['/blocked', '/problem', '/count', '/key'].flatMap(url => times(3, url))) {
    const { headers, body } = await app.inject(asUser(secret, url))
    answers += JSON.stringify([headers, body])
  }
  t.match(JSON.stringify(lines), 'Rate limit exceeded')
  t.notMatch(JSON.stringify(lines) + answers + JSON.stringify(app.limiter.stats()), secret)
})

tap.test('a call from code finds the budget of an address that has a port', async t => {
  const app = await oneEach(t, { max: 9 }, { trustProxy: true })
  for (const [given, other] of [['192.0.2.1:1000', '192.0.2.1:1001'], ['[2001:db8::1]:1000', '[2001:db8::2]:1001']]) {
    await app.limiter.block('default', given, '1 hour')
    t.same(await statuses(app, [forwarded(other)]), [429], given)
  }
  await app.limiter.tryAcquire('default', 'Tenant:80')
  t.same([(await app.limiter.peek('default', 'Tenant:80')).used, (await app.limiter.peek('default', 'tenant:80')).used], [1, 0], 'other text stays as it is')
})

tap.test('clientIp stands in for request.ip, and is normalised alike', async t => {
  for (const clientIp of ['CF-Connecting-IP', request => request.headers['cf-connecting-ip']]) {
    const { lines, logger } = capturedLog()
    const app = await limitedApp(t, { clientIp }, { logger })
    app.get('/', async request => request.rateLimit.default.key)
    for (const [header, key] of [
      ['192.0.2.1', '192.0.2.1'],
      ['192.0.2.1:4711', '192.0.2.1'],
      ['::ffff:192.0.2.1', '192.0.2.1'],
      ['[2001:DB8::1]:443', '2001:db8::'],
      ['198.51.100.7, 192.0.2.1', '192.0.2.1']
    ]) t.equal((await app.inject(from('10.0.0.1', { 'cf-connecting-ip': header, 'x-forwarded-for': header }))).body, key, header)
    t.strictSame(lines, [], 'no warning of a proxy')
    for (const headers of [{}, { 'cf-connecting-ip': '' }, { 'cf-connecting-ip': 'unknown' }]) {
      t.equal((await app.inject(from('10.0.0.1', headers))).body, '10.0.0.1')
    }
  }
})

tap.test("clientIp serves an allowList and an empty key, where the proxy's address does not", async t => {
  const app = await oneEach(t, { clientIp: 'x-real-ip', keyGenerator: byUser, allowList: ['127.0.0.1', '10.0.0.0/8'] })
  const via = address => ({ url: '/', headers: { 'x-real-ip': address } })
  t.same(await statuses(app, ['10.1.1.1', '10.1.1.1', '192.0.2.1', '192.0.2.2', '192.0.2.1'].map(via)), [200, 200, 200, 200, 429])
})

tap.test('an async clientIp is an error', async t => {
  const app = await oneEach(t, { clientIp: async () => '192.0.2.1' })
  t.match((await app.inject('/')).json(), { statusCode: 500, message: 'clientIp gave a promise' })
})

tap.test("usage runs each policy's keyGenerator on a request", async t => {
  const policies = { user: perMinute(5, { keyGenerator: async request => request.headers.user }), flood: perMinute(9) }
  const app = await limitedApp(t, { policies, always: ['user', 'flood'], clientIp: 'x-real-ip' })
  app.get('/', ok).get('/usage', limit(false), request => app.limiter.usage(['user', 'flood'], request))
  for (const [headers, key] of [[{ user: 'ann', 'x-real-ip': '192.0.2.1' }, 'ann'], [{ 'x-real-ip': '192.0.2.2' }, '192.0.2.2']]) {
    await app.inject({ url: '/', headers })
    t.match((await app.inject({ url: '/usage', headers })).json(), [{ policy: 'user', key, used: 1 }, { policy: 'flood', key: headers['x-real-ip'], used: 1 }])
  }
})
