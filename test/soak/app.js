// One process of the fleet. It tells its parent what it admitted, and answers its questions.
import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import limiter, { RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import { HOST } from '../helpers/redis-server.js'
import { CLIENTS, LEASE_MS, POLICIES, ROUTES, STORE_TIMEOUT_MS } from './policies.js'
import { watchProductTimers } from './product-timers.js'

const REPORT_EVERY_MS = 100
const orphaned = () => process.exit(1)
process.on('disconnect', orphaned)

const productTimers = watchProductTimers()
const redis = new Redis(process.argv[2]).on('error', () => {})
await redis.ping()

const admissions = []
let down = false
let reportedAt = Date.now()
let troubledAt = 0

/** The last time that an outage, or a stall of this process, may have kept it from renewing a lease. */
function lastTrouble () {
  if (down || Date.now() - reportedAt > LEASE_MS / 3) troubledAt = Date.now()
  return troubledAt
}

function report () {
  lastTrouble()
  reportedAt = Date.now()
  process.send({ admissions: admissions.splice(0) })
}

async function handler (request, reply) {
  const { askedAt, query, rateLimit, routeOptions } = request
  const startedAt = Date.now()
  await sleep(Number(query.workMs))
  const endedAt = Date.now()
  for (const policy of routeOptions.config.rateLimit) {
    const { key, cost, degraded } = rateLimit[policy]
    const refunded = POLICIES[policy].countWhen !== undefined && query.status !== '401'
    if (!refunded) admissions.push({ policy, key, cost, degraded, askedAt, startedAt, endedAt, renewable: lastTrouble() < askedAt })
  }
  if (query.status === '418') throw Object.assign(new Error('the handler failed'), { statusCode: 418 })
  return reply.code(Number(query.status)).send('done')
}

const app = Fastify({ forceCloseConnections: true })
app.decorateRequest('askedAt', 0).addHook('onRequest', (request, _reply, done) => {
  request.askedAt = Date.now()
  done()
})
await app.register(limiter, {
  policies: Object.fromEntries(Object.entries(POLICIES).map(([name, policy]) =>
    [name, { ...policy, cost: request => Math.min(policy.max, Number(request.query.cost)) }])),
  keyGenerator: request => request.query.client,
  store: new RedisStore({ client: redis, timeout: STORE_TIMEOUT_MS })
})
ROUTES.forEach((rateLimit, index) => app.route({ method: ['GET', 'POST'], url: `/${index}`, config: { rateLimit }, handler }))
app.limiter.on('storeDown', () => { down = true }).on('storeUp', () => {
  lastTrouble()
  down = false
})

function leftInProcess () {
  const gauges = Object.entries(app.limiter.stats()).flatMap(([policy, stats]) =>
    ['waiting', 'inFlight'].filter(gauge => stats[gauge] !== 0).map(gauge => `${policy} has ${stats[gauge]} ${gauge}`))
  return [...gauges, ...productTimers().map(maker => `a timer set ${maker}`)]
}

const answers = {
  isDown: () => down,
  stats: () => app.limiter.stats(),

  heapBytes () {
    globalThis.gc()
    return process.memoryUsage().heapUsed
  },

  async leftovers () {
    const left = leftInProcess()
    for (const [policy, key] of [['lasting', process.pid], ...CLIENTS.map(client => ['slots', client])]) {
      const { max, remaining } = await app.limiter.peek(policy, key)
      if (remaining !== max) left.push(`${policy} has ${max - remaining} taken in the store`)
    }
    return down ? [...left, 'the store counts as down'] : left
  },

  async close () {
    await app.close()
    redis.disconnect()
    clearInterval(reporting)
    report()
    await sleep(10)
    process.off('disconnect', orphaned)
    return leftInProcess()
  }
}

const reporting = setInterval(report, REPORT_EVERY_MS)
process.on('message', async ({ id, question }) => process.send({ id, answer: await answers[question]() }))
await app.listen({ host: HOST, port: 0 })
process.send({ id: 0, answer: app.server.address().port })
