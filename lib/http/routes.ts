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

/** Where an entry of the package puts its hooks. */
export interface Placement {
  /** Added to each route that needs them. The instance has the others. */
  readonly onRoute: Partial<Record<Hook, unknown>>
  /** Add them ahead of what the `onRoute` hooks of later plugins add. */
  readonly atOnce: boolean
  /** The stages that the instance's hooks run for a route that `onRoute` has missed. */
  readonly onInstance: readonly Hook[]
}

type Config = FastifyRequest['routeOptions']['config'] & { [mark: symbol]: SeenRoute | undefined }

const configOf = (request: FastifyRequest): Config => request.routeOptions.config as Config

/** Gives each route its plan: at start-up where `onRoute` sees the route, and else at its first request. */
export class Routes {
  readonly seen: SeenRoute[] = []
  readonly #planner: Planner
  readonly #placement: Placement
  // Fastify copies a route's config, so the route is found again by a mark that the copy keeps.
  readonly #mark = Symbol('fastify-limiter.route')
  readonly #plans = new WeakMap<object, Plan>()

  constructor (planner: Planner, placement: Placement) {
    this.#planner = planner
    this.#placement = placement
  }

  add (scope: FastifyInstance, options: RouteOptions): void {
    const { method, url, constraints, config } = options
    assertNoStrayChoice(`${method} ${url}`, config, options)
    const route = { scope, method, url, constraints, rateLimit: config?.rateLimit }
    const seen: SeenRoute = { ...route, options, hooked: new Set(), plan: this.#planner.plan(route) }
    options.config = { ...config, [this.#mark]: seen } as RouteOptions['config']
    this.seen.push(seen)
    if (this.#placement.atOnce) {
      this.#addHooks(seen)
      scope.after(() => this.#followChange(seen))
    } else if (this.#missingHooks(seen).length > 0) {
      // Not yet, since another plugin's `onRoute` may still add hooks that ours must follow, or replace them all.
      scope.after(() => this.#addHooks(seen))
    }
  }

  /** `setRateLimit` also covers the routes declared before it. Fastify reads their hooks only when it is ready. */
  replan (scope: FastifyInstance): void {
    for (const seen of this.seen) {
      if (!contains(scope, seen.scope)) continue
      seen.plan = this.#planner.plan(seen)
      this.#addHooks(seen)
    }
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

  #firstPlan ({ is404, server: scope }: FastifyRequest, config: Config): Plan {
    const { method, url, rateLimit, [this.#mark]: seen } = config
    // Another plugin's `onRoute` may have changed the choice after we saw it.
    if (seen !== undefined && seen.rateLimit === rateLimit) return seen.plan
    assertNoStrayChoice(is404 ? 'the not-found handler' : `${method} ${url}`, config)
    const plan = is404
      ? this.#planner.planNotFound(rateLimit, scope.prefix)
      : this.#planner.plan({ scope, method, url, rateLimit, constraints: seen?.constraints })

    const unhooked = plan.uses.map(use => use.policy)
      .find(({ hook }) => !this.#placement.onInstance.includes(hook) && !seen?.hooked.has(hook))
    if (unhooked === undefined) return plan
    const fix = is404
      ? "a not-found handler takes only 'onRequest' policies"
      : 'the route got it before the plugin could add that hook. ' +
        "Write 'await app.register(limiter)' ahead of the route"
    throw new LimiterError('LATE_ROUTE',
      `${is404 ? '' : `${method} ${url}: `}policy '${unhooked.name}' runs at '${unhooked.hook}', but ${fix}.`)
  }

  /** A route that has none of our hooks would never be asked about a choice that a later `onRoute` gave it. */
  #followChange (seen: SeenRoute): void {
    if (seen.options.config?.rateLimit === seen.rateLimit) return
    seen.rateLimit = seen.options.config?.rateLimit
    seen.plan = this.#planner.plan(seen)
    this.#addHooks(seen)
  }

  #missingHooks ({ plan, hooked }: SeenRoute): Hook[] {
    return HOOKS.filter(hook => plan.stages[hook] !== undefined && hook in this.#placement.onRoute && !hooked.has(hook))
  }

  #addHooks (seen: SeenRoute): void {
    const { options, hooked } = seen
    for (const hook of this.#missingHooks(seen)) {
      hooked.add(hook)
      // A new array, since routes may share theirs.
      Object.assign(options, { [hook]: [options[hook] ?? [], this.#placement.onRoute[hook]].flat() })
    }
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
