import type { FastifyInstance } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import { LimiterError } from '../errors.ts'
import type { PolicyHost } from '../limiter/policy.ts'
import { assertFewEnough, parseUses, withoutRepeats } from '../options/choice.ts'
import { parsePolicy, type PolicyOptions } from '../options/policy-options.ts'
import { DEFAULT_POLICY, type ParsedPluginOptions } from '../options/top-level.ts'
import { pathTo } from '../options/validate.ts'
import { InlineFunctions } from './inline-functions.ts'
import { parentOf } from './internals/scopes.ts'
import { planOf, type Plan, type RouteUse, type Uses } from './plan.ts'
import type { Registration } from './registration.ts'
import { RoutePolicy } from './route-policy.ts'

/** `false` turns all off. `undefined` leaves the choice to a wider scope. */
type Choice = Uses | false | undefined

export interface Route {
  readonly scope: FastifyInstance
  readonly method: string | readonly string[]
  readonly url: string
  readonly constraints?: object
  readonly rateLimit: unknown
}

/** Turns an inline policy, as its author wrote it, into checked options and a name. */
export interface InlineReader {
  parseInline (options: Record<string, unknown>, path: string): PolicyOptions
  budgetName (route: Route): string
}

export const inlineReader = ({ inline }: ParsedPluginOptions): InlineReader =>
  ({ parseInline: (options, path) => parsePolicy(options, path, inline), budgetName })

interface Inline {
  readonly policy: RoutePolicy
  readonly text: string
  readonly functions: InlineFunctions
}

/** Works out which policies apply where. There is one policy for each name, however many routes lead to it. */
export class Planner {
  /** Inline policies too, which are named after their place. */
  readonly policies = new Map<string, RoutePolicy>()
  /** The policy that the top-level fields form, if they do. */
  readonly topLevel: RoutePolicy | undefined
  readonly #named = new Map<string, RoutePolicy>()
  readonly #inline = new Map<string, Inline>()
  readonly #host: PolicyHost
  readonly #reader: InlineReader
  readonly #always: Uses
  readonly #default: Choice
  readonly #scopes = new WeakMap<object, Choice>()
  readonly #scopesAtPrefix: Map<string, number>

  constructor (
    options: PluginOptions, parsed: ParsedPluginOptions, registration: Registration, host: PolicyHost,
    reader: InlineReader
  ) {
    const { named, topLevel } = parsed
    const { label, scopesAtPrefix } = registration
    this.#host = host
    this.#reader = reader
    this.#scopesAtPrefix = scopesAtPrefix
    const place = (name: string): string => label === '' ? name : `${name} ${label}`
    for (const [name, policy] of named) this.#named.set(name, this.#add(name, policy, pathTo('options.policies', name)))
    this.topLevel = topLevel && this.#add(safeName(place(DEFAULT_POLICY)), topLevel, 'options')
    if (this.topLevel) this.#named.set(DEFAULT_POLICY, this.topLevel)

    this.#always = this.#parse(options.always, 'options.always', place('(always)')) || []
    this.#default = this.topLevel
      ? [{ policy: this.topLevel, cost: undefined }]
      : this.#parse(options.defaultPolicy, 'options.defaultPolicy', place('(default)'))
  }

