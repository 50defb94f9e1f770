import type { FastifyInstance } from 'fastify'
import { invalidOption } from '../errors.ts'
import type { Core } from '../limiter/core.ts'
import type { FindStore } from '../limiter/stores.ts'
import { assertFewEnough, parseUses, withoutRepeats, type Use } from '../options/choice.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { DEFAULT_POLICY, type ParsedPluginOptions } from '../options/top-level.ts'
import { pathTo, type Options } from '../options/validate.ts'
import { asWritten, safeName, type Route } from './inline-policy.ts'
import { parentOf } from './internals/fastify.ts'
import { RoutePolicy } from './route-policy.ts'

/** A route's reference to a policy. Routes share the policy, but each has its own cost and inline functions. */
export interface RouteUse extends Use<RoutePolicy> {
  /** An inline policy's options as this route wrote them. */
  readonly options?: PolicyOptions
}

/** The policies that a route's requests go through. */
export type Plan = readonly RouteUse[]

/** `false` turns all off. `undefined` leaves the choice to a wider scope. */
type Choice = Plan | false | undefined

/** A registration's options. The main entry and the compat entry each read them in their own way. */
export interface Setup extends ParsedPluginOptions {
  /** Ends the names of the top level's policies, to keep them apart from another registration's. */
  label: string
  findStore: FindStore
  parseInline (options: Options, path: string, route?: Route): PolicyOptions
  inlineName (route: Route): string
}

/** For each app, the prefix of each scope that has called `setRateLimit`, to number the scopes that share one. */
const prefixesWithChoice = new WeakMap<object, string[]>()

/** Works out which policies apply where. There is one policy for each name, however many routes lead to it. */
export class Planner {
  /** Inline policies too. */
  readonly policies = new Map<string, RoutePolicy>()
  /** The policy that the top-level fields form, if they do. */
  readonly topLevel
  readonly core
  /** The app has started, so no route can get another hook. */
  isReady = false
  readonly #setup
  readonly #named = new Map<string, RoutePolicy>()
  /** Each inline policy's options as text. */
  readonly #inlineTexts = new Map<string, string>()
  readonly #always
  readonly #default
  readonly #scopes = new WeakMap<object, Choice>()

  constructor (setup: Setup, core: Core) {
    const { settings, named, topLevel, label } = this.#setup = setup
    this.core = core
    const place = (name: string) => `${name} ${label}`.trim()
    for (const [name, policy] of named) this.#named.set(name, this.#add(name, policy, pathTo('options.policies', name)))
    this.topLevel = topLevel && this.#add(safeName(place(DEFAULT_POLICY)), topLevel, 'options')
    if (this.topLevel) this.#named.set(DEFAULT_POLICY, this.topLevel)
    this.#always = this.#parse(settings.always, 'options.always', place('(always)')) || []
    const defaultChoice = topLevel ? DEFAULT_POLICY : settings.defaultPolicy
    this.#default = this.#parse(defaultChoice, 'options.defaultPolicy', place('(default)'))
  }

  setScope (scope: FastifyInstance, rateLimit: unknown): void {
    const prefix = scope.prefix || '/'
    const where = `setRateLimit in scope '${prefix}'`
    const invalid = (fault: string) => invalidOption(`${where} was ${fault}.`)
    if (this.isReady) throw invalid('called after the app was ready. Call it where the routes are declared')
    if (this.#scopes.has(scope)) throw invalid('called twice. Give one list, or use an inner scope')
    if (rateLimit === undefined || rateLimit === null) throw invalid(`given ${rateLimit}. Write a policy, or false`)
    const prefixes = [...prefixesWithChoice.get(scope.server) ?? [], prefix]
    prefixesWithChoice.set(scope.server, prefixes)
    const ordinal = prefixes.filter(other => other === prefix).length
    this.#scopes.set(scope, this.#parse(rateLimit, where, `(scope${ordinal > 1 ? ` ${ordinal}` : ''}) ${prefix}`))
  }

  plan (route: Route): Plan {
    // Fastify adds a HEAD route for each GET route. Errors and warnings name the GET, which the user wrote.
    const where = `${route.method === 'HEAD' ? 'GET' : route.method} ${route.url}`
    const rateLimit = route.options.config?.rateLimit
    const own = this.#parse(rateLimit, `${where}: config.rateLimit`, this.#setup.inlineName(route), route)
    return this.#withAlways(own ?? this.#choiceOf(route.scope), where)
  }

  /** For requests that match no route. `rateLimit` is that of the not-found handler's own config. */
  planNotFound (rateLimit?: unknown, prefix?: string): Plan {
    const own = this.#parse(rateLimit, 'the not-found handler: config.rateLimit', `(not found) ${prefix || '/'}`)
    // Only `onRequest` runs for a 404. The handler's own policies stay, so that a later hook gives an error.
    return this.#withAlways(own ?? this.#default, 'the not-found handler')
      .filter(({ policy }) => policy.hook === 'onRequest' || (own || []).some(use => use.policy === policy))
  }

  /**
   * Several routes can have one `place`: a GET and its HEAD, or routes declared before the plugin, whose constraints
   * are unknown. They share a policy only if they wrote the same, or the shorter window would reset the longer.
   */
  useInline (written: Options, path: string, place: string, route?: Route): RouteUse {
    const options = this.#setup.parseInline(written, path, route)
    const text = asWritten(options)
    let name = safeName(place)
    for (let ordinal = 2; (this.#inlineTexts.get(name) ?? text) !== text; ordinal++) {
      name = `${safeName(place)} (${ordinal})`
    }
    this.#inlineTexts.set(name, text)
    return { policy: this.policies.get(name) ?? this.#add(name, options, path), options }
  }

  #withAlways (choice: Choice, where: string): Plan {
    const plan = choice === false ? [] : withoutRepeats([...this.#always, ...choice ?? []])
    assertFewEnough(plan.length, `${where}, with always,`, 'INVALID_OPTION')
    return plan
  }

  #choiceOf (scope: object | null): Choice {
    return scope === null ? this.#default : this.#scopes.get(scope) ?? this.#choiceOf(parentOf(scope))
  }

  #parse (rateLimit: unknown, path: string, place: string, route?: Route): Choice {
    if (rateLimit === undefined || rateLimit === null || rateLimit === false) return rateLimit ?? undefined
    return parseUses(rateLimit, path, this.#named, (options, path, ordinal) =>
      this.useInline(options, path, ordinal > 1 ? `${place} #${ordinal}` : place, route))
  }

  #add (name: string, options: PolicyOptions, path: string): RoutePolicy {
    const policy = new RoutePolicy(name, options, path, this.core, this.#setup.settings.clientIp)
    this.policies.set(name, policy)
    return policy
  }
}
