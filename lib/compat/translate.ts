// Turns upstream's options into policies.
import type { FastifyInstance } from 'fastify'
import type { HeaderSwitches } from '../../types/compat.ts'
import type { PluginOptions } from '../../types/options.ts'
import { normalizeIP } from '../addresses.ts'
import { LimiterError } from '../errors.ts'
import { budgetName, type InlineReader, type Route } from '../http/planner.ts'
import { redisOf } from '../http/plugin.ts'
import type { Registration } from '../http/registration.ts'
import { keyText } from '../limiter/client.ts'
import { andThen } from '../maybe-async.ts'
import { parsePolicy, type PolicyOptions } from '../options/policy-options.ts'
import { parsePluginOptions, type ParsedPluginOptions } from '../options/top-level.ts'
import { DEFAULT_MAX_KEYS } from '../stores/memory/counters.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { RedisStore } from '../stores/redis/redis-store.ts'
import type { HeaderNames, Extras } from './extras.ts'
import { OptionSorter, type Options, type Sorted } from './options.ts'

const DEFAULT_MAX = 1000
const MOST_KEYS = 8_000_000
const PENALTIES = ['ban', 'continueExceeding', 'exponentialBackoff'] as const

type Switches = HeaderSwitches & { 'retry-after'?: boolean }

export class Translation implements InlineReader {
  /** What the main entry would have been given. */
  readonly options: PluginOptions
  readonly parsed: ParsedPluginOptions
  readonly #sorter: OptionSorter
  readonly #top: Sorted
  readonly #registration: Registration

  constructor (app: FastifyInstance, given: Options, registration: Registration) {
    this.#sorter = new OptionSorter(message => app.log.warn(`fastify-limiter: ${message}`))
    this.#registration = registration
    const { theirs, ours } = this.#top = this.#sorter.sort(given, 'options', 'top')
    // `max` is spelt out, or adding `policies` would take the default limit away.
    const options = { max: DEFAULT_MAX, ...theirs.enableDraftSpec && { headers: 'draft-6' }, ...ours } as PluginOptions
    const parsed = parsePluginOptions(options)
    this.options = { ...options, store: storeOf(app, options, theirs) }
    const topLevel = parsed.topLevel && this.#translate(parsed.topLevel, { theirs: {}, ours: {} })
    if (topLevel !== undefined) assertPenaltiesApply(theirs, parsed.topLevel!, 'options')
    this.parsed = { ...parsed, topLevel }
  }

  parseInline (options: Options, path: string): PolicyOptions {
    const own = this.#sorter.sort(options, path, 'inline')
    const policy = parsePolicy(own.ours, path, this.parsed.inline)
    assertPenaltiesApply(own.theirs, policy, path)
    return this.#translate(policy, own)
  }

  /** Upstream, a HEAD route has a budget of its own, and so has each registration that covers a route. */
  budgetName (route: Route): string {
    const { overlapping, label } = this.#registration
    const name = route.method === 'HEAD' ? budgetName(route).replace('GET', 'HEAD') : budgetName(route)
    return overlapping.length > 0 ? `${name} in ${label}` : name
  }

  #translate (policy: PolicyOptions, own: Sorted): PolicyOptions {
    const { allowList, headers } = { ...this.#top.ours, ...own.ours }
    const extras = this.#extrasOf(policy, own, headers !== undefined)
    const { groupId } = own.theirs
    const { timeWindow } = policy
    return {
      ...policy,
      extras,
      errorResponseBuilder: undefined,
      headers: extras.admittedHeaders === undefined ? policy.headers : false,
      // Upstream, a list holds keys, not ranges, and is read anew for each request.
      allowList: Array.isArray(allowList) ? (_request, key) => allowList.includes(key) : policy.allowList,
      keyGenerator: groupId ? groupedKeys(policy, groupId) : policy.keyGenerator,
      // With a function for `timeWindow`, the lockout starts at 1 ms, and `Penalties` extends it to the window.
      block: extras.growth === undefined
        ? policy.block
        : { duration: typeof timeWindow === 'function' ? 1 : timeWindow!, extend: true }
    }
  }

