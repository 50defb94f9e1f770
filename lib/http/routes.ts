import type { FastifyInstance, FastifyReply, FastifyRequest, RouteOptions } from 'fastify'
import type { Hook } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import { passGate, type Done } from './gate.ts'
import { pathOf, type Route } from './inline-policy.ts'
import { contains, routeContextOf } from './internals/fastify.ts'
import type { Plan, Planner } from './planner.ts'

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
  readonly planner: Planner
  /** These are on the instance. Any other hook is added to each route that needs it. */
  protected readonly instanceHooks: Hook[] = ['onRequest']
  protected readonly limit = passGate
  // Fastify copies a route's config, so the route is found again by a mark that the copy keeps.
  readonly #mark = Symbol('fastify-limiter.route')
  readonly #plans = new WeakMap<object, Plan>()

  constructor (planner: Planner) {
    this.planner = planner
  }

  /** The function for Fastify to call. At `preParsing` it gets the payload ahead of `done`. */
  hookFor (hook: Hook) {
    return (request: FastifyRequest, reply: FastifyReply, done: Done, doneOfPreParsing?: Done): void =>
      this.limit(this.planFor(request), hook, reply, doneOfPreParsing ?? done)
  }

  add (scope: FastifyInstance, options: RouteOptions): void {
    const { method, url, constraints, config } = options
    assertNoStrayChoice(`${method} ${url}`, config, options)
    const route = { scope, method, url, constraints, options, rateLimit: config?.rateLimit }
    const seen = { ...route, hooks: new Set(this.instanceHooks), plan: this.#plan(route) }
    options.config = { ...config, [this.#mark]: seen } as RouteOptions['config']
    this.seen.push(seen)
    this.scheduleHooks(seen)
  }

  /** `setRateLimit` also covers the routes declared before it. Fastify reads their hooks only when it is ready. */
  replan (scope: FastifyInstance): void {
    for (const route of this.seen) if (contains(scope, route.scope)) this.replanRoute(route)
  }

  planNotFound (rateLimit?: unknown, prefix?: string): Plan {
    return this.planner.planNotFound(rateLimit, prefix)
  }

  planFor (request: FastifyRequest): Plan {
    const route = routeContextOf(request) ?? request.routeOptions.config
    let plan = this.#plans.get(route)
    if (plan === undefined) this.#plans.set(route, plan = this.#firstPlan(request))
    return plan
  }

  /** `undefined` if `onRoute` missed the request's route. */
  seenRouteOf (request: FastifyRequest): SeenRoute | undefined {
    return (request.routeOptions.config as Config)[this.#mark]
  }

  /** Later, since another plugin's `onRoute` may still add hooks that ours must follow, or replace them all. */
  protected scheduleHooks (route: SeenRoute): void {
    if (missingHook(route.plan, route.hooks)) route.scope.after(() => this.addHooks(route))
  }

  protected addHooks ({ plan, options, hooks }: SeenRoute): void {
    for (const { policy: { hook } } of plan.uses) {
      // A new array, since routes may share theirs.
      if (!hooks.has(hook)) Object.assign(options, { [hook]: [options[hook] ?? [], this.hookFor(hook)].flat() })
      hooks.add(hook)
    }
  }

  protected replanRoute (route: SeenRoute): void {
    route.plan = this.#plan(route, route.plan)
    this.addHooks(route)
  }

  /** A policy whose hook does not run for the route would silently limit nothing. */
  protected assertHooked (request: FastifyRequest, plan: Plan, seen?: SeenRoute): void {
    const { is404, routeOptions: { method, url } } = request
    const policy = missingHook(plan, seen?.hooks ?? new Set(this.instanceHooks))?.policy
    if (policy === undefined) return
    const fault = `policy '${policy.name}' runs at '${policy.hook}', but`
    throw new LimiterError('LATE_ROUTE', is404
      ? `${fault} a not-found handler takes only 'onRequest' policies.`
      : `${method} ${url}: ${fault} the route got it before the plugin could add that hook. ` +
        "Write 'await app.register(limiter)' ahead of the route.")
  }

  #firstPlan (request: FastifyRequest): Plan {
    const { is404, server: scope, routeOptions: { config } } = request
    const { method, url, rateLimit } = config
    const seen = this.seenRouteOf(request)
    // Another plugin's `onRoute` may have changed the choice after we saw it.
    if (seen !== undefined && seen.rateLimit === rateLimit) return seen.plan
    assertNoStrayChoice(is404 ? 'the not-found handler' : `${method} ${url}`, config)
    const plan = is404
      ? this.planNotFound(rateLimit, scope.prefix)
      : this.#plan({ ...seen, scope, method, url, rateLimit }, seen?.plan)
    this.assertHooked(request, plan, seen)
    return plan
  }

  /** Also moves the route from the `routes` of the old plan's policies to those of the new one's. */
  #plan (route: Route, old?: Plan): Plan {
    const plan = this.planner.plan(route)
    const path = pathOf(route)
    for (const method of [route.method].flat()) {
      for (const { policy } of old?.uses ?? []) policy.routes.delete(`${method} ${path}`)
      for (const { policy: { routes } } of plan.uses) {
        // The HEAD that Fastify adds to each GET would double the list.
        if (method !== 'HEAD' || !routes.has(`GET ${path}`)) routes.add(`${method} ${path}`)
      }
    }
    return plan
  }
}

const missingHook = ({ uses }: Plan, hooks: Set<Hook>) => uses.find(({ policy }) => !hooks.has(policy.hook))

/** A choice that is misspelt, or lies outside `config`, would limit nothing and never be noticed. */
function assertNoStrayChoice (where: string, config: { rateLimit?: unknown } | undefined, options?: object): void {
  if (config?.rateLimit !== undefined) return
  for (const [path, fields] of [['config.', config], ['the route option ', options]] as const) {
    for (const [name, value] of Object.entries({ ...fields })) {
      if (value === undefined || !/^rate[-_]?limit$/i.test(name)) continue
      throw new LimiterError('INVALID_OPTION',
        `${where}: ${path}${name} would be ignored. Write config: { rateLimit }.`)
    }
  }
}
