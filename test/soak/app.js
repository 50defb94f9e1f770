// One process of the fleet. It tells its parent what it admitted, and answers its questions.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import limiter, { RedisStore } from 'fastify-limiter'
import { Cluster, Redis } from 'ioredis'
import { HOST } from '../helpers/redis-server.js'
import { CLIENTS, FALLBACK_SHARE, LEASE_MS, LEDGERS, POLICIES, ROUTES, STORE_TIMEOUT_MS } from './policies.js'
import { watchProductTimers } from './product-timers.js'

const REPORT_EVERY_MS = 100
const BURST = 3000
const orphaned = () => process.exit(1)
process.on('disconnect', orphaned)

const productTimers = watchProductTimers()
const { nodes, options } = JSON.parse(process.argv[2])
const redis = (nodes ? new Cluster(nodes) : new Redis(options)).on('error', () => {})
await redis.ping()

const admissions = []
let down = false
let outages = 0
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
  const { askedAt, askedInOutage, query, rateLimit, routeOptions } = request
  const startedAt = Date.now()
  const outage = down && askedInOutage === outages ? outages : undefined
  await sleep(Number(query.workMs))
  const endedAt = Date.now()
  for (const policy of routeOptions.config.rateLimit) {
    const { key, cost, degraded } = rateLimit[policy]
    const refunded = POLICIES[policy].countWhen !== undefined && query.status !== '401'
    if (!refunded) admissions.push({ policy, key, cost, degraded, outage, askedAt, startedAt, endedAt, renewable: lastTrouble() < askedAt })
  }
  if (query.status === '418') throw Object.assign(new Error('the handler failed'), { statusCode: 418 })
  return reply.code(Number(query.status)).send('done')
}

const app = Fastify({ forceCloseConnections: true })
app.decorateRequest('askedAt', 0).decorateRequest('askedInOutage', 0).addHook('onRequest', (request, _reply, done) => {
  request.askedAt = Date.now()
  request.askedInOutage = down ? outages : 0
  done()
})
const withCost = ([name, policy]) => [name, { ...policy, cost: request => Math.min(policy.max, Number(request.query.cost)) }]
await app.register(limiter, {
  policies: { ...Object.fromEntries(Object.entries(POLICIES).map(withCost)), ...LEDGERS, burst: { max: BURST / 2, timeWindow: '1 hour' } },
  keyGenerator: request => request.query.client,
  store: new RedisStore({ client: redis, timeout: STORE_TIMEOUT_MS, fallbackShare: FALLBACK_SHARE })
})
ROUTES.forEach((rateLimit, index) => app.route({ method: ['GET', 'POST'], url: `/${index}`, config: { rateLimit }, handler }))
app.limiter.on('storeDown', () => {
  down = true
  outages++
}).on('storeUp', () => {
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
  outages: () => outages,
  stats: () => app.limiter.stats(),

  async spend (key, calls) {
    const answers = []
    for (let call = 0; call < calls; call++) {
      const results = await Promise.all(Object.keys(LEDGERS).map(policy => app.limiter.tryAcquire(policy, key)))
      answers.push(...results.map(({ policy, allowed, degraded, remaining }) => ({ policy, allowed, degraded, remaining })))
    }
    return answers
  },

  async counted (key) {
    const looks = await Promise.all(Object.keys(LEDGERS).map(async policy => [policy, await app.limiter.peek(policy, key)]))
    return Object.fromEntries(looks.map(([policy, { used, degraded }]) => [policy, degraded ? 0 : used]))
  },

  /** Twice in a row, for longer than the store's timeout, and with a call under way. */
  async stall () {
    for (let stalls = 0; stalls < 2; stalls++) {
      const call = app.limiter.peek('burst', 'stall')
      await nextTurn()
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1.2 * STORE_TIMEOUT_MS)
      await call
    }
    return true
  },

  /** Gives whether Redis decided all of it, and admitted exactly the limit. */
  async burst () {
    const key = `${process.pid} ${Date.now()}`
    const results = await Promise.all(Array.from({ length: BURST }, () => app.limiter.tryAcquire('burst', key)))
    return results.every(({ degraded }) => !degraded) && results.filter(({ allowed }) => allowed).length === BURST / 2
  },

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
process.on('message', async ({ id, question, details }) => process.send({ id, answer: await answers[question](...details) }))
await app.listen({ host: HOST, port: 0 })
process.send({ id: 0, answer: app.server.address().port })
