import { createHash } from 'node:crypto'
import type { FastifyInstance } from 'fastify'
import fp from 'fastify-plugin'
import type { CompatOptions } from '../../types/compat.ts'
import { asWritten } from '../http/inline-policy.ts'
import { hasRoutes, parentOf } from '../http/internals/fastify.ts'
import { Planner, type RouteUse } from '../http/planner.ts'
import { decoratorsFor, openCore } from '../http/plugin.ts'
import { requestView } from '../http/request-view.ts'
import type { Options } from '../options/validate.ts'
import { createCheck } from './check.ts'
import { UpstreamRoutes } from './hooks.ts'
import { TOP_LEVEL, translate } from './translate.ts'

/** Satisfies plugins that list upstream among their dependencies. */
const alias = fp(async () => {}, { name: '@fastify/rate-limit' })

export async function plugin (app: FastifyInstance, given: CompatOptions): Promise<void> {
  const setup = translate(app, given as Options)
  const core = openCore(app, setup, given)
  const planner = new Planner(setup, core)
  const routes = new UpstreamRoutes(app, planner)

  const calls = { rateLimit: 0, createRateLimit: 0 }
  /** The policy for a decorator's call, under a name that is the same in every process. */
  function useFor (decorator: keyof typeof calls, options: Options | undefined): RouteUse {
    if (!options) {
      const policy = planner.topLevel
      return policy ? { policy } : planner.useInline(TOP_LEVEL, 'options', `(top level) ${setup.label}`.trim())
    }
    // A call in a handler comes again with each request, and a new budget each time would limit nothing.
    const id = planner.isReady
      ? createHash('sha256').update(asWritten(options)).digest('hex').slice(0, 12)
      : ++calls[decorator]
    const place = `(${decorator} ${id}) ${setup.scopeLabel}`.trim()
    return planner.useInline(options, `the options of ${decorator}`, place)
  }

  offerDecorators(app, {
    ...decoratorsFor(app, routes),
    rateLimit: (options?: Options) => routes.standaloneHook(useFor('rateLimit', options)),
    createRateLimit: (options?: Options) => createCheck(useFor('createRateLimit', options))
  })
  app.addHook('onReady', async () => {
    // Only now, and with a setter, since an app may decorate or assign a `request.rateLimit` of its own.
    if (app.hasRequestDecorator('rateLimit')) return
    app.decorateRequest('rateLimit', {
      getter () { return requestView(this, routes) },
      setter (value) { Object.defineProperty(this, 'rateLimit', { value, writable: true, enumerable: true }) }
    })
  })
  app.decorateRequest(routes.countedBy, null)
  if (hasRoutes(app)) routes.coverEarlierRoutes(app)
  app.register(alias)
  await core.start()
}

/**
 * Decorators that give way to those of the app or of an earlier registration. They go on a prototype, so that a later
 * `app.decorate` of the same name does not throw.
 */
function offerDecorators (app: FastifyInstance, decorators: object): void {
  const missing = Object.fromEntries(Object.entries(decorators).filter(([name]) => !(name in app)))
  Object.setPrototypeOf(app, Object.setPrototypeOf(missing, parentOf(app)))
}
