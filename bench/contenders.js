// Each contender does the same work: finds a key, counts it, sets three headers, and refuses with a JSON 429.
import fastifyRateLimit from '@fastify/rate-limit'
import Fastify from 'fastify'
import limiter, { RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible'

export const OURS = 'fastify-limiter'
export const PEER = '@fastify/rate-limit'
export const FLEXIBLE = 'rate-limiter-flexible'
export const FLOOR = 'headers only'
export const BARE = 'bare Fastify'

const WINDOW_MS = 600_000
const CACHE_SIZE = 1_000_000

const keyOfHeader = request => request.headers['x-client']

function setHeaders (reply, max, remaining, reset) {
  reply.header('x-ratelimit-limit', max)
  reply.header('x-ratelimit-remaining', remaining)
  reply.header('x-ratelimit-reset', reset)
}

const ownFields = {
  concurrency: { timeWindow: undefined },
  'calendar-window': { timeWindow: undefined, period: 'month' },
  // Slow enough that keys stay stored between their requests, as in the other algorithms.
  'token-bucket': { refill: 1 },
  // A turn each 10 ms, which keeps no key waiting while 10,000 take turns.
  'leaky-bucket': { timeWindow: 1_000_000 }
}

const installers = {
  [BARE] () {},

  [FLOOR] (app, { max }) {
    app.addHook('onRequest', (request, reply, done) => {
      setHeaders(reply, max, max - 1, WINDOW_MS / 1000)
      done()
    })
  },

  [PEER]: (app, { max, redis, keyGenerator }) => app.register(fastifyRateLimit, { max, timeWindow: WINDOW_MS, cache: CACHE_SIZE, redis, keyGenerator }),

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
        return reply.code(429).header('retry-after', seconds).send({ statusCode: 429, error: 'Too Many Requests', message: `Rate limit exceeded, retry in ${seconds} seconds` })
      }
    })
  },

  [OURS] (app, { max, redis, keyGenerator, algorithm = 'fixed-window', policyCount = 1 }) {
    const names = ['a', 'b', 'c'].slice(0, policyCount)
    return app.register(limiter, {
      policies: Object.fromEntries(names.map(name => [name, { algorithm, max, timeWindow: WINDOW_MS, ...ownFields[algorithm] }])),
      defaultPolicy: names,
      keyGenerator,
      // A stall must show as a failed round, never as the speed of the fallback.
      ...redis && { store: new RedisStore({ client: redis, timeout: '5 seconds' }), onStoreError: 'reject' }
    })
  }
}

/** `byAddress` uses each contender's own default key in place of the x-client header. */
export async function buildApp ({ contender, redisUrl, autoPipelining = false, byAddress = false, max = 100_000, ...rest }) {
  const app = Fastify()
  const redis = redisUrl && new Redis(redisUrl, { enableAutoPipelining: autoPipelining })
  await installers[contender](app, { ...rest, max, redis, keyGenerator: byAddress ? undefined : keyOfHeader })
  app.get('/', (request, reply) => { reply.send({ hello: 'world' }) })
  await app.ready()
  return app
}
