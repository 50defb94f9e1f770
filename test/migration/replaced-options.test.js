import peer from '@fastify/rate-limit'
import Fastify from 'fastify'
import limiter, { createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import tap from 'tap'
import { REPLACEMENTS } from '#lib/options/replaced-options.js'
import { fakeTime } from '../helpers/fake-time.js'
import { startRedis } from '../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../helpers/stores.js'
import { startError } from '../options/start.js'

const limit = { max: 1, timeWindow: '1 minute' }
const listener = () => {}

/** Each option with a value that the other plugin takes, and words that the error must show. */
const REPLACED = {
  ban: [3, "block: { after: 3, duration: '1 minute', statusCode: 403 }"],
  onBanReach: [listener, "on('blocked'"],
  continueExceeding: [true, 'extend: true'],
  exponentialBackoff: [true, 'factor: 2'],
  groupId: ['otp', 'a named policy'],
  skipOnError: [false, "onStoreError: 'allow'"],
  nameSpace: ['app-', 'new RedisStore({ client, prefix })'],
  cache: [10_000, 'new MemoryStore({ maxKeys })'],
  addHeaders: [{ 'retry-after': false }, 'onRejected'],
  addHeadersOnExceeding: [{ 'x-ratelimit-limit': false }, 'headers: false'],
  enableDraftSpec: [true, "headers: 'draft-6'"],
  onExceeding: [listener, "on('allowed'"],
  onExceeded: [listener, 'onRejected('],
  store: [class {}, 'createStore(backend)']
}

tap.test('each replaced option stops start-up, and shows its replacement', async t => {
  t.strictSame(Object.keys(REPLACEMENTS).sort(), Object.keys(REPLACED).sort())
  for (const [name, [value, replacement]] of Object.entries(REPLACED)) {
    const policy = { ...limit, [name]: value }
    for (const [path, ...args] of [
      ['options', policy], ['options.policies.api', { policies: { api: policy } }], ['POST /items: config.rateLimit', {}, policy]
    ]) {
      const { code, message } = await startError(...args)
      t.ok(code === 'FST_LIMITER_REPLACED_OPTION' && message.includes(`${path}.${name} is`) && message.includes(replacement), message)
    }
  }
})

async function build (t, plugin, options, rateLimit) {
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, options)
  for (const url of ['/a', '/b']) app.get(url, { config: { rateLimit } }, async () => 'ok')
  return await app.ready()
}

/** The status and the limiter's headers for each request. A step is a URL, or the seconds to let pass. */
async function play (t, app, steps) {
  const time = fakeTime(t)
  const answers = []
  for (const step of steps) {
    if (typeof step === 'number') {
      time.set(Date.now() + step * 1000)
      continue
    }
    const { statusCode, headers } = await app.inject(step)
    answers.push({ statusCode, ...Object.fromEntries(Object.entries(headers).filter(([name]) => /ratelimit-(limit|re)|retry-after/.test(name))) })
  }
  time.restore()
  return answers
}

const HIDDEN = { 'x-ratelimit-limit': false, 'x-ratelimit-remaining': false, 'x-ratelimit-reset': false }