  #extrasOf (policy: PolicyOptions, own: Sorted, hasOwnHeaders: boolean): Extras {
    const top = this.#top.theirs
    const theirs = { ...top, ...own.theirs }
    const penalties = obstacleToPenalties(policy) === undefined ? theirs : {}
    const { ban = -1, continueExceeding, exponentialBackoff } = penalties

    // The top level's switches turn headers off, whereas a route's list all that it sends.
    const shownBy = (option: 'addHeaders' | 'addHeadersOnExceeding') => (name: string): boolean => {
      const [wide, narrow] = [top[option], own.theirs[option]] as Array<Switches | undefined>
      return narrow === undefined ? wide?.[name as keyof Switches] !== false : narrow[name as keyof Switches] === true
    }
    const prefix = top.enableDraftSpec ? 'ratelimit-' : 'x-ratelimit-'
    const isUsual = !top.enableDraftSpec && !theirs.addHeaders && !theirs.addHeadersOnExceeding &&
      this.#registration.overlapping.length === 0

    return {
      admittedHeaders: hasOwnHeaders || isUsual ? undefined : headerNames(prefix, shownBy('addHeadersOnExceeding')),
      refusedHeaders: hasOwnHeaders ? undefined : headerNames(prefix, shownBy('addHeaders')),
      sendsRetryAfter: shownBy('addHeaders')('retry-after'),
      ban: ban < 0 ? Infinity : ban,
      growth: continueExceeding ? 1 : exponentialBackoff ? 2 : undefined,
      onExceeding: theirs.onExceeding,
      onExceeded: theirs.onExceeded,
      onBanReach: theirs.onBanReach,
      errorResponseBuilder: policy.errorResponseBuilder as Extras['errorResponseBuilder']
    }
  }
}

function headerNames (prefix: string, isShown: (name: string) => boolean): HeaderNames {
  const nameOf = (figure: string): string | undefined => isShown(prefix + figure) ? prefix + figure : undefined
  return { limit: nameOf('limit'), remaining: nameOf('remaining'), reset: nameOf('reset') }
}

/** Upstream's penalties count single requests in a fixed window. */
function obstacleToPenalties (policy: PolicyOptions): string | undefined {
  if (policy.algorithm !== 'fixed-window') return `algorithm '${policy.algorithm}'`
  return ['block', 'queue', 'cost'].find(field => policy[field] !== undefined)
}

function assertPenaltiesApply (theirs: Sorted['theirs'], policy: PolicyOptions, path: string): void {
  const penalty = PENALTIES.find(name => ![undefined, false, -1].includes(theirs[name]))
  const obstacle = obstacleToPenalties(policy)
  if (penalty === undefined || obstacle === undefined) return
  throw new LimiterError('INVALID_OPTION', `${path}.${penalty} does not work with ${obstacle}. Use block in its place.`)
}

/** A key that is empty or no key at all stays as it is, so that it is treated as it would be without a group. */
function groupedKeys ({ keyGenerator, ipv6Subnet }: PolicyOptions, groupId: string): PolicyOptions['keyGenerator'] {
  if (keyGenerator === undefined) return ({ ip }) => ip && normalizeIP(ip, ipv6Subnet) + groupId
  return request => andThen(keyGenerator(request), key => keyText(key) ? `${key}${groupId}` : key)
}

function storeOf (app: FastifyInstance, options: PluginOptions, theirs: Sorted['theirs']): PluginOptions['store'] {
  const { nameSpace, cache = 0 } = theirs
  if (typeof options.store === 'object') return options.store
  const client = redisOf(app, options)
  // Redis Cluster would read braces as a hash tag, and put all keys in one slot.
  if (client !== undefined) return new RedisStore({ client, prefix: nameSpace?.replace(/[{}]/g, encodeURIComponent) })
  // Upstream, `cache` is the room of one route. Here all share a store, so a small one must not shrink it.
  return new MemoryStore({ maxKeys: Math.min(MOST_KEYS, Math.max(cache, DEFAULT_MAX_KEYS)) })
}
