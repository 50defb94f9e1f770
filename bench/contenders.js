// Each contender does the same work: finds a key, counts it, sets three headers, and refuses with a JSON 429.
import { once } from 'node:events'
import fastifyRateLimit from '@fastify/rate-limit'
import Fastify from 'fastify'
import limiter, { RedisStore } from 'fastify-limiter'
import { Cluster, Redis } from 'ioredis'
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible'
import { COMPAT, FLEXIBLE, FLOOR, OURS, PEER, REFUSAL_FLOOR } from './names.js'

const WINDOW_MS = 600_000
const CACHE_SIZE = 1_000_000

const keyOfHeader = request => request.headers['x-client']

function setHeaders (reply, max, remaining, reset) {
  reply.header('x-ratelimit-limit', max)
  reply.header('x-ratelimit-remaining', remaining)
  reply.header('x-ratelimit-reset', reset)
}

const refusalBody = seconds => ({ statusCode: 429, error: 'Too Many Requests', message: `Rate limit exceeded, retry in ${seconds} seconds` })

/** Three plans. Neighbouring clients differ, so every batch holds all three. */
const maxByPlan = max => (request, key) => max * (1 + key.charCodeAt(key.length - 1) % 3)

// `skipOnError` is that plugin's default. It is spelt out so that the compat entry does not fall back.
const peerOptions = ({ max, redis, keyGenerator }) => ({ max, timeWindow: WINDOW_MS, cache: CACHE_SIZE, redis, keyGenerator, skipOnError: false })

const ownFields = {
  concurrency: { timeWindow: undefined },
  'calendar-window': { timeWindow: undefined, period: 'month' },
  // Slow enough that keys stay stored between their requests, as in the other algorithms.
  'token-bucket': { refill: 1 },
  // A turn each 10 ms, which keeps no key waiting while 10,000 take turns.
  'leaky-bucket': { timeWindow: 1_000_000 }
}

const installers = {
  [FLOOR] (app, { max }) {
    app.addHook('onRequest', (request, reply, done) => {
      setHeaders(reply, max, max - 1, WINDOW_MS / 1000)
      done()
    })
  },

  [REFUSAL_FLOOR] (app, { max }) {
    const seconds = WINDOW_MS / 1000
    const body = JSON.stringify(refusalBody(seconds))
    app.addHook('onRequest', (request, reply, done) => {
      setHeaders(reply, max, 0, seconds)
      reply.code(429).header('retry-after', seconds).header('content-type', 'application/json; charset=utf-8').send(body)
    })
  },

  [PEER]: (app, options) => app.register(fastifyRateLimit, peerOptions(options)),

  // Imported here, so that no other contender's process loads it.
  [COMPAT]: (app, options) => app.register(import('fastify-limiter/compat'), peerOptions(options)),

  [FLEXIBLE] (app, { max, redis, keyGenerator = request => request.ip }) {
    const options = { points: max, duration: WINDOW_MS / 1000 }
    const flexible = redis ? new RateLimiterRedis({ ...options, storeClient: redis }) : new RateLimiterMemory(options)
    app.addHook('onRequest', async (request, reply) => {
      try {
        const { remainingPoints, msBeforeNext } = await flexible.consume(keyGenerator(request))
        setHeaders(reply, max, remainingPoints, Math.ceil(msBeforeNext / 1000))
      } catch (refusal) {
        if (refusal instanceof Error) throw refusal
        const seconds = Math.ceil(refusal.msBeforeNext / 1000)
        setHeaders(reply, max, 0, seconds)
        return reply.code(429).header('retry-after', seconds).send(refusalBody(seconds))
      }
    })
  },

  [OURS] (app, { max, redis, keyGenerator, algorithm = 'fixed-window', byPlan = false, overrides = false }) {
    return app.register(limiter, {
      policies: { api: { algorithm, max: byPlan ? maxByPlan(max) : max, timeWindow: WINDOW_MS, ...ownFields[algorithm] } },
      defaultPolicy: 'api',
      keyGenerator,
      ...overrides && { overrides },
      // A stall must show as a failed round, never as the speed of the fallback.
      ...redis && { store: new RedisStore({ client: redis, timeout: '5 seconds' }), onStoreError: 'reject' }
    })
  }
}

async function connect ({ redisUrl, clusterNodes, autoPipelining: enableAutoPipelining = false }) {
  if (!redisUrl && !clusterNodes) return undefined
  const client = clusterNodes ? new Cluster(clusterNodes, { enableAutoPipelining }) : new Redis(redisUrl, { enableAutoPipelining })
  await once(client, 'ready')
  return client
}

/** `byAddress` uses each contender's own default key in place of the x-client header. */
export async function buildApp ({ contender, byAddress = false, max = 100_000, ...options }) {
  const app = Fastify()
  await installers[contender](app, { ...options, max, redis: await connect(options), keyGenerator: byAddress ? undefined : keyOfHeader })
  app.get('/', (request, reply) => { reply.send({ hello: 'world' }) })
  await app.ready()
  return app
}
