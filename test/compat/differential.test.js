// The same app on @fastify/rate-limit and on the compat entry, given the same requests.
import cors from '@fastify/cors'
import peer from '@fastify/rate-limit'
import TheirStore from '@fastify/rate-limit/store/LocalStore.js'
import fc from 'fast-check'
import Fastify from 'fastify'
import { RedisStore } from 'fastify-limiter'
import compat from 'fastify-limiter/compat'
import { Redis } from 'ioredis'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { startRedis } from '../helpers/redis-server.js'
import { PATIENT_TIMEOUT } from '../helpers/stores.js'

tap.setTimeout(180_000)
const server = await startRedis()
const redis = new Redis(server.url)
tap.teardown(async () => {
  redis.disconnect()
  await server.stop()
})

const HOOKS = ['onRequest', 'preParsing', 'preValidation', 'preHandler']
const ADDRESSES = ['192.0.2.1', '::ffff:192.0.2.1', '192.0.2.2', '2001:db8:0:1::1', '2001:DB8:0:1::2', '2001:db8:0:2::1']
const user = request => request.headers['x-user']
const limit = { max: 2, timeWindow: '1 minute' }
const byUser = { ...limit, keyGenerator: user }
const note = what => (request, key) => { request.server.notes.push([what, key]) }
const listeners = { onExceeding: note('exceeding'), onExceeded: note('exceeded'), onBanReach: note('ban') }
const noting = what => async request => { request.server.notes.push(what) }
const windowByUser = (_request, key) => key === 'ann' ? 30_000 : 50_000

/** It leaves a key's last charge alone, since here the refund of that ends the window. */
const answering = check => ({
  async preHandler (request, reply) {
    if (request.query.call === undefined) return reply.send(await check(request))
    const look = await check(request, { increment: false })
    return reply.send(request.query.call === 'refund' && look.max - look.remaining > 1 ? await check(request, { refund: true }) : look)
  }
})

/** A `store` class that counts as that plugin's own does. */
class StoreClass extends TheirStore {
  constructor ({ continueExceeding }) { super(continueExceeding) }
}

/**
 * `route` is the config.rateLimit of /b and /c, and `own(app)` gives the other options of /b. `setUp` follows the
 * plugin. `still` keeps time from passing in memory, where that plugin does not hold the backoff that it announces.
 */
