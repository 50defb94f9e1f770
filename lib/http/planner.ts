import type { FastifyInstance } from 'fastify'
import type { HeaderFormat, Hook } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import type { Admitter } from '../limiter/admitter.ts'
import type { Core } from '../limiter/core.ts'
import { assertFewEnough, parseUses, withoutRepeats, type Use } from '../options/choice.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { DEFAULT_POLICY, type ParsedPluginOptions } from '../options/top-level.ts'
import { pathTo } from '../options/validate.ts'
import { asWritten, InlineFunctions, safeName, type Route } from './inline-policy.ts'
import { parentOf } from './internals/fastify.ts'
import type { Registration } from './registration.ts'
import { RoutePolicy } from './route-policy.ts'
import type { FindStore } from './stores.ts'

/** A route's reference to a policy. Routes share the policy, but each has its own cost and inline functions. */
export interface RouteUse extends Use<RoutePolicy> {
  /** Of an inline policy: makes it call this route's functions for a request. */
  readonly bind?: (request: object) => void
}

type Uses = readonly RouteUse[]

/** What a route's requests go through, worked out once. */
export interface Plan {
  readonly admitter: Admitter
  readonly uses: Uses
  /** The policies that each hook charges, all or nothing. */
  readonly stages: Partial<Record<Hook, Uses>>
  readonly formats: readonly HeaderFormat[]
  readonly mayWait: boolean
  readonly actsAfterResponse: boolean
}

/** `false` turns all off. `undefined` leaves the choice to a wider scope. */
type Choice = Uses | false | undefined

/** A registration's options. The main entry and the compat entry each read them in their own way. */
export interface Setup extends ParsedPluginOptions, Pick<Registration, 'label' | 'scopesAtPrefix'> {
  parseInline (options: Record<string, unknown>, path: string, route?: Route): PolicyOptions
  inlineName (route: Route): string
  readonly findStore: FindStore
}

/** Works out which policies apply where. There is one policy for each name, however many routes lead to it. */
export class Planner {
  /** Inline policies too. */
  readonly policies = new Map<string, RoutePolicy>()
  /** Of the policy that the top-level fields form, if they do. */
  readonly topLevel: RouteUse | undefined
  readonly core: Core
  readonly #named = new Map<string, RoutePolicy>()
  readonly #inline = new Map<string, { text: string, functions: InlineFunctions }>()
  readonly #setup: Setup
  readonly #always: Uses
  readonly #default: Choice
  readonly #scopes = new WeakMap<object, Choice>()

