// Each contender does the same work: finds a key, counts it, sets three headers, and refuses with a JSON 429.
// A process loads only the one that it runs.
import { once } from 'node:events'
import Fastify from 'fastify'
import { Cluster, Redis } from 'ioredis'
import { batchingHook, flexibleHook, mapHook, refuse, setHeaders } from './hooks.js'
import { COMPAT, FLEXIBLE, FLOOR, HEADERS_ONLY, OURS, PEER, REFUSAL_ONLY } from './names.js'
import { importEntry } from './release.js'

const WINDOW_MS = 600_000
const CACHE_SIZE = 1_000_000

const keyOfHeader = request => request.headers['x-client']
const keyOfAddress = request => request.ip

/** It spares the stack trace of the plugin's own `Error`. */
const plainError = (request, { statusCode, after }) => ({ statusCode, error: 'Too Many Requests', message: `Rate limit exceeded, retry in ${after}` })

const peerOptions = ({ max, redis, rawAddress, keyGenerator = rawAddress && keyOfAddress, plainErrors }) => ({
  max,
  timeWindow: WINDOW_MS,
  cache: CACHE_SIZE,
  redis,
  keyGenerator,
  ...plainErrors && { errorResponseBuilder: plainError },
  // That plugin's default. It is spelt out so that the compat entry does not fall back.
  skipOnError: false
})

const ownFields = {
  concurrency: { timeWindow: undefined },
  'calendar-window': { timeWindow: undefined, period: 'month' },
  // Slow enough that keys stay stored between their requests, as in the other algorithms.
  'token-bucket': { refill: 1 },
  // A turn each 10 ms, which keeps no key waiting while 10,000 take turns.
  'leaky-bucket': { timeWindow: 1_000_000 }
}

const installers = {
  [HEADERS_ONLY] (app, { max }) {
    app.addHook('onRequest', (request, reply, done) => {
      setHeaders(reply, max, max - 1, WINDOW_MS / 1000)
      done()
    })
  },

  [REFUSAL_ONLY] (app, { max }) {
    app.addHook('onRequest', (request, reply, done) => refuse(reply, max, WINDOW_MS / 1000))
  },

  async [FLOOR] (app, { max, redis, keyGenerator = keyOfAddress }) {
    app.addHook('onRequest', redis ? await batchingHook(redis, max, WINDOW_MS, keyGenerator) : mapHook(max, WINDOW_MS, keyGenerator))
  },

  [PEER]: (app, options) => app.register(import('@fastify/rate-limit'), peerOptions(options)),

  [COMPAT]: (app, options) => app.register(importEntry(options.release, 'compat'), peerOptions(options)),

  async [FLEXIBLE] (app, { max, redis, keyGenerator = keyOfAddress }) {
    const { RateLimiterMemory, RateLimiterRedis } = await import('rate-limiter-flexible')
    // Without a prefix it need not build a string for each key.
    const options = { points: max, duration: WINDOW_MS / 1000, keyPrefix: '' }
    const flexible = redis ? new RateLimiterRedis({ ...options, storeClient: redis }) : new RateLimiterMemory(options)
    app.addHook('onRequest', flexibleHook(flexible, max, keyGenerator))
  },

  async [OURS] (app, { release, max, redis, keyGenerator, algorithm = 'fixed-window', overrides = false }) {
    const { default: limiter, RedisStore } = await importEntry(release)
    await app.register(limiter, {
      policies: { api: { algorithm, max, timeWindow: WINDOW_MS, ...ownFields[algorithm] } },
      defaultPolicy: 'api',
      keyGenerator,
      ...overrides && { overrides },
      // A stall must show as a failed round, never as the speed of the fallback.
      ...redis && { store: new RedisStore({ client: redis, timeout: '30 seconds' }), onStoreError: 'reject' }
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
