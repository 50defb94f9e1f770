// The Fastify app of one process. It uses only what a user can, and writes what it sees to the log.
import Fastify from 'fastify'
import limiter from '../../../build/index.js'
import { isHttp, isRate, keyOf, timeZoneOf, WEIGHTS } from '../script.js'
import { context } from './event-loop.js'
import { storesFor } from './stores.js'

/** The script's request behind Fastify's. A call from code passes one that has this header and nothing else. */
const scripted = (world, request) => world.requests.get(request?.headers['x-id'])

/** The options of a call from code that belongs to no request of the script. */
export const requestFor = policy => ({ request: { headers: {} }, ...policy.limitsInCall && { limits: { max: policy.max } } })

function bringsLimits (world, request) {
  const ofScript = scripted(world, request)
  return ofScript === undefined ? request !== undefined : !isHttp(ofScript) && ofScript.policies.length === 1
}

/** One policy for each store, on which a process decides only so that it is counted. */
export const warmUpPolicies = ({ warmUps, hasOwnStore }) => warmUps.length === 0 ? [] : hasOwnStore ? ['warm-up', 'own-warm-up'] : ['warm-up']

export async function startApp (world, host) {
  const { named, always, routes, calls, policies, drainTime, mode } = world.script
  const app = Fastify({ loggerInstance: host.logger })
  const { store, ownStore } = storesFor(world, host)
  host.ownStore = ownStore
  const warmUps = warmUpPolicies(world.script).map((name, nth) => [name, { max: 100, timeWindow: 1000, ...nth > 0 && { store: ownStore } }])
  await app.register(limiter, {
    store,
    policies: Object.fromEntries([...named.map(policy => [policy.name, optionsOf(world, host, policy)]), ...warmUps]),
    overrides: calls.some(({ step }) => /override/i.test(step)),
    ...always.length > 0 && { always: always[0].name },
    ...policies.some(({ byAddress }) => byAddress) && { clientIp: 'x-real-ip' },
    ...drainTime && { drainTime },
    ...mode && { mode },
    onRejected (request, _reply, { policy, reason, ttl }) {
      const degraded = request.rateLimit?.[policy]?.degraded
      host.log('refused', { id: request.headers['x-id'], policy, reason, retryAfterMs: ttl || undefined, degraded })
    }
  })
  // Errors that reach the default handler are logged, and the log should hold only lib's own lines.
  app.setErrorHandler((error, _request, reply) => reply.code(error.statusCode ?? 500).send(error.message))
  for (const route of routes) addRoute(world, host, app, route)
  listen(world, host, app.limiter)
  await app.ready()
  return app
}

/** The options that say how a policy counts. */
export function limitsOf (policy) {
  const { algorithm, max, timeWindow, refill, refillMode, segments, capacity, period, leaseTime, zonePerClient } = policy
  const timeZone = zonePerClient && ((_request, key) => timeZoneOf(policy, key))
  return { algorithm, max, timeWindow, refill, refillMode, segments, capacity, period, leaseTime, timeZone }
}

function optionsOf (world, host, policy) {
  const { max, hook, adaptive, block, onStoreError, ownDryRun, asyncKey, otherLeaseTime, queue } = policy
  const from = read => request => read(scripted(world, request) ?? { cost: 1 })
  const key = from(request => keyOf(policy, request))
  const { fair, ...queueOptions } = queue ?? {}
  const shares = fair && { fairBy: from(({ tenant }) => `t${tenant}`), weight: from(({ tenant }) => WEIGHTS[tenant]) }
  return {
    ...limitsOf(policy),
    ...{ hook, adaptive, block, onStoreError, dryRun: ownDryRun },
    cost: from(({ cost, brokenPolicies }) => {
      if (brokenPolicies?.includes(policy)) throw new Error('the function failed')
      return cost
    }),
    ...!policy.byAddress && { keyGenerator: asyncKey ? async request => key(request) : key },
    ...policy.limitsInCall && { max: request => bringsLimits(world, request) ? max + 1 : max },
    ...policy.ownStore && { store: host.ownStore },
    ...otherLeaseTime && host.number % 2 === 1 && { leaseTime: otherLeaseTime },
    ...queue && { queue: { ...queueOptions, ...shares, priority: from(({ priority }) => priority) } },
    ...policy.refundsFailures && { countWhen: (_request, reply) => reply.statusCode !== 500 }
  }
}

function addRoute (world, host, app, { shape, url, own }) {
  const rateLimit = own.map(policy => policy.isInline ? optionsOf(world, host, policy) : policy.name)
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
  world.workEndsAt = Math.max(world.workEndsAt, world.loop.now + workMs)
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
  for (const event of ['allowed', 'rejected', 'queued', 'blocked', 'evicted', 'storeDown', 'storeUp', ...ofAdaptive]) {
    limiter.on(event, ({ request, error, ...details }) => {
      if (warmUpPolicies(script).includes(details.policy)) return
      host.log(`event ${event}`, { id: request?.headers['x-id'], contextId: context.getStore()?.request?.id, ...details })
    })
  }
}
