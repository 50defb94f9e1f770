// The Fastify app of one process. It uses only what a user can, and writes what it sees to the log.
import Fastify from 'fastify'
import limiter from '../../../build/index.js'
import { isRate, keyOf, WEIGHTS } from '../script.js'
import { context } from './event-loop.js'
import { storeFor } from './stores.js'

/** The script's request behind Fastify's. A call from code passes one that has this header and nothing else. */
const scripted = (world, request) => world.requests.get(request?.headers['x-id'])

export async function startApp (world, host) {
  const { named, always, routes, calls, drainTime } = world.script
  const app = Fastify({ loggerInstance: loggerFor(host) })
  await app.register(limiter, {
    store: await storeFor(world, host),
    policies: Object.fromEntries(named.map(policy => [policy.name, optionsOf(world, policy)])),
    overrides: calls.some(({ step }) => /override/i.test(step)),
    ...always.length > 0 && { always: always[0].name },
    ...drainTime && { drainTime },
    onRejected (request, _reply, { policy, reason, ttl }) {
      host.log('refused', { id: request.headers['x-id'], policy, reason, retryAfterMs: ttl || undefined })
    }
  })
  // Errors that reach the default handler are logged, and the log should hold only lib's own lines.
  app.setErrorHandler((error, _request, reply) => reply.code(error.statusCode ?? 500).send(error.message))
  for (const route of routes) addRoute(world, host, app, route)
  listen(world, host, app.limiter)
  await app.ready()
  return app
}

function optionsOf (world, policy) {
  const { name, isInline, shared, asyncKey, lockoutMs, refundsFailures, queue, ...plain } = policy
  const from = read => request => read(scripted(world, request))
  const key = from(request => keyOf(policy, request))
  const { fair, ...queueOptions } = queue ?? {}
  const shares = fair && { fairBy: from(({ tenant }) => `t${tenant}`), weight: from(({ tenant }) => WEIGHTS[tenant]) }
  return {
    ...plain,
    keyGenerator: asyncKey ? async request => key(request) : key,
    cost: from(({ cost }) => cost),
    ...queue && { queue: { ...queueOptions, ...shares, priority: from(({ priority }) => priority) } },
    ...lockoutMs && { block: { duration: lockoutMs } },
    ...refundsFailures && { countWhen: (_request, reply) => reply.statusCode !== 500 }
  }
}

function addRoute (world, host, app, { shape, url, own }) {
  const rateLimit = own.map(policy => policy.isInline ? optionsOf(world, policy) : policy.name)
  const passed = (request, stage) => {
    const degraded = scripted(world, request).policies.filter(({ name }) => request.rateLimit?.[name]?.degraded)
    host.log('admitted', { id: request.headers['x-id'], stage, degraded: degraded.map(({ name }) => name) })
  }
  // Policies at onRequest run ahead of a route's own hook, and those at preHandler just ahead of the handler.
  const onRequest = (request, _reply, done) => {
    passed(request, 0)
    done()
  }
  const handler = request => {
    passed(request, 1)
    return work(world, host, scripted(world, request), request.rateLimit)
  }
  const config = rateLimit.length > 0 ? { rateLimit } : {}
  const options = { onRequest, handler, config }

  if (shape === 'hand-written HEAD') return app.head(url, { ...options }).get(url, { ...options })
  if (shape === 'plain') return app.get(url, options)
  app.register(async scope => {
    if (shape === 'setRateLimit' && rateLimit.length > 0) scope.setRateLimit(rateLimit)
    scope.get('/', shape === 'setRateLimit' ? { onRequest, handler } : options)
  }, { prefix: url })
}

/** What an admitted request does, on a route or from code. */
export async function work (world, host, { id, workMs, fails, settlesAt, policies }, grant) {
  if (workMs > 0) await world.loop.sleep(workMs)
  const policy = settlesAt === undefined ? undefined : policies.find(isRate)
  if (policy !== undefined) {
    host.log('settled', { id, policy: policy.name, cost: settlesAt })
    grant.settle(policy.name, settlesAt)
  }
  host.log('finished', { id })
  if (fails) throw new Error('the handler failed')
  return 'done'
}

function listen ({ script }, host, limiter) {
  const ofAdaptive = script.policies.some(({ adaptive }) => adaptive) ? ['adapted'] : []
  for (const event of ['allowed', 'rejected', 'queued', 'evicted', 'storeDown', 'storeUp', ...ofAdaptive]) {
    limiter.on(event, ({ request, error, ...details }) => {
      host.log(`event ${event}`, { id: request?.headers['x-id'], contextId: context.getStore()?.request?.id, ...details })
    })
  }
}

function loggerFor (host) {
  const write = level => (...words) => host.log('logged', { level, text: words.findLast(word => typeof word === 'string') })
  const logger = { child: () => logger, level: 'warn', trace () {}, debug () {}, info () {} }
  return Object.assign(logger, { warn: write('warn'), error: write('error'), fatal: write('error') })
}
