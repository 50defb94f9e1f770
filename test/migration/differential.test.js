// The same app on @fastify/rate-limit and on this plugin, given the same requests.
import peer from '@fastify/rate-limit'
import fc from 'fast-check'
import Fastify from 'fastify'
import limiter, { normalizeIP, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { startRedis, until } from '../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../helpers/stores.js'

const server = await startRedis()
const redis = new Redis(server.url)
tap.teardown(async () => {
  redis.disconnect()
  await server.stop()
})

const ADDRESSES = ['192.0.2.1', '::ffff:192.0.2.1', '192.0.2.2', '2001:db8:0:1::1', '2001:DB8:0:1::2', '2001:db8:0:2::1']
const user = request => request.headers['x-user']
const limit = { max: 2, timeWindow: '1 minute' }

const redirectRefusals = app => app.setErrorHandler((error, _request, reply) => error.statusCode === 429 ? reply.redirect('/wait') : error)

/** `route` is the config.rateLimit of /b and /c. */
const APPS = {
  'no options': { options: {}, refuses: false },
  'max and timeWindow': { options: limit },
  'timeWindow in milliseconds': { options: { max: 1, timeWindow: 45_000 } },
  'a window of hours': { options: { max: 1, timeWindow: '2.5h' } },
  'max as a function': { options: { ...limit, keyGenerator: user, max: async (_request, key) => key === 'ann' ? 4 : 1 } },
  'timeWindow as a function': { options: { ...limit, keyGenerator: user, timeWindow: (_request, key) => key === 'ann' ? 30_000 : 50_000 } },
  "a route's own limit": { options: limit, route: { max: 1, timeWindow: '40 seconds' } },
  'a route that inherits': { options: { ...limit, keyGenerator: user }, route: { max: 1 } },
  'a route without a limit': { options: limit, route: false },
  'global: false': { options: { ...limit, global: false }, route: {} },
  'an async keyGenerator': { options: { ...limit, keyGenerator: async request => `${user(request)}:${request.method}` } },
  'a keyGenerator that throws': { options: { ...limit, keyGenerator: request => user(request) === 'bob' ? Promise.reject(new Error('no')) : 'all' } },
  'numeric keys in an allowList': { options: { ...limit, keyGenerator: request => user(request).charCodeAt(0), allowList: [97] } },
  'numeric keys given to functions': {
    options: {
      ...limit,
      keyGenerator: request => user(request).charCodeAt(0),
      allowList: (_request, key) => key === 97,
      max: (_request, key) => key === 98 ? 3 : 1
    }
  },
  'an allowList of addresses': { options: { ...limit, allowList: ['192.0.2.1'] }, route: { allowList: ['192.0.2.2'] } },
  'an allowList of keys': { options: { ...limit, keyGenerator: user, allowList: ['ann'] }, route: { allowList: null } },
  'an allowList function': { options: { ...limit, allowList: async (request, key) => user(request) === 'ann' || key === '2001:db8:0:2::' } },
  ipv6Subnet: { options: { ...limit, ipv6Subnet: 48 }, route: { ipv6Subnet: 128, max: 1 } },
  'a later hook': { options: { ...limit, hook: 'preHandler', keyGenerator: request => request.account }, route: { hook: 'preValidation', keyGenerator: user } },
  'the preParsing hook': { options: { ...limit, hook: 'preParsing' } },
  'an errorResponseBuilder that gives a body': {
    options: { ...limit, errorResponseBuilder: (request, { statusCode, max, after, ban }) => ({ statusCode, max, after, ban, url: request.url }) }
  },
  'an errorResponseBuilder that gives an error': {
    options: limit,
    route: { errorResponseBuilder: (_request, { after }) => Object.assign(new Error(after), { statusCode: 503, code: 'BUSY' }) }
  },
  'an error handler that rewrites': {
    options: limit,
    setUp: app => app.setErrorHandler((error, _request, reply) => reply.code(error.statusCode).send({ problem: error.message, code: error.code }))
  },
  'an error handler that redirects': { options: limit, setUp: redirectRefusals }
}

async function build (t, plugin, { options, route, setUp }, storeOptions) {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, { ...options, ...storeOptions })
  setUp?.(app)
  const handler = async request => ({ url: request.url, body: request.body })
  const preHandler = async request => { request.account = user(request) }
  app.get('/a', { preHandler }, handler)
  app.get('/b/:id', { preHandler, config: { rateLimit: route } }, handler)
  app.post('/c', { preHandler, config: { rateLimit: route } }, handler)
  await app.ready()
  return app
}

