import { createHash } from 'node:crypto'
import type { FastifyInstance } from 'fastify'
import fp from 'fastify-plugin'
import type { CompatOptions } from '../../types/compat.ts'
import type { Hook } from '../../types/policy.ts'
import { Gate } from '../http/gate.ts'
import { Identifier } from '../http/identify.ts'
import { keepAddresses } from '../http/internals/lost-address.ts'
import type { RouteUse } from '../http/plan.ts'
import { asWritten, Planner } from '../http/planner.ts'
import { hasRoutes } from '../http/internals/has-routes.ts'
import { decorate, laterHooks, openCore, type RequestHook } from '../http/plugin.ts'
import { nestedError, registerScope, type Registration } from '../http/registration.ts'
import type { Routes } from '../http/routes.ts'
import { warnOfEarlyRedis } from '../http/warnings.ts'
import type { Monitor } from '../limiter/monitor.ts'
import { Checks } from './check.ts'
import { Hooks } from './hooks.ts'
import type { Options } from './options.ts'
import { Penalties } from './penalties.ts'
import { CompatRoutes } from './routes.ts'
import { Translation } from './translate.ts'

/** Satisfies plugins that list upstream among their dependencies. */
const alias = fp(async () => {}, { name: '@fastify/rate-limit' })

/** Those of this entry, which may nest in each other. */
const registrations = new WeakSet<Registration>()

export async function plugin (app: FastifyInstance, given: CompatOptions): Promise<void> {
  const registration = registerScope(app)
  if (!registration.overlapping.every(other => registrations.has(other))) throw nestedError()
  registrations.add(registration)
  const translation = new Translation(app, given as Options, registration)
  const { options, parsed } = translation
  const core = openCore(app, options)
  const planner = new Planner(options, parsed, registration, core, translation)
  const identifier = new Identifier(app.log)
  const penalties = new Penalties(core.store)
  const hooks = new Hooks(new Gate(core.admitter, identifier), penalties)

  const hookFor = (hook: Hook): RequestHook => function rateLimit (request, reply, done) {
    hooks.run(routes.planFor(request), hook, request, reply, done)
  }
  const routes: Routes = new CompatRoutes(planner, { onRequest: hookFor('onRequest'), ...laterHooks(hookFor) })

  // Of several registrations, the first has the decorators.
  if (!app.hasDecorator('createRateLimit')) {
    const useFor = standaloneUses(app, planner, registration.label)
    const checks = new Checks(core, identifier, penalties)
    decorate(app, core, planner, routes)
    app.decorate('rateLimit', (own?: object) => hooks.standalone(useFor('rateLimit', own)))
    app.decorate('createRateLimit', (own?: object) => checks.create(useFor('createRateLimit', own)))
  }
  app.decorateRequest(hooks.mark, null)
  keepAddresses(app.server)
  app.addHook('onRoute', function (route) { routes.add(this, route) })
  if (hasRoutes(app)) coverEarlierRoutes(app, routes, hookFor, core.monitor)
  warnOfEarlyRedis(app, given, core.monitor)
  app.register(alias)
  await core.start()
}

/** Upstream leaves them unlimited. The instance's `preParsing` is the first hook after all their `onRequest`s. */
function coverEarlierRoutes (
  app: FastifyInstance, routes: Routes, hookFor: (hook: Hook) => RequestHook, monitor: Monitor
): void {
  const ifEarlier = (hook: Hook): RequestHook => {
    const run = hookFor(hook)
    return (request, reply, done) => {
      if (routes.hasSeen(request) || routes.planFor(request).stages[hook] === undefined) return done()
      monitor.warn('routes that were declared before the plugin loaded are limited too, unlike under ' +
        "@fastify/rate-limit. Write 'await app.register(rateLimit)' ahead of them, so that the limit follows all " +
        'their hooks, and config: { rateLimit: false } on those that need none.')
      run(request, reply, done)
    }
  }
  const onRequest = ifEarlier('onRequest')
  const { preParsing, preValidation, preHandler } = laterHooks(ifEarlier)
  app.addHook('preParsing', (request, reply, payload, done) => {
    onRequest(request, reply, error => error === undefined ? preParsing(request, reply, payload, done) : done(error))
  })
  app.addHook('preValidation', preValidation)
  app.addHook('preHandler', preHandler)
}

/** The policies of the decorators' calls, under names that are the same in every process. */
function standaloneUses (
  app: FastifyInstance, planner: Planner, label: string
): (decorator: string, options: object | undefined) => RouteUse {
  const calls = new Map<string, number>()
  const add = (options: object, path: string, name: string): RouteUse =>
    planner.useInline(options as Options, path, `(${name}) ${label}`.trim())
  let shared: RouteUse | undefined = planner.topLevel && { policy: planner.topLevel, cost: undefined }
  let isReady = false
  app.addHook('onReady', async () => { isReady = true })

  return (decorator, options) => {
    if (options === undefined || options === null) return (shared ??= add({}, 'options', 'top level'))
    const path = `the options of ${decorator}`
    // A call in a handler comes again with each request, and a new budget each time would limit nothing.
    if (isReady) return add(options, path, `${decorator} ${digestOf(options)}`)
    calls.set(decorator, (calls.get(decorator) ?? 0) + 1)
    return add(options, path, `${decorator} ${calls.get(decorator)}`)
  }
}

const digestOf = (options: object): string => createHash('sha256').update(asWritten(options)).digest('hex').slice(0, 12)
