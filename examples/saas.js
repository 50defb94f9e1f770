// A SaaS API whose limits are all configuration. Run `node examples/saas.js`; with REDIS_URL set, it counts in Redis.
import { randomUUID } from 'node:crypto'
import { realpathSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import cors from '@fastify/cors'
import jwt from '@fastify/jwt'
import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import { Counter, Gauge, Registry } from 'prom-client'

const PLANS = {
  free: { burst: 10, perSecond: 1, monthly: 100 },
  pro: { burst: 50, perSecond: 20, monthly: 100_000 }
}

// In place of a database, which would hold hashes of the passwords.
const ACCOUNTS = new Map([
  ['ann', { password: 'ann-password', plan: 'free' }],
  ['bob', { password: 'bob-password', plan: 'pro' }],
  ['root', { password: 'root-password', plan: 'pro', admin: true }]
])

// At 'preHandler' the token has been verified and the body parsed.
const perAccount = { hook: 'preHandler', keyGenerator: request => request.user.account }
const planOf = request => PLANS[request.user.plan]

const policies = {
  // By address and ahead of everything else, so it also stops floods of bad tokens and unknown URLs.
  flood: { algorithm: 'token-bucket', max: 200, refill: 50, timeWindow: '1 second' },
  burst: {
    ...perAccount,
    algorithm: 'token-bucket',
    max: request => planOf(request).burst,
    refill: request => planOf(request).perSecond,
    timeWindow: '1 second'
  },
  monthly: { ...perAccount, algorithm: 'calendar-window', max: request => planOf(request).monthly, period: 'month' },
  exports: { ...perAccount, algorithm: 'concurrency', max: 2 },
  // Each try is charged up front and a success is given back, so parallel guesses gain nothing.
  login: {
    hook: 'preHandler',
    keyGenerator: request => request.body.account,
    max: 5,
    timeWindow: '15 minutes',
    countWhen: (_request, reply) => reply.statusCode === 401,
    block: { duration: '1 hour' }
  }
}

/** A call spends both budgets of its plan, or neither. */
const metered = cost => [{ policy: 'burst', cost }, { policy: 'monthly', cost }]

const bodyOf = properties => ({ body: { type: 'object', properties, required: Object.keys(properties) } })

export async function buildApp ({ redisUrl, store = redisUrl ? 'redis' : 'memory', secret = randomUUID() } = {}) {
  // Behind a proxy, also set `trustProxy`, or all clients share the proxy's address.
  const app = Fastify({ logger: { level: 'warn' } })
  // Ahead of the limiter, so that preflights are free and a browser may read a refusal.
  await app.register(cors, { exposedHeaders: ['retry-after', 'ratelimit', 'ratelimit-policy'] })
  await app.register(jwt, { secret })
  if (redisUrl) {
    await app.register(fastifyRedis, { url: redisUrl })
    // The limiter logs an outage once. Without a listener, ioredis prints each attempt to reconnect.
    app.redis.on('error', err => app.log.debug({ err }))
  }
  await app.register(limiter, { policies, always: 'flood', headers: 'draft-11', store, overrides: true })

  const credentials = bodyOf({ account: { type: 'string' }, password: { type: 'string' } })
  app.post('/login', { schema: credentials, config: { rateLimit: 'login' } }, async ({ body: { account, password } }, reply) => {
    const found = ACCOUNTS.get(account)
    if (found?.password !== password) return reply.code(401).send({ message: 'Wrong account or password' })
    return { token: app.jwt.sign({ account, plan: found.plan, admin: found.admin }) }
  })

  app.register(api, { prefix: '/api' })
  app.register(admin, { prefix: '/admin' })
  app.register(metrics)
  return app
}

async function api (app) {
  app.addHook('onRequest', request => request.jwtVerify())
  app.setRateLimit(metered(1))

  app.get('/items', async request => ({ leftThisMonth: request.rateLimit.monthly.remaining }))

  // It spends no monthly quota, so a customer who has run out can still look.
  app.get('/usage', { config: { rateLimit: 'burst' } }, async request => {
    const { used, max, resetMs, degraded } = await app.limiter.peek('monthly', request.user.account, { request })
    return { used, max, resetMs, isEstimate: degraded }
  })

  const batch = bodyOf({ items: { type: 'array', minItems: 1 } })
  app.post('/batch', { schema: batch, config: { rateLimit: metered(request => request.body.items.length) } }, async request => {
    return { saved: request.body.items.length }
  })

  app.post('/exports', { config: { rateLimit: ['exports', ...metered(5)] } }, async () => {
    await sleep(1000)
    return { file: `${randomUUID()}.csv` }
  })
}

async function admin (app) {
  app.addHook('onRequest', async (request, reply) => {
    await request.jwtVerify()
    if (!request.user.admin) return reply.code(403).send({ message: 'For admins only' })
  })

  app.delete('/limits/:account', async (request, reply) => {
    await Promise.all(['login', 'burst', 'monthly'].map(policy => app.limiter.reset(policy, request.params.account)))
    return reply.code(204).send()
  })

  app.get('/heaviest', () => app.limiter.list('monthly', { limit: 10 }))
  app.get('/locked-out', () => app.limiter.list('login', { blocked: true }))

  // With ?key= for one account, and ?duration= for a while. The body is such as { "max": 5000 } or { "scale": 0.5 }.
  app.put('/overrides/:policy', async ({ params, body, query }, reply) => {
    await app.limiter.override(params.policy, body, { ...query })
    return reply.code(204).send()
  })
  app.delete('/overrides/:policy', async ({ params, query }, reply) => {
    await app.limiter.clearOverride(params.policy, { ...query })
    return reply.code(204).send()
  })
  app.get('/overrides', () => app.limiter.overrides())

  // The limiter checks its arguments, and here a wrong one is the caller's fault.
  app.setErrorHandler((error, _request, reply) => {
    if (!['FST_LIMITER_INVALID_ARGUMENT', 'FST_LIMITER_UNKNOWN_POLICY'].includes(error.code)) throw error
    return reply.code(400).send({ message: error.message })
  })
}

// Labelled by policy, and never by key: there would be a series for each client.
async function metrics (app) {
  const registry = new Registry()
  const decisions = new Counter({ name: 'rate_limit_decisions_total', help: 'Decisions', labelNames: ['policy', 'outcome'], registers: [registry] })
  const inFlight = new Gauge({ name: 'rate_limit_in_flight', help: 'Slots in use', labelNames: ['policy'], registers: [registry] })
  app.limiter.on('allowed', ({ policy }) => decisions.inc({ policy, outcome: 'allowed' }))
  app.limiter.on('rejected', ({ policy, reason }) => decisions.inc({ policy, outcome: reason }))

  app.get('/metrics', { config: { rateLimit: false } }, async (_request, reply) => {
    for (const [policy, stats] of Object.entries(app.limiter.stats())) inFlight.set({ policy }, stats.inFlight)
    return reply.type(registry.contentType).send(await registry.metrics())
  })
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  const { PORT = 3000, REDIS_URL, JWT_SECRET } = process.env
  const app = await buildApp({ redisUrl: REDIS_URL, secret: JWT_SECRET })
  const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })
  process.once('SIGINT', () => app.close())
  console.log(`Listening on ${url}

${app.printRateLimits()}

  TOKEN=$(curl -s ${url}/login --json '{"account":"ann","password":"ann-password"}' | cut -d'"' -f4)
  curl -i ${url}/api/usage -H "authorization: Bearer $TOKEN"
  curl ${url}/metrics`)
}