  setScope (scope: FastifyInstance, rateLimit: unknown): void {
    const where = `setRateLimit in scope '${scope.prefix || '/'}'`
    if (this.#scopes.has(scope)) {
      throw new LimiterError('INVALID_OPTION', `${where} was called twice. Give one list, or use an inner scope.`)
    }
    if (rateLimit === undefined || rateLimit === null) {
      throw new LimiterError('INVALID_OPTION', `${where} was given ${rateLimit}. Name a policy, or write false.`)
    }
    const ordinal = (this.#scopesAtPrefix.get(scope.prefix) ?? 0) + 1
    this.#scopesAtPrefix.set(scope.prefix, ordinal)
    const place = `(scope${ordinal > 1 ? ` ${ordinal}` : ''}) ${scope.prefix || '/'}`
    this.#scopes.set(scope, this.#parse(rateLimit, where, place))
  }

  plan (route: Route): Plan {
    // Fastify adds a HEAD route for each GET route. Errors and warnings name the GET, which the user wrote.
    const where = `${route.method === 'HEAD' ? 'GET' : [route.method].flat().join(',')} ${route.url}`
    const own = this.#parse(route.rateLimit, `${where}: config.rateLimit`, this.#reader.budgetName(route))
    return planOf(this.#withAlways(own ?? this.#choiceOf(route.scope) ?? this.#default, where))
  }

  /** For requests that match no route. `rateLimit` is that of the not-found handler's own config. */
  planNotFound (rateLimit?: unknown, prefix = ''): Plan {
    const own = this.#parse(rateLimit, 'the not-found handler: config.rateLimit', `(not found) ${prefix || '/'}`)
    const uses = this.#withAlways(own ?? this.#default, 'the not-found handler')
    // Only `onRequest` runs for a 404. The handler's own policies stay, so that a later hook gives an error.
    const chosen = (own || []).map(({ policy }) => policy)
    return planOf(uses.filter(({ policy }) => policy.hook === 'onRequest' || chosen.includes(policy)))
  }

  /**
   * Several routes can have one `place`: a GET and its HEAD, or early routes, whose constraints are unknown. They
   * share a policy only if they wrote the same, or the shorter window would reset the longer.
   */
  useInline (written: Record<string, unknown>, path: string, place: string): RouteUse {
    const options = this.#reader.parseInline(written, path)
    const text = asWritten(options)
    let name = safeName(place)
    for (let ordinal = 2; this.policies.has(name) && this.#inline.get(name)?.text !== text; ordinal++) {
      name = `${safeName(place)} (${ordinal})`
    }
    if (!this.#inline.has(name)) {
      const functions = new InlineFunctions(options)
      this.#inline.set(name, { policy: this.#add(name, functions.options, path), text, functions })
    }
    const { policy, functions } = this.#inline.get(name)!
    return { policy, cost: undefined, bind: functions.binderFor(options) }
  }

  #withAlways (choice: Choice, where: string): Uses {
    const uses = choice === false ? [] : withoutRepeats([...this.#always, ...choice ?? []])
    assertFewEnough(uses.length, `${where}, with always,`, 'INVALID_OPTION')
    return uses
  }

  #choiceOf (scope: object | null): Choice {
    return scope === null ? undefined : this.#scopes.get(scope) ?? this.#choiceOf(parentOf(scope))
  }

  #parse (rateLimit: unknown, path: string, place: string): Choice {
    if (rateLimit === undefined || rateLimit === null || rateLimit === false) return rateLimit ?? undefined
    const inlineUses: RouteUse[] = []
    const uses = parseUses(rateLimit, path, {
      named: this.#named,
      inline: (options, inlinePath, ordinal) => {
        const use = this.useInline(options, inlinePath, ordinal === 1 ? place : `${place} #${ordinal}`)
        inlineUses.push(use)
        return use.policy
      }
    })
    return uses.map(use => inlineUses.find(({ policy }) => policy === use.policy) ?? use)
  }

  #add (name: string, options: PolicyOptions, path: string): RoutePolicy {
    const policy = new RoutePolicy(name, options, path, this.#host)
    this.policies.set(name, policy)
    return policy
  }
}

/** The same in every process, and for a HEAD route the same as for its GET. */
export function budgetName ({ scope, method, url, constraints }: Route): string {
  const methods = [method].flat()
  const verb = methods.includes('GET') || methods.includes('HEAD') ? 'GET' : methods.toSorted().join(',')
  // A scope's '/' answers with and without the slash, under two HEAD routes.
  const path = scope.prefix !== '' && url === `${scope.prefix}/` ? scope.prefix : url
  return [verb, path, ...Object.entries(constraints ?? {}).map(([name, value]) => `${name}=${value}`)].join(' ')
}

export const asWritten = (policy: object): string =>
  JSON.stringify(policy, (_, value) => typeof value === 'function' ? String(value) : value)

/** Escapes what would not be plain text in a structured header or a Redis key. */
function safeName (name: string): string {
  return name.replace(/[^ -~]|["\\{}%]/gu, unsafe => Buffer.from(unsafe).toString('hex').replace(/../g, '%$&'))
}
