import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import type { Hook } from '../../types/policy.ts'
import type { RedisClient } from '../../types/store.ts'
import { LimiterError } from '../errors.ts'
import { Engine } from '../limiter/engine.ts'
import { limiterOver } from '../limiter/limiter.ts'
import { isRedisClient } from '../options/store-schemas.ts'
import { parsePluginOptions } from '../options/top-level.ts'
import { Gate, type Done } from './gate.ts'
import { Identifier } from './identify.ts'
import { keepAddresses } from './lost-address.ts'
import { Planner } from './planner.ts'
import { printRateLimits } from './print.ts'
import { claimScope } from './registration.ts'
import { BIDS, requestView } from './request-view.ts'
import { Routes } from './routes.ts'

export async function plugin (app: FastifyInstance, options: PluginOptions): Promise<void> {
  const registration = claimScope(app)
  const parsed = parsePluginOptions(options)
  const redis = options.redis ?? (options.store === 'redis' ? clientOfFastifyRedis(app) : undefined)
  warnOfEarlyRedis(app, options)
  const engine = new Engine({ store: options.store, redis, maxWaiting: options.maxWaiting, logger: app.log })
  const planner = new Planner(options, parsed, registration, engine.monitor)
  const notFound = planner.planNotFound()
  const gate = new Gate(engine, new Identifier(app.log))

  const hookFor = (hook: Hook) => function rateLimit (request: FastifyRequest, reply: FastifyReply, done: Done): void {
    gate.pass(routes.planFor(request), hook, request, reply, done)
  }
  const preParsing = hookFor('preParsing')
  const routes: Routes = new Routes(planner, {
    preParsing: (request: FastifyRequest, reply: FastifyReply, _payload: unknown, done: Done) => preParsing(request, reply, done),
    preValidation: hookFor('preValidation'),
    preHandler: hookFor('preHandler')
  })
  const hasEarlierRoutes = app.printRoutes().includes('/')
  let ready = false

  app.decorate('limiter', limiterOver<FastifyRequest>(engine, planner.policies))
  app.decorate('printRateLimits', () => printRateLimits(routes.seen, notFound, hasEarlierRoutes))
  app.decorate('setRateLimit', function (choice) {
    if (ready) throw new LimiterError('INVALID_OPTION', 'setRateLimit was called after the app was ready. Call it where the routes are declared.')
    planner.setScope(this, choice)
    routes.replan(this)
    return this
  })
  app.decorateRequest(BIDS, null)
  app.decorateRequest('rateLimit', {
    getter () { return requestView(this, engine, planner.policies, () => routes.planFor(this)) }
  })

  keepAddresses(app.server)
  // On the instance, so that it also covers earlier routes and 404s, and runs ahead of a route's own hooks.
  app.addHook('onRequest', hookFor('onRequest'))
  app.addHook('onRoute', function (route) { routes.add(this, route) })
  app.addHook('onReady', async () => { ready = true })
  // `onClose` would be too late: it waits for the very requests that wait here.
  app.addHook('preClose', async () => engine.room.close())
  app.addHook('onClose', () => engine.close())
}

/** `redis: app.redis` is undefined where it was read before @fastify/redis had loaded. */
function warnOfEarlyRedis (app: FastifyInstance, options: PluginOptions): void {
  if ('redis' in options && options.redis === undefined && options.store === undefined && 'redis' in app) {
    app.log.warn("fastify-limiter: options.redis is undefined, so each process counts in its own memory. Write store: 'redis' to use @fastify/redis, or redis: null if you mean it.")
  }
}

function clientOfFastifyRedis (app: FastifyInstance): RedisClient {
  const { redis } = app as { redis?: object }
  if (isRedisClient(redis)) return redis as RedisClient
  throw new LimiterError('NO_REDIS', redis === undefined
    ? "options.store is 'redis', but there is no fastify.redis. Register @fastify/redis first, or pass redis: client."
    : `options.store is 'redis', but fastify.redis holds only namespaces. Pass one, as in redis: app.redis.${Object.keys(redis)[0]}.`)
}