const APPS = {
  'no options': { options: {}, refuses: false },
  'max and timeWindow': { options: limit },
  'values that it reads loosely': { options: { max: 2.9, timeWindow: '45000', ban: -1, allowList: false, keyGenerator: null } },
  'max: 0': { options: { ...limit, max: 0, ban: 3 } },
  'max and timeWindow as functions': { options: { ...byUser, max: async (_request, key) => key === 'ann' ? '4' : 1, timeWindow: windowByUser } },
  "a route's own limit": { options: limit, route: { max: 1, timeWindow: '40 seconds' } },
  'a route that inherits': { options: { ...byUser, ban: 1, ...listeners }, route: { max: 1 } },
  'a route without a limit': { options: limit, route: false },
  'global: false': { options: { ...limit, global: false }, route: {} },
  'a keyGenerator that throws': { options: { ...limit, keyGenerator: async request => user(request) === 'bob' ? Promise.reject(new Error('no')) : 'all' } },
  'numeric keys': { options: { ...limit, ...listeners, keyGenerator: request => user(request).charCodeAt(0), allowList: [97] } },
  'an allowList of addresses': { options: { ...limit, allowList: ['192.0.2.1', '2001:db8:0:1::'] }, route: { allowList: ['192.0.2.0/24'] } },
  'an allowList of keys': { options: { ...byUser, allowList: ['ann', '192.0.2.1'] }, route: { allowList: null } },
  'an allowList function': { options: { ...limit, allowList: async (request, key) => user(request) === 'ann' || key === '2001:db8:0:2::' } },
  ipv6Subnet: { options: { ...limit, ipv6Subnet: 48 }, route: { ipv6Subnet: 128, max: 1 } },
  'cache, nameSpace and skipOnError': { options: { ...limit, cache: 100, nameSpace: 'app-', skipOnError: true }, route: { cache: 50, skipOnError: false } },
  'unknown options': { options: { ...limit, whitelist: ['192.0.2.1'] }, route: { global: false, max: 1 } },
  groupId: { options: { ...limit, ...listeners, groupId: 'top' }, route: { groupId: 'otp', allowList: ['192.0.2.2otp'] } },
  'groupId with a keyGenerator': { options: { ...byUser, ...listeners }, route: { groupId: 'otp' } },
  ban: { options: { ...byUser, ...listeners, ban: 2 }, route: { ban: 0 } },
  continueExceeding: { options: { ...byUser, continueExceeding: true }, route: { continueExceeding: false } },
  'continueExceeding with ban': { options: { ...byUser, ...listeners, timeWindow: 20_000, continueExceeding: true, ban: 3 } },
  'continueExceeding with a function for the window': { options: { ...byUser, timeWindow: windowByUser, continueExceeding: true } },
  exponentialBackoff: { options: { ...byUser, exponentialBackoff: true, ban: 4 }, route: { max: 1 }, still: true },
  'continueExceeding beats exponentialBackoff': { options: { ...byUser, exponentialBackoff: true, continueExceeding: true } },
  enableDraftSpec: { options: { ...limit, enableDraftSpec: true }, route: { enableDraftSpec: false } },
  addHeaders: { options: { ...limit, addHeaders: { 'x-ratelimit-limit': false } }, route: { addHeaders: { 'x-ratelimit-reset': true } } },
  addHeadersOnExceeding: {
    options: { ...limit, addHeadersOnExceeding: { 'x-ratelimit-remaining': false } }, route: { addHeadersOnExceeding: { 'x-ratelimit-limit': true } }
  },
  'hidden draft headers': {
    options: {
      ...limit, enableDraftSpec: true, addHeaders: { 'ratelimit-reset': false, 'retry-after': false }, addHeadersOnExceeding: { 'ratelimit-limit': false }
    }
  },
  'callbacks that throw': {
    options: { ...limit, ban: 1, onBanReach () { throw new Error('banned') } }, route: { onExceeding () { throw new Error('admitted') } }
  },
  'an errorResponseBuilder that gives a body': {
    options: { ...byUser, ban: 1, errorResponseBuilder: (request, context) => ({ ...context, url: request.url }) }
  },
  'an errorResponseBuilder that gives no status': { options: { ...limit, errorResponseBuilder: () => ({ slow: true }) } },
  'an errorResponseBuilder that gives an error': {
    options: limit, route: { errorResponseBuilder: (_request, { after }) => Object.assign(new Error(after), { statusCode: 503, code: 'BUSY' }) }
  },
  'an error handler that shows the error': {
    options: limit, setUp: app => app.setErrorHandler(error => ({ ...error, name: error.name, text: error.message }))
  },
  'CORS registered later': { options: limit, setUp: app => app.register(cors) },
  'auth added later': {
    options: { ...limit, keyGenerator: request => request.account ?? request.ip },
    setUp: app => app.addHook('onRequest', async (request, reply) => user(request) === 'eve' ? reply.code(401).send() : (request.account = user(request)))
  },
  ...Object.fromEntries(HOOKS.map(hook => [`the order of hooks at ${hook}`, {
    options: { ...limit, ...listeners, hook },
    route: { max: 1 },
    own: () => Object.fromEntries(HOOKS.map(name => [name, noting(`route ${name}`)])),
    setUp (app) {
      for (const name of HOOKS) app.addHook(name, noting(`app ${name}`))
      app.addHook('onRoute', route => { route[hook] = [route[hook] ?? [], noting('added later')].flat() })
    }
  }])),
  'a store class': { options: { ...byUser, ...listeners, store: StoreClass, ban: 2, continueExceeding: true }, route: { max: 1, ban: 0 } },
  'a store class and createRateLimit()': { options: { ...byUser, store: StoreClass, global: false, ban: 1 }, own: app => answering(app.createRateLimit()) },
  'a second registration': { options: byUser, second: { max: 5, timeWindow: '30 seconds' } },
  'rateLimit() on the not-found handler': {
    options: limit, setUp: app => app.setNotFoundHandler({ preHandler: app.rateLimit() }, (_request, reply) => reply.code(404).send())
  },
  'rateLimit() as a hook of the app': { options: { ...limit, global: false }, route: { max: 9 }, setUp: app => app.addHook('onRequest', app.rateLimit()) },
  ...Object.fromEntries(HOOKS.map(hook => [`rateLimit(options) at ${hook}, beside the global limit`, {
    options: { ...limit, ...listeners, max: 6 }, own: app => ({ [hook]: app.rateLimit({ max: 1, ban: 1, keyGenerator: user }) })
  }])),
  'createRateLimit()': { options: { ...byUser, global: false, ban: 1, allowList: ['eve'] }, own: app => answering(app.createRateLimit()) },
  'createRateLimit(options)': {
    options: { ...limit, global: false }, own: app => answering(app.createRateLimit({ max: 3, keyGenerator: user, timeWindow: windowByUser }))
  }
}