const steps = fc.sample(fc.record({
  target: fc.constantFrom({ url: '/a' }, { url: '/b/1' }, { url: '/b/2' }, { method: 'POST', url: '/c', payload: { n: 1 } }),
  remoteAddress: fc.constantFrom(...ADDRESSES),
  name: fc.constantFrom('ann', 'bob', 'eve'),
  pauseMs: fc.constantFrom(0, 0, 0, 1, 999, 1000, 15_000)
}), { seed: 11, numRuns: 60 })

async function send (app, { target, remoteAddress, name }) {
  const { statusCode, headers: { date, ...headers }, body } = await app.inject({ ...target, remoteAddress, headers: { 'x-user': name } })
  return { statusCode, headers, body }
}

const refusesSome = answers => answers.some(({ headers }) => 'retry-after' in headers)

/** Redis keeps real time, which moves on between the two calls. */
function withoutTimes ({ statusCode, headers, body }) {
  const blurred = Object.entries(headers).map(([name, value]) => [name, /reset|retry-after|length/.test(name) ? 'present' : value])
  return { statusCode, headers: Object.fromEntries(blurred), body: body.replace(/\d+ (second|minute|hour)s?/, 'a while') }
}

for (const [name, description] of Object.entries(APPS)) {
  tap.test(`${name} (memory)`, async t => {
    const [theirs, ours] = [await build(t, peer, description), await build(t, limiter, description)]
    const time = fakeTime(t)
    const [wanted, found] = [[], []]
    for (const step of steps) {
      time.set(Date.now() + step.pauseMs)
      wanted.push(await send(theirs, step))
      found.push(await send(ours, step))
    }
    t.strictSame(found, wanted)
    t.equal(refusesSome(found), description.refuses ?? true)
  })

  tap.test(`${name} (redis)`, async t => {
    await redis.flushall()
    const store = new RedisStore({ client: redis, timeout: PATIENT_TIMEOUT })
    const [theirs, ours] = [await build(t, peer, description, { redis }), await build(t, limiter, description, { store })]
    const [wanted, found] = [[], []]
    for (const step of steps) {
      wanted.push(await send(theirs, step))
      found.push(await send(ours, step))
    }
    t.strictSame(found.map(withoutTimes), wanted.map(withoutTimes))
    const gaps = found.map(({ headers }, index) => Math.abs((headers['x-ratelimit-reset'] ?? 0) - (wanted[index].headers['x-ratelimit-reset'] ?? 0)))
    t.ok(Math.max(...gaps) <= 5, 'the reset times agree')
    t.ok((await redis.keys('fastify-limiter:*')).length > 0, 'the counts are in Redis')
  })
}

tap.test('the redis option shares one count between apps', async t => {
  const description = { options: { max: 1, timeWindow: '1 hour', keyGenerator: user } }
  const [one, other] = [await build(t, limiter, description, { redis }), await build(t, limiter, description, { redis })]
  let tries = 0
  // This form has the default timeout, which a busy machine may miss.
  const refusal = await until(async () => {
    const step = { target: { url: '/a' }, name: `user ${tries++}` }
    await send(one, step)
    const answer = await send(other, step)
    return answer.statusCode !== 200 && answer
  })
  t.match(refusal, { statusCode: 429, headers: { 'x-ratelimit-remaining': '0' } })
})

tap.test('normalizeIP gives the same keys', async t => {
  const samples = fc.sample(fc.tuple(fc.oneof(fc.ipV4(), fc.ipV6()), fc.integer({ min: 0, max: 128 })), { seed: 5, numRuns: 2000 })
  t.strictSame(samples.filter(sample => normalizeIP(...sample) !== peer.normalizeIP(...sample)), [])
})
