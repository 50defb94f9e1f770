// Limiters and apps on a real Redis, and what that Redis says of them.
import { readFileSync } from 'node:fs'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import plugin, { RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import { createClient } from 'redis'
import { startRedis, until } from './redis-server.js'
import { PATIENT_TIMEOUT } from './stores.js'
import { limiterFor as limiterOnStore } from './timeline.js'

/** Long enough that a busy machine is not taken for an outage, and short enough to wait for. */
export const OUTAGE_TIMEOUT_MS = 1000

export const ignore = () => {}
export const times = (count, call) => Promise.all(Array.from({ length: count }, (_, index) => call(index)))
export const countAllowed = results => results.filter(({ allowed }) => allowed).length

/** Whether a promise settles without the event loop turning, and so without the network. */
export const settlesAtOnce = promise => Promise.race([promise.then(() => true, () => true), nextTurn(false)])

/** A server that lasts for one test. */
export async function serverFor (t, options) {
  const server = await startRedis(options)
  t.teardown(server.stop)
  return server
}

/** Makes a client of ioredis or its fork last for one test. */
export function closing (t, client) {
  t.teardown(() => client.disconnect())
  return client.on('error', ignore)
}

/** An ioredis client that lasts for one test. */
export function clientFor (t, { host, port }, options) {
  // Or a client that never saw its server again would hold the process for two seconds.
  return closing(t, new Redis({ host, port, disconnectTimeout: 0, ...options }))
}

/** Connects a client of node-redis, which lasts for one test, without waiting for it. */
export function opened (t, client) {
  client.on('error', ignore).connect().catch(ignore)
  t.teardown(() => client.isOpen && client.destroy())
  return client
}

/** The two kinds of client, each for one server and one test. */
export const PLAIN_CLIENTS = {
  ioredis: clientFor,
  'node-redis': (t, { host, port }, options) => opened(t, createClient({ socket: { host, port }, ...options }))
}

/** Makes the user that the manual describes on each server, and gives the options to log in with. */
export async function manualsUser (...servers) {
  const words = readFileSync(new URL('../../docs/redis.md', import.meta.url), 'utf8').match(/^ACL SETUSER .*$/m)[0].split(' ')
  for (const server of servers) await server.command(...words)
  return { username: words[2], password: words.find(word => word.startsWith('>')).slice(1) }
}

/** Gives an app once it has started. `lines` is the limiter's log. */
export async function started (t, store, options) {
  const lines = []
  const app = Fastify({ logger: { stream: { write: line => line.includes('fastify-limiter:') && lines.push(JSON.parse(line)) } } })
  t.teardown(() => app.close())
  await app.register(plugin, { policies: { api: { max: 5, timeWindow: '1 hour' } }, store, ...options }).ready()
  return { limiter: app.limiter, lines, ...watchStore(app.limiter) }
}

/** Blocks the event loop. */
export const stall = milliseconds => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds)

let prefixes = 0
export const newPrefix = () => `test${prefixes++}:`

/** A limiter on keys of its own, unless `prefix` is given. `changes` lists its store's outages and recoveries. */
export function limiterFor (t, client, policies, { prefix = newPrefix(), timeout = PATIENT_TIMEOUT, fallbackShare, logger } = {}) {
  const limiter = limiterOnStore(t, new RedisStore({ client, prefix, timeout, fallbackShare }), policies, { logger })
  return Object.assign(limiter, watchStore(limiter), { prefix })
}

export function watchStore (limiter) {
  const changes = []
  limiter.on('storeDown', () => changes.push('down')).on('storeUp', () => changes.push('up'))
  return { changes, reaches: state => until(() => changes.at(-1) === state) }
}

/** An app with a route for each policy, which counts by `?key=`. `lines` is the limiter's log. */
export async function appFor (t, client, policies) {
  const lines = []
  const stream = { write: line => line.includes('fastify-limiter:') && lines.push(JSON.parse(line)) }
  const app = Fastify({ logger: { stream } })
  t.teardown(() => app.close())
  await app.register(plugin, { policies, keyGenerator: request => request.query.key, store: new RedisStore({ client, timeout: OUTAGE_TIMEOUT_MS }) })
  for (const name of Object.keys(policies)) app.get(`/${name}`, { config: { rateLimit: name } }, async () => 'ok')
  await app.ready()

  const get = (policy, key) => app.inject({ url: `/${policy}`, query: { key } })
  async function statuses (count, policy, key) {
    const codes = []
    while (codes.length < count) codes.push((await get(policy, key)).statusCode)
    return codes
  }
  return { limiter: app.limiter, lines, get, statuses, ...watchStore(app.limiter) }
}

/** Keeps four calls under way. `stop` gives their results, each with the milliseconds that it took. */
export function traffic (t, call) {
  const results = []
  let running = true
  const loops = times(4, async () => {
    for (;;) {
      const startedAt = performance.now()
      results.push({ result: await call(), tookMs: performance.now() - startedAt })
      if (!running) return
      await sleep(10)
    }
  })
  async function stop () {
    running = false
    await loops
    return results
  }
  t.teardown(stop)
  return {
    stop,
    /** Resolves after some more calls have ended. */
    flows (target = results.length + 12) { return until(() => results.length >= target) }
  }
}

/** How many script calls the server has run, by its own statistics. */
export async function scriptCalls (server) {
  const statistics = await server.command('INFO', 'commandstats')
  return [...statistics.matchAll(/^cmdstat_eval(?:sha)?:calls=(\d+)/gm)].reduce((sum, [, calls]) => sum + Number(calls), 0)
}

export async function scriptCallsDuring (server, work) {
  const before = await scriptCalls(server)
  await work()
  return await scriptCalls(server) - before
}

/** How many connections listen for quota that comes back under a prefix. */
export async function subscribers (server, prefix) {
  const [, count] = await server.command('PUBSUB', 'NUMSUB', `${prefix}v1:freed`)
  return count
}

/** Each algorithm with a limit that no test waits out. The leaky bucket starts one request, and holds back the rest. */
export const everyAlgorithm = max => ({
  'fixed-window': { max, timeWindow: '1 day' },
  'sliding-window': { algorithm: 'sliding-window', max, timeWindow: '1 day' },
  'sliding-log': { algorithm: 'sliding-log', max, timeWindow: '1 day' },
  'sliding-counter': { algorithm: 'sliding-counter', max, timeWindow: '300 days' },
  'token-bucket': { algorithm: 'token-bucket', max, refill: 1, timeWindow: '1 day' },
  'leaky-bucket': { algorithm: 'leaky-bucket', max, timeWindow: '300 days' },
  // In a zone where it is now far from midnight.
  'calendar-window': { algorithm: 'calendar-window', max, period: 'day', timeZone: Math.abs(new Date().getUTCHours() - 12) < 6 ? 'UTC' : 'Etc/GMT-12' },
  concurrency: { algorithm: 'concurrency', max, leaseTime: '1 hour' }
})