async function build (t, plugin, { options, route, own, setUp, second }, storeOptions = () => {}) {
  const app = Fastify().decorate('notes', [])
  t.teardown(() => app.close())
  await app.register(plugin, { ...options, ...storeOptions() })
  if (second) await app.register(plugin, { ...second, ...storeOptions(), nameSpace: 'second-' })
  await setUp?.(app)
  const handler = async request => ({ url: request.url, body: request.body })
  app.get('/a', handler)
  app.get('/b/:id', { ...own?.(app), config: { rateLimit: route } }, handler)
  app.post('/c', { config: { rateLimit: route } }, handler)
  await app.ready()
  return app
}

const steps = fc.sample(fc.record({
  target: fc.constantFrom(
    { url: '/a' }, { url: '/b/1' }, { url: '/b/2' }, { url: '/b/3' }, { url: '/b/1?call=look' }, { url: '/b/1?call=refund' }, { url: '/nothing' },
    { method: 'HEAD', url: '/b/1' }, { method: 'OPTIONS', url: '/a' }, { method: 'POST', url: '/c', payload: { n: 1 } }
  ),
  remoteAddress: fc.constantFrom(...ADDRESSES),
  name: fc.constantFrom('ann', 'bob', 'eve'),
  pauseMs: fc.constantFrom(0, 0, 0, 0, 1, 999, 1000, 9000)
}), { seed: 13, numRuns: 110 })

async function send (app, { target, remoteAddress, name }) {
  const sent = { 'x-user': name, origin: 'https://app.example', 'access-control-request-method': 'GET' }
  const { statusCode, headers: { date, ...headers }, body } = await app.inject({ ...target, remoteAddress, headers: sent })
  return { statusCode, headers, body, notes: app.notes.splice(0) }
}

const refusesSome = answers =>
  answers.some(({ statusCode, headers, body }) => statusCode === 429 || 'retry-after' in headers || body.includes('"isExceeded":true'))

/** Redis keeps real time, which moves on between the two calls. */
function withoutTimes ({ headers, body, ...rest }) {
  const blurred = Object.entries(headers).map(([name, value]) => [name, /reset|retry-after|length/.test(name) ? 'present' : value])
  return { ...rest, headers: Object.fromEntries(blurred), body: body.replace(/\d+ (second|minute|hour)s?/, 'a while').replace(/("ttl\w*"):\d+/g, '$1') }
}

for (const [name, description] of Object.entries(APPS)) {
  tap.test(`${name} (memory)`, async t => {
    const [theirs, ours] = [await build(t, peer, description), await build(t, compat, description)]
    const time = fakeTime(t)
    const [wanted, found] = [[], []]
    for (const step of steps) {
      if (!description.still) time.set(Date.now() + step.pauseMs)
      wanted.push(await send(theirs, step))
      found.push(await send(ours, step))
    }
    t.strictSame(found, wanted)
    t.equal(refusesSome(found), description.refuses ?? true)
  })

  if (description.options.store) continue
  tap.test(`${name} (redis)`, async t => {
    await redis.flushall()
    const theirs = await build(t, peer, description, () => ({ redis }))
    const ours = await build(t, compat, description, () => ({ store: new RedisStore({ client: redis, timeout: PATIENT_TIMEOUT }) }))
    const [wanted, found] = [[], []]
    for (const step of steps) {
      wanted.push(await send(theirs, step))
      found.push(await send(ours, step))
    }
    t.strictSame(found.map(withoutTimes), wanted.map(withoutTimes))
    const gapIn = name => found.map(({ headers }, index) => Math.abs((headers[name] ?? 0) - (wanted[index].headers[name] ?? 0)))
    t.ok(Math.max(...gapIn('x-ratelimit-reset'), ...gapIn('retry-after')) <= 5, 'the times agree')
    t.ok((await redis.keys('fastify-limiter:*')).length > 0, 'the counts are in Redis')
  })
}
