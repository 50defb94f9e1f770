import type { FastifyInstance, FastifyRequest, RouteOptions } from 'fastify'
import type { Hook } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import { routeIdentity } from './internals/route-context.ts'
import { contains } from './internals/scopes.ts'
import { HOOKS, type Plan } from './plan.ts'
import type { Planner, Route } from './planner.ts'

/** A route that was declared after the plugin had loaded. */
export interface SeenRoute extends Route {
  readonly options: RouteOptions
  readonly hooked: Set<Hook>
  rateLimit: unknown
  plan: Plan
}

type Config = FastifyRequest['routeOptions']['config'] & { [mark: symbol]: SeenRoute | undefined }

const configOf = (request: FastifyRequest): Config => request.routeOptions.config as Config

/** Gives each route its plan: at start-up where `onRoute` sees the route, and else at its first request. */
export class Routes {
  readonly seen: SeenRoute[] = []
  readonly #planner: Planner
  readonly #routeHooks: Partial<Record<Hook, unknown>>
  // Fastify copies a route's config, so the route is found again by a mark that the copy keeps.
  readonly #mark = Symbol('fastify-limiter.route')
  readonly #plans = new WeakMap<object, Plan>()

  /** `routeHooks` are added to each route that needs them. The instance must have the others. */
  constructor (planner: Planner, routeHooks: Partial<Record<Hook, unknown>>) {
    this.#planner = planner
    this.#routeHooks = routeHooks
  }

  add (scope: FastifyInstance, options: RouteOptions): void {
    const { method, url, constraints, config } = options
    assertNoStrayChoice(`${method} ${url}`, config, options)
    const route = { scope, method, url, constraints, rateLimit: config?.rateLimit }
    const seen: SeenRoute = { ...route, options, hooked: new Set(), plan: this.#planner.plan(route) }
    options.config = { ...config, [this.#mark]: seen } as RouteOptions['config']
    this.seen.push(seen)
    this.scheduleHooks(seen)
  }

  /** `setRateLimit` also covers the routes declared before it. Fastify reads their hooks only when it is ready. */
  replan (scope: FastifyInstance): void {
    for (const route of this.seen) if (contains(scope, route.scope)) this.replanRoute(route)
  }

  planNotFound (rateLimit?: unknown, prefix?: string): Plan {
    return this.#planner.planNotFound(rateLimit, prefix)
  }

  planFor (request: FastifyRequest): Plan {
    const route = routeIdentity(request)
    let plan = this.#plans.get(route)
    if (plan === undefined) this.#plans.set(route, plan = this.#firstPlan(request, configOf(request)))
    return plan
  }

  /** Whether `onRoute` saw the request's route. */
  hasSeen (request: FastifyRequest): boolean {
    return configOf(request)[this.#mark] !== undefined
  }

  /** Later, since another plugin's `onRoute` may still add hooks that ours must follow, or replace them all. */
  protected scheduleHooks (route: SeenRoute): void {
    if (this.#missingHooks(route).length > 0) route.scope.after(() => this.addHooks(route))
  }

  protected addHooks (route: SeenRoute): void {
    const { options, hooked } = route
    for (const hook of this.#missingHooks(route)) {
      hooked.add(hook)
      // A new array, since routes may share theirs.
      Object.assign(options, { [hook]: [options[hook] ?? [], this.#routeHooks[hook]].flat() })
    }
  }

  /** Whether our `hook` runs for a route, which is `undefined` if `onRoute` missed it. */
  protected hasHook (route: SeenRoute | undefined, hook: Hook): boolean {
    return !(hook in this.#routeHooks) || route?.hooked.has(hook) === true
  }

  protected replanRoute (route: SeenRoute): void {
    route.plan = this.#planner.plan(route)
    this.addHooks(route)
  }

  #firstPlan ({ is404, server: scope }: FastifyRequest, config: Config): Plan {
    const { method, url, rateLimit, [this.#mark]: seen } = config
    // Another plugin's `onRoute` may have changed the choice after we saw it.
    if (seen !== undefined && seen.rateLimit === rateLimit) return seen.plan
    assertNoStrayChoice(is404 ? 'the not-found handler' : `${method} ${url}`, config)
    const plan = is404
      ? this.planNotFound(rateLimit, scope.prefix)
      : this.#planner.plan({ scope, method, url, rateLimit, constraints: seen?.constraints })

    const unhooked = plan.uses.map(use => use.policy).find(({ hook }) => !this.hasHook(seen, hook))
    if (unhooked === undefined) return plan
    const fix = is404
      ? "a not-found handler takes only 'onRequest' policies"
      : 'the route got it before the plugin could add that hook. ' +
        "Write 'await app.register(limiter)' ahead of the route"
    throw new LimiterError('LATE_ROUTE',
      `${is404 ? '' : `${method} ${url}: `}policy '${unhooked.name}' runs at '${unhooked.hook}', but ${fix}.`)
  }

  #missingHooks ({ plan, hooked }: SeenRoute): Hook[] {
    return HOOKS.filter(hook => plan.stages[hook] !== undefined && hook in this.#routeHooks && !hooked.has(hook))
  }
}

/** A choice that is misspelt, or lies outside `config`, would limit nothing and never be noticed. */
function assertNoStrayChoice (where: string, config: { rateLimit?: unknown } | undefined, options: object = {}): void {
  if (config?.rateLimit !== undefined) return
  for (const [path, fields] of [['config.', config ?? {}], ['the route option ', options]] as const) {
    const stray = Object.entries(fields).find(([name, value]) => /^rate[-_]?limit$/i.test(name) && value !== undefined)
    if (stray === undefined) continue
    throw new LimiterError('INVALID_OPTION',
      `${where}: ${path}${stray[0]} would be ignored. Write config: { rateLimit }.`)
  }
}
