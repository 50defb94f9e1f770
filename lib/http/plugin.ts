import type { FastifyInstance } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import { limiterOver } from '../limiter/api/limiter.ts'
import { Core } from '../limiter/core.ts'
import { storeFinder } from '../limiter/stores.ts'
import { parsePolicy } from '../options/policy-options.ts'
import { parsePluginOptions } from '../options/top-level.ts'
import { closeWithApp } from './closing.ts'
import { inlineName } from './inline-policy.ts'
import { keepAddresses } from './internals/connection.ts'
import { hasRoutes } from './internals/fastify.ts'
import { Planner, type Setup } from './planner.ts'
import { printRateLimits } from './print.ts'
import { registerScope } from './registration.ts'
import { requestView } from './request-view.ts'
import { Routes } from './routes.ts'

const CORS = '@fastify/cors'

export async function plugin (app: FastifyInstance, options: PluginOptions): Promise<void> {
  const { label } = registerScope(app)
  const parsed = parsePluginOptions(options)
  const setup: Setup = {
    ...parsed,
    label,
    inlineName,
    parseInline: (options, path) => parsePolicy(options, path, parsed.inline),
    findStore: storeFinder(parsed.settings, app)
  }
  const core = openCore(app, setup, options)
  const routes = new Routes(app, new Planner(setup, core))

  for (const [name, decorator] of Object.entries(decoratorsFor(app, routes))) app.decorate(name, decorator)
  app.decorateRequest('rateLimit', { getter () { return requestView(this, routes) } })
  // On the instance, so that it also covers earlier routes and 404s, and runs ahead of a route's own hooks.
  app.addHook('onRequest', routes.hookFor('onRequest'))
  if (!app.hasPlugin(CORS)) app.addHook('onReady', async () => warnOfLateCors(core, routes))
  await core.start()
}

/** The limiter of one registration, which closes with the app. `given` are the options as the app wrote them. */
export function openCore (app: FastifyInstance, { settings, findStore }: Setup, given: { redis?: unknown }): Core {
  const core = new Core(settings, findStore, app.log)
  closeWithApp(app, core)
  keepAddresses(app.server)
  // `redis: app.redis` is undefined where it was read before @fastify/redis had loaded.
  if ('redis' in given && given.redis === undefined && settings.store === undefined && 'redis' in app) {
    core.monitor.warn('options.redis is undefined, so each process counts in its own memory. ' +
      "Write store: 'redis' to use @fastify/redis, or redis: null if you mean it.")
  }
  return core
}

/** What both entries add to the app. */
export function decoratorsFor (app: FastifyInstance, routes: Routes): object {
  const { planner } = routes
  const notFound = routes.planNotFound()
  const hasEarlierRoutes = hasRoutes(app)

  return {
    limiter: limiterOver(planner),
    printRateLimits: () => printRateLimits(routes.seen, notFound, hasEarlierRoutes),
    setRateLimit (this: FastifyInstance, choice: unknown) {
      planner.setScope(this, choice)
      routes.replan(this)
      return this
    }
  }
}

function warnOfLateCors ({ monitor }: Core, { seen }: Routes): void {
  const isLate = seen.some(({ scope, plan }) =>
    scope.hasPlugin(CORS) && plan.some(({ policy }) => policy.runsAt === 'onRequest'))
  if (!isLate) return
  monitor.warn(`${CORS} is registered after this plugin, so preflights are counted and a browser cannot read ` +
    `the 429, which has no CORS headers. Register ${CORS} first.`)
}
