import type { FastifyInstance, FastifyReply, FastifyRequest, RouteOptions } from 'fastify'
import type { Hook } from '../../types/policy.ts'
import { invalidOption, LimiterError } from '../errors.ts'
import { passGate, type Done } from './gate.ts'
import { pathOf, type Route } from './inline-policy.ts'
import { contains, routeContextOf } from './internals/fastify.ts'
import type { Plan, Planner, RouteUse } from './planner.ts'
import { PROGRESS } from './progress.ts'

/** A route that was declared after the plugin had loaded. */
export interface SeenRoute extends Route {
  readonly options: RouteOptions
  /** The hooks of ours that run for it. */
  readonly hooks: Set<Hook>
  plan: Plan
}

type Config = FastifyRequest['routeOptions']['config'] & { [mark: symbol]: SeenRoute | undefined }

/** Gives each route its plan and hooks: at start-up where `onRoute` sees the route, and else at its first request. */
export class Routes {
  readonly seen: SeenRoute[] = []
  readonly planner
  /** These run for every route. Any other hook is added to each route that needs it. */
  protected readonly instanceHooks: Hook[] = ['onRequest']
  /** The hooks that reach a route which `onRoute` missed. */
  protected readonly unseenHooks = this.instanceHooks
  /** Takes a request through the policies of one hook. The compat entry answers in its own way. */
  protected readonly limit = passGate
  // Fastify copies a route's config, so the route is found again by a mark that the copy keeps.
  readonly #mark = Symbol('fastify-limiter.route')
  readonly #plans = new WeakMap<object, Plan>()

  constructor (app: FastifyInstance, planner: Planner) {
    this.planner = planner
    if (!app.hasRequestDecorator(PROGRESS)) app.decorateRequest(PROGRESS, null)
    const routes = this
    app.addHook('onRoute', function (options) { routes.add(this, options) })
    app.addHook('onReady', async () => { planner.isReady = true })
  }

  /** The function for Fastify to call. At `preParsing` it gets the payload ahead of `done`. */
  hookFor (hook: Hook, limit = this.limit) {
    const runsHere = ({ policy }: RouteUse) => policy.runsAt === hook
    return (request: FastifyRequest, reply: FastifyReply, done: Done, doneOfPreParsing?: Done): void => {
      const plan = this.planFor(request)
      limit(plan.every(runsHere) ? plan : plan.filter(runsHere), reply, doneOfPreParsing ?? done)
    }
  }

  protected add (scope: FastifyInstance, options: RouteOptions): SeenRoute {
    const { method, url, constraints, config } = options
    assertNoStrayChoice(`${method} ${url}`, config, options)
    const route = { scope, method, url, constraints, options, hooks: new Set(this.instanceHooks), plan: [] }
    this.#plan(route)
    options.config = { ...config, [this.#mark]: route }
    this.seen.push(route)
    // Another plugin's `onRoute` may still change the choice, add hooks that ours must follow, or replace them all.
    // It is async so that an error rejects `ready`, where a throw would end the process.
    scope.after(async () => {
      if (options.config?.rateLimit !== config?.rateLimit) this.#plan(route)
      this.addHooks(route)
    })
    return route
  }

  /** `setRateLimit` also covers the routes declared before it. Fastify reads their hooks only when it is ready. */
  replan (scope: FastifyInstance): void {
    for (const route of this.seen.filter(route => contains(scope, route.scope))) {
      this.#plan(route)
      this.addHooks(route)
    }
  }

  planNotFound (rateLimit?: unknown, prefix?: string): Plan {
    return this.planner.planNotFound(rateLimit, prefix)
  }

  planFor (request: FastifyRequest): Plan {
    const route = routeContextOf(request) ?? request.routeOptions.config
    let plan = this.#plans.get(route)
    if (plan !== undefined) return plan
    this.#plans.set(route, plan = this.seenRouteOf(request)?.plan ?? this.#planUnseen(request))
    for (const { policy, options } of plan) policy.optionsByRoute.set(request.routeOptions.config, options)
    return plan
  }

  /** `undefined` if `onRoute` missed the request's route. */
  protected seenRouteOf (request: FastifyRequest): SeenRoute | undefined {
    return (request.routeOptions.config as Config)[this.#mark]
  }

  protected addHooks ({ plan, options, hooks }: SeenRoute): void {
    for (const { policy: { hook } } of plan) {
      // A new array, since routes may share theirs.
      if (!hooks.has(hook)) Object.assign(options, { [hook]: [options[hook] ?? [], this.hookFor(hook)].flat() })
      hooks.add(hook)
    }
  }

  #planUnseen ({ is404, server: scope, routeOptions: { config } }: FastifyRequest): Plan {
    const { method, url, rateLimit } = config
    const where = is404 ? 'the not-found handler' : `${method} ${url}`
    assertNoStrayChoice(where, config)
    const plan = is404
      ? this.planNotFound(rateLimit, scope.prefix)
      : this.#plan({ scope, method, url, options: { config }, plan: [] })

    // A policy whose hook never runs would silently limit nothing.
    const policy = plan.find(({ policy }) => !this.unseenHooks.includes(policy.hook))?.policy
    if (policy === undefined) return plan
    throw new LimiterError('LATE_ROUTE', `${where}: policy '${policy.name}' runs at '${policy.hook}', but ` + (is404
      ? "that handler takes only 'onRequest' policies."
      : "the route was declared before the plugin could add that hook. Write 'await app.register(limiter)' first."))
  }

  /** Gives the route a new plan, and keeps each policy's list of `routes` in step. */
  #plan (route: Route & { plan: Plan }): Plan {
    const plan = this.planner.plan(route)
    const path = pathOf(route)
    for (const method of [route.method].flat()) {
      for (const { policy } of route.plan) policy.routes.delete(`${method} ${path}`)
      for (const { policy: { routes } } of plan) {
        // The HEAD that Fastify adds to each GET would double the list.
        if (method !== 'HEAD' || !routes.has(`GET ${path}`)) routes.add(`${method} ${path}`)
      }
    }
    return (route.plan = plan)
  }
}

/** A choice that is misspelt, or lies outside `config`, would limit nothing and never be noticed. */
function assertNoStrayChoice (where: string, config: { rateLimit?: unknown } | undefined, options?: object): void {
  if (config?.rateLimit !== undefined) return
  for (const [path, fields] of [['config.', config], ['the route option ', options]] as const) {
    for (const [name, value] of Object.entries({ ...fields })) {
      if (value === undefined || !/^rate[-_]?limit$/i.test(name)) continue
      throw invalidOption(`${where}: ${path}${name} would be ignored. Write config: { rateLimit }.`)
    }
  }
}