  constructor (setup: Setup, core: Core) {
    const { settings, named, topLevel, label } = this.#setup = setup
    this.core = core
    const place = (name: string): string => `${name} ${label}`.trim()
    for (const [name, policy] of named) this.#named.set(name, this.#add(name, policy, pathTo('options.policies', name)))
    if (topLevel !== undefined) {
      this.topLevel = { policy: this.#add(safeName(place(DEFAULT_POLICY)), topLevel, 'options'), cost: undefined }
      this.#named.set(DEFAULT_POLICY, this.topLevel.policy)
    }
    this.#always = this.#parse(settings.always, 'options.always', place('(always)')) || []
    this.#default = this.topLevel
      ? [this.topLevel]
      : this.#parse(settings.defaultPolicy, 'options.defaultPolicy', place('(default)'))
  }

  setScope (scope: FastifyInstance, rateLimit: unknown): void {
    const prefix = scope.prefix || '/'
    const where = `setRateLimit in scope '${prefix}'`
    if (this.#scopes.has(scope)) {
      throw new LimiterError('INVALID_OPTION', `${where} was called twice. Give one list, or use an inner scope.`)
    }
    if (rateLimit === undefined || rateLimit === null) {
      throw new LimiterError('INVALID_OPTION', `${where} was given ${rateLimit}. Name a policy, or write false.`)
    }
    const { scopesAtPrefix } = this.#setup
    const ordinal = (scopesAtPrefix.get(prefix) ?? 0) + 1
    scopesAtPrefix.set(prefix, ordinal)
    this.#scopes.set(scope, this.#parse(rateLimit, where, `(scope${ordinal > 1 ? ` ${ordinal}` : ''}) ${prefix}`))
  }

  plan (route: Route): Plan {
    // Fastify adds a HEAD route for each GET route. Errors and warnings name the GET, which the user wrote.
    const where = `${route.method === 'HEAD' ? 'GET' : route.method} ${route.url}`
    const own = this.#parse(route.rateLimit, `${where}: config.rateLimit`, this.#setup.inlineName(route), route)
    return this.planOf(this.#withAlways(own ?? this.#choiceOf(route.scope), where))
  }

  /** For requests that match no route. `rateLimit` is that of the not-found handler's own config. */
  planNotFound (rateLimit?: unknown, prefix?: string): Plan {
    const own = this.#parse(rateLimit, 'the not-found handler: config.rateLimit', `(not found) ${prefix || '/'}`)
    // Only `onRequest` runs for a 404. The handler's own policies stay, so that a later hook gives an error.
    return this.planOf(this.#withAlways(own ?? this.#default, 'the not-found handler')
      .filter(({ policy }) => policy.hook === 'onRequest' || (own || []).some(use => use.policy === policy)))
  }

  /**
   * Several routes can have one `place`: a GET and its HEAD, or routes declared before the plugin, whose constraints
   * are unknown. They share a policy only if they wrote the same, or the shorter window would reset the longer.
   */
  useInline (written: Record<string, unknown>, path: string, place: string, route?: Route): RouteUse {
    const options = this.#setup.parseInline(written, path, route)
    const text = asWritten(options)
    let name = safeName(place)
    for (let ordinal = 2; this.policies.has(name) && this.#inline.get(name)?.text !== text; ordinal++) {
      name = `${safeName(place)} (${ordinal})`
    }
    const functions = this.#inline.get(name)?.functions ?? new InlineFunctions(options)
    const policy = this.policies.get(name) ?? this.#add(name, functions.options, path)
    this.#inline.set(name, { text, functions })
    return { policy, cost: undefined, bind: functions.binderFor(options) }
  }

  planOf (uses: Uses): Plan {
    const { admitter, mode, overrides } = this.core
    // With `mode: 'off'` no policy runs, unless an override may turn one on.
    const policies = mode === 'off' && overrides === undefined ? [] : uses.map(({ policy }) => policy)
    return {
      admitter,
      uses,
      stages: Object.fromEntries(policies.map(({ hook }) => [hook, uses.filter(({ policy }) => policy.hook === hook)])),
      formats: policies.flatMap(({ formats }) => formats),
      mayWait: policies.some(({ queue }) => queue !== undefined),
      actsAfterResponse: policies.some(({ actsAfterResponse }) => actsAfterResponse)
    }
  }

  #withAlways (choice: Choice, where: string): Uses {
    const uses = choice === false ? [] : withoutRepeats([...this.#always, ...choice ?? []])
    assertFewEnough(uses.length, `${where}, with always,`, 'INVALID_OPTION')
    return uses
  }

  #choiceOf (scope: object | null): Choice {
    return scope === null ? this.#default : this.#scopes.get(scope) ?? this.#choiceOf(parentOf(scope))
  }

  #parse (rateLimit: unknown, path: string, place: string, route?: Route): Choice {
    if (rateLimit === undefined || rateLimit === null || rateLimit === false) return rateLimit ?? undefined
    const inlineUses = new Map<RoutePolicy, RouteUse>()
    const inline = (options: Record<string, unknown>, path: string, ordinal: number): RoutePolicy => {
      const use = this.useInline(options, path, ordinal === 1 ? place : `${place} #${ordinal}`, route)
      inlineUses.set(use.policy, use)
      return use.policy
    }
    return parseUses(rateLimit, path, { named: this.#named, inline }).map(use => inlineUses.get(use.policy) ?? use)
  }

  #add (name: string, options: PolicyOptions, path: string): RoutePolicy {
    const { settings: { clientIp }, findStore } = this.#setup
    const store = options.store && findStore(options.store, path)
    const policy = new RoutePolicy(name, { ...options, store }, path, this.core, clientIp)
    this.policies.set(name, policy)
    return policy
  }
}
