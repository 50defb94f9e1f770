// Each contender does the same work: finds a key, counts it, sets three headers, and refuses with a JSON 429.
// A process loads only the one that it runs.
import Fastify from 'fastify'
import { connect, flexibleOn, storeOn } from './connections.js'
import { flexibleHook, refuse, setHeaders } from './hooks.js'
import { COMPAT, FLEXIBLE, HEADERS_ONLY, OURS, PEER, REFUSAL_ONLY } from './names.js'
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

  [PEER]: (app, options) => app.register(import('@fastify/rate-limit'), peerOptions(options)),

  [COMPAT]: (app, options) => app.register(importEntry(options.release, 'compat'), peerOptions(options)),

  async [FLEXIBLE] (app, { max, keyGenerator = keyOfAddress, ...connection }) {
    // Without a prefix it need not build a string for each key.
    const flexible = await flexibleOn(connection, { points: max, duration: WINDOW_MS / 1000, keyPrefix: '' })
    app.addHook('onRequest', flexibleHook(flexible, max, keyGenerator))
  },

  async [OURS] (app, { release, max, keyGenerator, algorithm = 'fixed-window', overrides = false, ...connection }) {
    const store = await storeOn(connection, release)
    await app.register(importEntry(release), {
      policies: { api: { algorithm, max, timeWindow: WINDOW_MS, ...ownFields[algorithm] } },
      defaultPolicy: 'api',
      keyGenerator,
      ...overrides && { overrides },
      // A stall must show as a failed round, never as the speed of the fallback.
      ...store && { store, onStoreError: 'reject' }
    })
  }
}

/** `byAddress` uses each contender's own default key in place of the x-client header. */
export async function buildApp ({ contender, byAddress = false, max = 100_000, ...options }) {
  const app = Fastify()
  await installers[contender](app, { ...options, ...await connect(options), max, keyGenerator: byAddress ? undefined : keyOfHeader })
  app.get('/', (request, reply) => { reply.send({ hello: 'world' }) })
  await app.ready()
  return app
}
