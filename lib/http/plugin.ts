import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import type { Hook } from '../../types/policy.ts'
import type { RedisClient } from '../../types/store.ts'
import { toMilliseconds } from '../duration.ts'
import { LimiterError } from '../errors.ts'
import { limiterOver } from '../limiter/api/limiter.ts'
import { Core } from '../limiter/core.ts'
import { isRedisClient } from '../options/store-schemas.ts'
import { parsePluginOptions } from '../options/top-level.ts'
import { closeWithApp } from './closing.ts'
import { Gate, type Done } from './gate.ts'
import { Identifier } from './identify.ts'
import { hasRoutes } from './internals/has-routes.ts'
import { keepAddresses } from './internals/lost-address.ts'
import { inlineReader, Planner } from './planner.ts'
import { printRateLimits } from './print.ts'
import { PROGRESS } from './progress.ts'
import { nestedError, registerScope } from './registration.ts'
import { requestView } from './request-view.ts'
import { Routes } from './routes.ts'
import { warnOfEarlyRedis, warnOfLateCors } from './warnings.ts'

export type RequestHook = (request: FastifyRequest, reply: FastifyReply, done: Done) => void

export async function plugin (app: FastifyInstance, options: PluginOptions): Promise<void> {
  const registration = registerScope(app)
  if (registration.overlapping.length > 0) throw nestedError()
  const parsed = parsePluginOptions(options)
  const core = openCore(app, options)
  const planner = new Planner(options, parsed, registration, core, inlineReader(parsed))
  const gate = new Gate(core.admitter, new Identifier(app.log))
  const hookFor = (hook: Hook): RequestHook => function rateLimit (request, reply, done) {
    const plan = routes.planFor(request)
    gate.pass(plan, plan.stages[hook], request, reply, done)
  }
  const routes: Routes = new Routes(planner, laterHooks(hookFor))

  decorate(app, core, planner, routes)
  keepAddresses(app.server)
  // On the instance, so that it also covers earlier routes and 404s, and runs ahead of a route's own hooks.
  app.addHook('onRequest', hookFor('onRequest'))
  app.addHook('onRoute', function (route) { routes.add(this, route) })
  warnOfEarlyRedis(app, options, core.monitor)
  warnOfLateCors(app, routes, core.monitor)
  await core.start()
}

/** The limiter of one registration, which closes with the app. */
export function openCore (app: FastifyInstance, options: PluginOptions): Core {
  const { store, maxWaiting, drainTime = 0, overrides } = options
  const core = new Core({ store, redis: redisOf(app, options), maxWaiting, drainTime, overrides, logger: app.log })
  closeWithApp(app, core, toMilliseconds(drainTime) > 0)
  return core
}

/** The hooks after `onRequest`, each with the signature that Fastify calls it by. */
export function laterHooks (hookFor: (hook: Hook) => RequestHook) {
  const preParsing = hookFor('preParsing')
  return {
    preParsing: (request: FastifyRequest, reply: FastifyReply, _payload: unknown, done: Done) =>
      preParsing(request, reply, done),
    preValidation: hookFor('preValidation'),
    preHandler: hookFor('preHandler')
  }
}

export function decorate (app: FastifyInstance, core: Core, planner: Planner, routes: Routes): void {
  const { policies } = planner
  const notFound = routes.planNotFound()
  const hasEarlierRoutes = hasRoutes(app)
  let isReady = false
  app.addHook('onReady', async () => { isReady = true })

  app.decorate('limiter', limiterOver<FastifyRequest>({ core, policies }))
  app.decorate('printRateLimits', () => printRateLimits(routes.seen, notFound, hasEarlierRoutes))
  app.decorate('setRateLimit', function (choice) {
    if (isReady) {
      throw new LimiterError('INVALID_OPTION',
        'setRateLimit was called after the app was ready. Call it where the routes are declared.')
    }
    planner.setScope(this, choice)
    routes.replan(this)
    return this
  })
  app.decorateRequest(PROGRESS, null)
  app.decorateRequest('rateLimit', {
    getter () { return requestView(this, policies, () => routes.planFor(this)) }
  })
}

export const redisOf = (app: FastifyInstance, { redis, store }: PluginOptions): RedisClient | undefined =>
  redis ?? (store === 'redis' ? clientOfFastifyRedis(app) : undefined)

function clientOfFastifyRedis (app: FastifyInstance): RedisClient {
  const { redis } = app as { redis?: object }
  if (isRedisClient(redis)) return redis as RedisClient
  throw new LimiterError('NO_REDIS', "options.store is 'redis', but " + (redis === undefined
    ? 'there is no fastify.redis. Register @fastify/redis first, or pass redis: client.'
    : `fastify.redis holds only namespaces. Pass one, as in redis: app.redis.${Object.keys(redis)[0]}.`))
}
