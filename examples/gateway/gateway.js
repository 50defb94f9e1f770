// The gateway's limits and routes. A call is charged an estimate, which is settled when its response is over.
import { finished, Readable } from 'node:stream'
import limiter from 'fastify-limiter'
import { hash, PLANS, PRICE_PER_TOKEN } from './accounts.js'
import { eventsOf, retryAfterMs, tokensIn } from './upstream.js'

const WARN_AT = 0.8
const CUSTOMER_LIMITS = ['requests', 'tokens', 'budget']

const estimate = ({ body }) => tokensIn(body.prompt) + body.maxTokens
const bearerOf = request => request.headers.authorization?.replace(/^Bearer /i, '') ?? ''
const bodyOf = properties => ({ body: { type: 'object', properties, required: Object.keys(properties), additionalProperties: false } })

export async function gateway (app, { accounts, store, moneyStore, upstreamUrl, adminToken, sendWarning }) {
  // In SQL, so that it outlives a flushed Redis. While the database is down nothing is sold.
  const monthly = { algorithm: 'calendar-window', period: 'month', store: moneyStore, onStoreError: 'reject' }
  const perMinute = { algorithm: 'token-bucket', timeWindow: '1 minute' }

  await app.register(limiter, {
    store,
    // After validation, so a body that fails its schema is charged nothing.
    hook: 'preHandler',
    keyGenerator: request => request.account.organisation,
    policies: {
      // By the key's id, since the store and the dashboard would show its secret.
      requests: { ...perMinute, max: request => request.account.requestsPerMinute, keyGenerator: request => request.account.keyId },
      tokens: { ...perMinute, max: request => request.account.tokensPerMinute, cost: estimate },
      budget: { ...monthly, max: request => request.account.budget, cost: request => estimate(request) * PRICE_PER_TOKEN },
      // Whichever process takes the month's only unit sends the warning.
      warning: { ...monthly, max: 1 },
      // What the provider allows all of our customers together.
      upstream: { ...perMinute, max: 10_000, keyGenerator: () => 'all', statusCode: 503, headers: false }
    }
  })

  app.decorateRequest('account', null)
  app.register(customerRoutes, { accounts, upstreamUrl, sendWarning })
  app.register(adminRoutes, { accounts, adminToken, prefix: '/admin/:organisation' })
}

async function customerRoutes (app, { accounts, upstreamUrl, sendWarning }) {
  app.addHook('onRequest', async (request, reply) => {
    request.account = await accounts.findByKey(bearerOf(request))
    if (request.account === undefined) return reply.code(401).send({ message: 'Unknown API key' })
  })

  // With a limit of its own, so that a customer who is refused can still see why, and until when.
  app.get('/usage', { config: { rateLimit: { max: 600, timeWindow: '1 minute' } } }, request => app.limiter.usage(CUSTOMER_LIMITS, request))

  const schema = bodyOf({ prompt: { type: 'string' }, maxTokens: { type: 'integer', minimum: 1, maximum: 32_000 } })
  app.post('/completions', { schema, config: { rateLimit: [...CUSTOMER_LIMITS, 'upstream'] } }, async (request, reply) => {
    let tokens = 0
    const upstreamCall = new AbortController()
    // The handler returns before its stream has begun, so a `finally` here would settle too early. This runs once,
    // however the response ends: complete, failed, broken off by the upstream, or left by the client.
    finished(reply.raw, () => {
      upstreamCall.abort()
      settle(request, tokens).catch(err => request.log.error({ err }, 'The warning about the budget was not sent'))
    })

    const response = await fetch(upstreamUrl, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(request.body),
      signal: upstreamCall.signal
    }).catch(err => { if (!upstreamCall.signal.aborted) request.log.error({ err }, 'The upstream did not answer') })
    if (response?.status === 429) return pauseUpstream(retryAfterMs(response), reply)
    if (!response?.ok) return reply.code(502).send({ message: 'The model failed' })

    async function * relay () {
      tokens = tokensIn(request.body.prompt)
      for await (const event of eventsOf(response)) {
        tokens = event.totalTokens ?? tokens + 1
        yield `data: ${JSON.stringify(event)}\n\n`
      }
    }
    return reply.type('text/event-stream').send(Readable.from(relay()))
  })

  async function settle (request, tokens) {
    await Promise.all([request.rateLimit.settle('tokens', tokens), request.rateLimit.settle('budget', tokens * PRICE_PER_TOKEN)])
    // `used` includes the estimates of calls that are still running.
    const { key: organisation, used, max } = request.rateLimit.budget
    if (used < WARN_AT * max) return
    const { allowed: isFirst } = await app.limiter.tryAcquire('warning', organisation)
    if (isFirst) await sendWarning({ organisation, used, max })
  }

  /** Until the pause ends, every process refuses calls without asking the upstream. */
  async function pauseUpstream (milliseconds, reply) {
    await app.limiter.pause('upstream', 'all', milliseconds)
      .catch(err => reply.log.warn({ err }, 'The other processes hear of the pause when the store is back'))
    return reply.code(503).header('retry-after', Math.ceil(milliseconds / 1000)).send({ message: 'The model is busy' })
  }
}

async function adminRoutes (app, { accounts, adminToken }) {
  app.addHook('onRequest', async (request, reply) => {
    // Hashes are compared, so that the time taken tells nothing of the token.
    if (!adminToken || hash(bearerOf(request)) !== hash(adminToken)) return reply.code(401).send({ message: 'For admins only' })
    if (!await accounts.exists(request.params.organisation)) return reply.code(404).send({ message: 'No such organisation' })
  })

  const topUp = bodyOf({ amount: { type: 'integer', minimum: 1, maximum: 1e12 } })
  app.put('/top-ups/:payment', { schema: topUp }, async ({ params, body }, reply) => {
    await accounts.topUp(params.organisation, params.payment, body.amount)
    return reply.code(204).send()
  })

  app.put('/plan', { schema: bodyOf({ plan: { enum: Object.keys(PLANS) } }) }, async ({ params, body }, reply) => {
    await accounts.changePlan(params.organisation, body.plan)
    return reply.code(204).send()
  })
}
