import { EventEmitter, once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import tap from 'tap'
import { Agent, fetch } from 'undici'
import { eventsOf, retryAfterMs } from '../../examples/gateway/upstream.js'
import { HOST, startRedis, until } from '../helpers/redis-server.js'
import { startPostgres } from '../sql/helpers/servers.js'
import { runExample } from './run-example.js'

tap.setTimeout(120_000)

const PRICE = 20
const FREE_BUDGET = 1_000_000
const PRO_BUDGET = 50_000_000
const PROMPT_TOKENS = 3

async function startGateway (t, env) {
  const example = await runExample(t, 'gateway/server.js', { ADMIN_TOKEN: 'admin-secret', ...env })
  const dispatcher = new Agent({ pipelining: 0 })
  const call = (method, path, { as = 'acme-web', body, signal } = {}) => fetch(example.url + path, {
    dispatcher, method, signal, body: JSON.stringify(body), headers: { authorization: `Bearer ${as}-secret`, 'content-type': 'application/json' }
  })
  return {
    ...example,
    /** An open connection would hold up the shutdown, and `fetch` opens a spare one after an abort. */
    async interrupt () {
      const [code] = await Promise.all([example.interrupt(), dispatcher.close()])
      return code
    },
    call,
    complete: (body, options) => call('POST', '/completions', { body, ...options }),
    admin: async (path, body, as = 'admin') => (await call('PUT', `/admin/${path}`, { as, body })).status,
    async usage (as) {
      const policies = await (await call('GET', '/usage', { as })).json()
      return Object.fromEntries(policies.map(usage => [usage.policy, usage]))
    }
  }
}

/** An upstream that does nothing until the test tells it to. It emits each call's response under its prompt. */
async function startUpstream (t) {
  const calls = new EventEmitter().setMaxListeners(0)
  const server = createServer(async (request, response) => {
    if (!calls.emit((await json(request)).prompt, response)) response.writeHead(500).end()
  })
  await once(server.listen(0, HOST), 'listening')
  t.teardown(() => server.close().closeAllConnections())
  let count = 0

  /** Starts a call, and resolves once it has reached the upstream. */
  async function begin (gateway, { maxTokens = 500, as } = {}) {
    const prompt = String(count++).padStart(4 * PROMPT_TOKENS)
    const client = new AbortController()
    const arrival = once(calls, prompt)
    const response = gateway.complete({ prompt, maxTokens }, { as, signal: client.signal })
    const [upstream] = await Promise.race([arrival, response.then(({ status }) => { throw new Error(`refused with ${status}`) })])
    let events
    const next = async () => (events ??= eventsOf(await response)).next()
    return {
      response,
      upstream,
      next,
      /** Resolves once the client has them all. */
      async stream (tokens) {
        upstream.write('data: {"text":"word"}\n\n'.repeat(tokens))
        while (tokens-- > 0) await next()
      },
      async end (totalTokens) {
        upstream.end(`data: {"totalTokens":${totalTokens}}\n\n`)
        while (!(await next()).done);
      },
      /** Resolves once the gateway has hung up on the upstream. */
      async leave () {
        client.abort()
        await once(upstream, 'close')
      }
    }
  }
  return { url: `http://${HOST}:${server.address().port}`, begin }
}

/** Each way for a call to end. They give the tokens that the customer owes. */
const ENDINGS = {
  async 'ends below its estimate' (call) {
    await call.stream(4)
    await call.end(11)
    return 11
  },
  async 'ends above its estimate' (call) {
    await call.end(701)
    return 701
  },
  async 'breaks off' (call) {
    await call.stream(5)
    call.upstream.destroy()
    await call.next().catch(() => {})
    return PROMPT_TOKENS + 5
  },
  async 'is left midway' (call) {
    await call.stream(7)
    await call.leave()
    return PROMPT_TOKENS + 7
  },
  async 'is left before the upstream answers' (call) {
    await call.leave()
    return 0
  },
  async 'gets an error from the upstream' (call) {
    call.upstream.writeHead(500).end()
    await call.response
    return 0
  },
  async 'gets no answer from the upstream' (call) {
    call.upstream.destroy()
    await call.response
    return 0
  }
}

tap.test('two processes add up the money exactly', async t => {
  const [redis, postgres, upstream] = await Promise.all([startRedis(), startPostgres(), startUpstream(t)])
  t.teardown(() => Promise.all([redis.stop(), postgres.stop()]))
  const env = { REDIS_URL: redis.url, DATABASE_URL: `postgres://limiter@${HOST}:${postgres.port}/postgres`, UPSTREAM_URL: upstream.url }
  const gateways = await Promise.all([startGateway(t, env), startGateway(t, env)])
  const [one, other] = gateways
  const warnings = () => gateways.flatMap(({ output }) => output().split('\n')).filter(line => line.includes('80%')).map(line => JSON.parse(line))
  let owed = 0

  /** A call is settled just after its response, so the figure may take a moment. */
  async function assertSpent (t, message) {
    const spent = async () => (await other.usage()).budget.used
    for (let tries = 0; tries < 50 && await spent() !== owed; tries++) await sleep(100)
    t.equal(await spent(), owed, message)
  }
  async function spend (gateway, tokens) {
    await (await upstream.begin(gateway, { maxTokens: 1 })).end(tokens)
    owed += tokens * PRICE
  }
  /** Begins a call for each ending in each process. The function that it gives ends them all at once. */
  async function beginAll () {
    const enders = await Promise.all(Object.values(ENDINGS).flatMap(ending => gateways.map(async gateway => {
      const call = await upstream.begin(gateway, { as: gateway === one ? 'acme-web' : 'acme-batch' })
      return () => ending(call)
    })))
    return async () => { for (const tokens of await Promise.all(enders.map(end => end()))) owed += tokens * PRICE }
  }

  for (const [name, ending] of Object.entries(ENDINGS)) {
    await t.test(`a call that ${name}`, async t => {
      const call = await upstream.begin(one)
      t.equal((await other.usage()).budget.used, owed + (PROMPT_TOKENS + 500) * PRICE, 'holds its estimate')
      owed += await ending(call) * PRICE
      await assertSpent(t, 'and is settled')
    })
  }

  await t.test('a body that fails its schema, or an unknown key, costs nothing', async t => {
    t.equal((await one.complete({ prompt: 'Hello', maxTokens: 'many' })).status, 400)
    t.equal((await one.complete({ prompt: 'Hello', maxTokens: 5 }, { as: 'nobody' })).status, 401)
    await assertSpent(t)
  })

  await t.test('a client that leaves while its estimate is being charged pays nothing', async t => {
    const locker = new pg.Client(postgres.connection)
    await locker.connect()
    await locker.query('BEGIN; LOCK rate_limits')
    const client = new AbortController()
    const response = one.complete({ prompt: 'Hello', maxTokens: 500 }, { signal: client.signal })
    await until(async () => (await locker.query('SELECT FROM pg_locks WHERE NOT granted')).rowCount > 0)
    client.abort()
    await t.rejects(response)
    await locker.end()
    await one.usage()
    await assertSpent(t)
  })

  await t.test('while PostgreSQL is down nothing is sold, and running calls are settled afterwards', async t => {
    const endAll = await beginAll()
    await postgres.halt()
    t.equal((await one.complete({ prompt: 'Hello', maxTokens: 5 })).status, 500)
    await endAll()
    await postgres.start()
    for (const gateway of gateways) await until(async () => (await gateway.call('GET', '/usage')).ok)
    await assertSpent(t)
  })

  await t.test('calls before, during and after a restart that empties Redis', async t => {
    const endEarlier = await beginAll()
    await redis.kill()
    const endLater = await beginAll()
    await endEarlier()
    await redis.restart()
    await endLater()
    for (const gateway of gateways) await until(async () => !(await gateway.usage('globex-web')).tokens.degraded)
    await (await beginAll())()
    await redis.command('FLUSHALL')
    await assertSpent(t)
    t.equal((await one.usage('globex-web')).budget.used, 0)
  })

  await t.test('one warning is sent at 80%', async t => {
    await spend(one, (0.8 * FREE_BUDGET - owed) / PRICE - 1)
    await assertSpent(t)
    t.strictSame(warnings(), [])
    await Promise.all([spend(one, 1), spend(other, 1), spend(one, 1), spend(other, 1)])
    await until(() => warnings().length > 0)
    t.match(warnings(), [{ organisation: 'acme', max: FREE_BUDGET }])
  })

  await t.test('a spent budget refuses, and /usage says why and until when', async t => {
    await spend(other, (FREE_BUDGET - owed) / PRICE)
    await assertSpent(t)
    for (const as of ['acme-web', 'acme-batch']) t.equal((await one.complete({ prompt: '', maxTokens: 1 }, { as })).status, 429)
    const { budget } = await one.usage()
    const now = new Date()
    t.match(budget, { key: 'acme', remaining: 0, reason: 'limit' })
    t.ok(Math.abs(now.getTime() + budget.retryAfterMs - Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1)) < 60_000)
  })

  await t.test('a top-up counts once, and a new plan keeps it and what was spent', async t => {
    t.equal(await one.admin('acme/top-ups/payment-1', { amount: 5000 }, 'acme-web'), 401)
    t.equal(await one.admin('nobody/top-ups/payment-1', { amount: 5000 }), 404)
    for (const gateway of gateways) t.equal(await gateway.admin('acme/top-ups/payment-1', { amount: 5000 }), 204)
    await spend(one, 100)
    await assertSpent(t)
    t.match((await one.usage()).budget, { max: FREE_BUDGET + 5000, remaining: 3000 })

    t.equal(await one.admin('acme/plan', { plan: 'pro' }), 204)
    await spend(other, 1000)
    await assertSpent(t)
    t.match(await other.usage(), { requests: { max: 600 }, tokens: { max: 1_000_000 }, budget: { max: PRO_BUDGET + 5000 } })
  })

  await t.test("the upstream's 429 pauses both processes, and costs nothing", async t => {
    const call = await upstream.begin(one)
    call.upstream.writeHead(429, { 'retry-after': 600 }).end()
    const responses = [await call.response, await one.complete({ prompt: '', maxTokens: 1 })]
    // On a busy machine Redis may hear of the pause late.
    responses.push(await until(async () => {
      const response = await other.complete({ prompt: '', maxTokens: 1 })
      return response.status !== 502 && response
    }))
    t.strictSame(responses.map(({ status, headers }) => [status, Math.round(headers.get('retry-after') / 60)]), Array(3).fill([503, 10]))
    await assertSpent(t)
  })

  t.strictSame(await Promise.all(gateways.map(gateway => gateway.interrupt())), [0, 0])
  t.equal(warnings().length, 1, 'no second warning came')
})