for (const [name, before, after, steps] of [
  ['ban', { ban: 3 }, { block: { after: 3, duration: '1 minute', statusCode: 403 } }, [...Array(6).fill('/a'), 60, '/a']],
  ['continueExceeding', { continueExceeding: true }, { block: { duration: '1 minute', extend: true } }, ['/a', 30, '/a', 45, '/a', 59, '/a', 60, '/a']],
  ['enableDraftSpec', { enableDraftSpec: true }, { headers: 'draft-6' }, ['/a', 10, '/a']],
  ['addHeaders', { addHeaders: { 'retry-after': false } }, { onRejected: (_request, reply) => { reply.removeHeader('retry-after') } }, ['/a', '/a']],
  ['addHeaders with addHeadersOnExceeding', { addHeaders: HIDDEN, addHeadersOnExceeding: HIDDEN }, { headers: false }, ['/a', '/a']],
  [
    'addHeadersOnExceeding',
    { addHeadersOnExceeding: HIDDEN },
    {
      headers: false,
      onRejected (_request, reply, { max, ttl }) {
        reply.headers({ 'x-ratelimit-limit': max, 'x-ratelimit-remaining': 0, 'x-ratelimit-reset': Math.ceil(ttl / 1000) })
      }
    },
    ['/a', '/a']
  ],
  ['cache', { cache: 1 }, { store: new MemoryStore({ maxKeys: 1 }) }, ['/a', '/a', { url: '/a', remoteAddress: '192.0.2.1' }, '/a']]
]) {
  tap.test(`the replacement of ${name} gives the same answers`, async t => {
    const wanted = await play(t, await build(t, peer, { ...limit, ...before }), steps)
    t.strictSame(await play(t, await build(t, limiter, { ...limit, ...after }), steps), wanted)
  })
}

tap.test('factor replaces exponentialBackoff, and doubles for each lockout', async t => {
  const app = await build(t, limiter, { ...limit, block: { duration: '1 minute', factor: 2, maxDuration: '1 hour' } })
  const answers = await play(t, app, ['/a', '/a', 60, '/a', '/a', 120, '/a', '/a'])
  t.strictSame(answers.map(answer => answer['retry-after']), [undefined, '60', undefined, '120', undefined, '240'])
})

tap.test('a named policy replaces groupId', async t => {
  const app = await build(t, limiter, { policies: { group: limit } }, 'group')
  t.match(await play(t, app, ['/a', '/b']), [{ statusCode: 200 }, { statusCode: 429 }])
})

tap.test('events and onRejected replace the callbacks', async t => {
  const [wanted, found] = [[], []]
  const note = what => (request, key) => wanted.push([what, request.url, key])
  const theirs = await build(t, peer, { ...limit, onExceeding: note('allowed'), onExceeded: note('refused') })
  const ours = await build(t, limiter, { ...limit, onRejected: (request, _reply, { key }) => { found.push(['refused', request.url, key]) } })
  ours.limiter.on('allowed', ({ request, key }) => found.push(['allowed', request.url, key]))
  for (const app of [theirs, ours]) await play(t, app, ['/a', '/b'])
  t.strictSame(found, wanted)

  const banning = await build(t, limiter, { ...limit, block: { after: 2, duration: '1 minute' } })
  const banned = []
  banning.limiter.on('blocked', ({ key }) => banned.push(key))
  await play(t, banning, ['/a', '/a', '/a', '/a'])
  t.strictSame(banned, ['127.0.0.1'])
})

tap.test('onStoreError replaces skipOnError', async t => {
  for (const [onStoreError, statuses] of [['allow', [200, 200]], ['reject', [503, 503]], [undefined, [200, 429]]]) {
    const store = createStore({ update: () => Promise.reject(new Error('down')) })
    const answers = await play(t, await build(t, limiter, { ...limit, store, onStoreError }), ['/a', '/a'])
    t.strictSame(answers.map(({ statusCode }) => statusCode), statuses)
  }
})

tap.test('createStore replaces a store constructor', async t => {
  const backend = mapBackend()
  const app = await build(t, limiter, { ...limit, store: createStore(backend, { timeout: PATIENT_TIMEOUT }) })
  t.match(await play(t, app, ['/a', '/a']), [{ statusCode: 200 }, { statusCode: 429 }])
  t.equal(backend.values.size, 1)
})

tap.test('prefix replaces nameSpace', async t => {
  const server = await startRedis()
  const client = new Redis(server.url)
  t.teardown(async () => {
    client.disconnect()
    await server.stop()
  })
  const app = await build(t, limiter, { ...limit, store: new RedisStore({ client, prefix: 'shop-', timeout: PATIENT_TIMEOUT }) })
  await app.inject('/a')
  t.match(await client.keys('*'), [/^shop-/])
})