tap.test('with no server given, it uses its stand-in, and keeps the budget in SQLite over a restart', async t => {
  const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  t.teardown(() => rmSync(folder, { recursive: true }))
  const env = { SQLITE_FILE: join(folder, 'gateway.db') }

  const first = await startGateway(t, env)
  t.match(await (await first.complete({ prompt: 'Hello', maxTokens: 2 })).text(), /"You "[^]*"pay "[^]*"totalTokens":4/)
  t.equal(await first.admin('acme/top-ups/payment-1', { amount: 5000 }), 204)
  const streaming = await first.complete({ prompt: 'Hello', maxTokens: 500 })
  t.equal((await first.complete({ prompt: 'busy', maxTokens: 500 })).status, 503)
  t.equal(await first.interrupt(), 0)
  t.match(await streaming.text(), /"totalTokens":11/, 'a stream ends, and is settled, before the process does')

  const second = await startGateway(t, env)
  t.match((await second.usage()).budget, { used: (4 + 11) * PRICE, max: FREE_BUDGET + 5000 })

  await t.test('each API key has its own limit, and the organisation one for tokens', async t => {
    t.equal(await second.admin('acme/top-ups/payment-2', { amount: PRO_BUDGET }), 204)
    const tooLong = await second.complete({ prompt: 'word'.repeat(100_000), maxTokens: 1 })
    t.strictSame([tooLong.status, tooLong.headers.get('x-ratelimit-limit')], [429, '100000'])

    const responses = await Promise.all(Array.from({ length: 90 }, () => second.complete({ prompt: '', maxTokens: 1 })))
    t.strictSame(new Set(responses.map(({ status, headers }) => `${status} ${headers.get('x-ratelimit-limit')}`)), new Set(['200 60', '429 60']))
    t.match(await second.usage('acme-batch'), { requests: { key: 'acme-batch', used: 0 }, tokens: { key: 'acme' } })
  })
})

tap.test('the pause follows Retry-After in any form', async t => {
  const pauseFor = value => retryAfterMs(new Response(null, { headers: value && { 'retry-after': value } }))
  const inSeconds = seconds => new Date(Date.now() + seconds * 1000).toUTCString()
  t.strictSame(['30', '999999', inSeconds(-20), 'soon', undefined].map(pauseFor), [30_000, 3_600_000, 1000, 1000, 1000])
  t.equal(Math.round(pauseFor(inSeconds(600)) / 60_000), 10)
})
