// Turns upstream's options into policies.
import type { FastifyInstance } from 'fastify'
import type { FastifyRateLimitStoreCtor, RateLimitOptions } from '../../types/compat.ts'
import { normalizeIP } from '../addresses.ts'
import { toMilliseconds } from '../duration.ts'
import { invalidOption } from '../errors.ts'
import { readClientIp, type ClientIp } from '../http/client-address.ts'
import { DRAFT_6, X_RATELIMIT, type HeaderNames } from '../http/headers.ts'
import { asWritten, inlineName } from '../http/inline-policy.ts'
import type { Setup } from '../http/planner.ts'
import { registerScope } from '../http/registration.ts'
import { keyText, type Client } from '../limiter/client.ts'
import type { Policy } from '../limiter/policy.ts'
import { storeFinder } from '../limiter/stores.ts'
import { andThen } from '../maybe-async.ts'
import { clamp } from '../numbers.ts'
import { parsePolicy, type PolicyOptions } from '../options/policy-options.ts'
import { parsePluginOptions } from '../options/top-level.ts'
import type { Options } from '../options/validate.ts'
import { DEFAULT_MAX_KEYS } from '../stores/memory/counters.ts'
import { sortOptions, type Sorted } from './options.ts'
import { ClassStore } from './store-class.ts'

const DEFAULT_MAX = 1000
const MOST_KEYS = 8_000_000
const PENALTIES = ['ban', 'continueExceeding', 'exponentialBackoff'] as const

/** What a policy in upstream's form does beyond what our own options can say. */
interface Extras extends Pick<RateLimitOptions, 'onExceeding' | 'onExceeded' | 'onBanReach' | 'errorResponseBuilder'> {
  /** `false` where the gate's headers are the right ones. */
  readonly admittedHeaders: HeaderNames | false
  readonly refusedHeaders: HeaderNames | false
  readonly sendsRetryAfter: boolean
  /** Refusals before the ban, or `Infinity`. */
  readonly ban: number
  /** How each refusal multiplies the wait, which it then starts again. `undefined` if it leaves the wait alone. */
  readonly growth: 1 | 2 | undefined
  /** Whether we may charge a refusal to the window. A store class counts refusals itself. */
  readonly chargesRefusals: boolean
}

/** `undefined` for a named policy, which answers as it does in the main entry. Take callbacks from the client. */
export const extrasOf = ({ options }: Policy | Client) => options.extras as Extras | undefined

/** The options for a `rateLimit()` that has none, where `global: false` has left the top level without a policy. */
export const TOP_LEVEL = {}

/** `scopeLabel` tells this registration from every other, even from one whose top level shares its `label`. */
export function translate (app: FastifyInstance, given: Options): Setup & { scopeLabel: string } {
  const warnedOf = new Set<string>()
  function warn (name: string, message: string): void {
    if (!warnedOf.has(name)) app.log.warn(`fastify-limiter: ${message}`)
    warnedOf.add(name)
  }

  const top = sortOptions(given, 'options', 'top', warn)
  const { label: scopeLabel, topLabel, isNested } = registerScope(app, asWritten(top))
  const { enableDraftSpec, nameSpace, cache = 0 } = top.theirs
  // `max` is spelt out, or adding `policies` would take the default limit away.
  const parsed = parsePluginOptions({ max: DEFAULT_MAX, ...enableDraftSpec && { headers: 'draft-6' }, ...top.ours })
  const { settings, named, inline } = parsed
  const StoreClass = typeof given.store === 'function' && given.store as FastifyRateLimitStoreCtor
  const root = StoreClass && new ClassStore(new StoreClass(optionsForClass(given, inline.defaults)))
  if (root) {
    settings.store = root
    if (settings.overrides || [...named.values()].some(({ store }) => store === undefined)) {
      throw invalidOption('options.store is a class, which cannot hold overrides or named ' +
        "policies. Give each named policy a store of its own, such as 'redis', or replace the class.")
    }
  }

  /** `own` are the options that were written for this policy, as opposed to the top level's. */
  function translatePolicy (policy: PolicyOptions, path: string, own?: Sorted): PolicyOptions {
    const { allowList, headers } = { ...top.ours, ...own?.ours }
    const theirs = { ...top.theirs, ...own?.theirs }
    const hasClass = policy.store instanceof ClassStore
    // Upstream's penalties and store classes count single requests in a fixed window.
    const obstacle = policy.algorithm === 'fixed-window'
      ? ['block', 'queue', 'cost'].find(field => policy[field] !== undefined)
      : `algorithm '${policy.algorithm}'`
    const penalty = PENALTIES.find(name => ![undefined, false, -1].includes((own ?? top).theirs[name]))
    if (obstacle && (penalty || hasClass)) {
      throw invalidOption(hasClass
        ? `${path} has ${obstacle}, which a store class cannot do. Give it a store of its own, such as 'redis'.`
        : `${path}.${penalty} does not work with ${obstacle}. Use block in its place.`)
    }
    const { ban = -1, continueExceeding, exponentialBackoff } = obstacle ? {} : theirs
    const growth = hasClass ? undefined : continueExceeding ? 1 : exponentialBackoff ? 2 : undefined

    // The top level's switches turn headers off, whereas a route's list all that it sends.
    function sends (option: 'addHeaders' | 'addHeadersOnExceeding', name: string): boolean {
      return (theirs[option] as Record<string, boolean> | undefined)?.[name] ?? !own?.theirs[option]
    }
    const names = enableDraftSpec ? DRAFT_6 : X_RATELIMIT
    // Of nested registrations the last one's headers are sent, where the gate would choose the tightest.
    const isUsual = !enableDraftSpec && !theirs.addHeaders && !theirs.addHeadersOnExceeding && !isNested
    const admittedHeaders = headers === undefined && !isUsual &&
      names.map(name => sends('addHeadersOnExceeding', name) && name)
    const extras: Extras = {
      ...theirs,
      admittedHeaders,
      refusedHeaders: headers === undefined && names.map(name => sends('addHeaders', name) && name),
      sendsRetryAfter: sends('addHeaders', 'retry-after'),
      ban: ban < 0 ? Infinity : ban,
      growth,
      chargesRefusals: !hasClass && !obstacle,
      errorResponseBuilder: policy.errorResponseBuilder as Extras['errorResponseBuilder']
    }
    const { timeWindow } = policy
    const groupId = own?.theirs.groupId
    return {
      ...policy,
      extras,
      errorResponseBuilder: undefined,
      headers: admittedHeaders ? false : policy.headers,
      // Upstream, a list holds keys, not ranges, and is read anew for each request.
      allowList: Array.isArray(allowList) ? (_request, key) => allowList.includes(key) : policy.allowList,
      keyGenerator: groupId ? groupedKeys(policy, groupId, settings.clientIp) : policy.keyGenerator,
      // With a function for `timeWindow`, the lockout starts at 1 ms, and `penalise` extends it to the window.
      block: growth ? { duration: typeof timeWindow === 'function' ? 1 : timeWindow!, extend: true } : policy.block
    }
  }

  const translateTop = (policy: PolicyOptions) =>
    translatePolicy({ ...policy, store: root || undefined }, 'options')

  return {
    ...parsed,
    label: topLabel,
    scopeLabel,
    topLevel: parsed.topLevel && translateTop(parsed.topLevel),
    // Redis Cluster would read braces as a hash tag, and put all keys in one slot.
    // Upstream, `cache` is the room of one route. Here all share a store, so a small one must not shrink it.
    findStore: storeFinder(settings, app, nameSpace?.replace(/[{}]/g, encodeURIComponent),
      clamp(cache, DEFAULT_MAX_KEYS, MOST_KEYS)),

    parseInline (options, path, route) {
      if (options === TOP_LEVEL) return translateTop(parsePolicy(options, path, inline))
      const own = sortOptions(options, path, 'inline', warn)
      const policy = parsePolicy(own.ours, path, inline)
      if (root && policy.store === undefined) {
        const routeInfo = { method: route?.method, url: route?.url, ...route?.options }
        policy.store = new ClassStore(root.instance.child(optionsForClass({ ...given, ...options, routeInfo }, policy)))
      }
      return translatePolicy(policy, path, own)
    },

    /** Upstream, a HEAD route has a budget of its own, and so has each registration that covers a route. */
    inlineName (route) {
      const name = route.method === 'HEAD' ? inlineName(route).replace('GET', 'HEAD') : inlineName(route)
      return isNested ? `${name} in ${scopeLabel}` : name
    }
  }
}

/** A store class is told `max`, and `timeWindow` in milliseconds, even where they were left out. */
const optionsForClass = (written: Options, { max, timeWindow }: Options) =>
  ({ ...written, max, timeWindow: typeof timeWindow === 'string' ? toMilliseconds(timeWindow) : timeWindow }) as never

/** A key that is empty or no key at all stays as it is, so that it is treated as it would be without a group. */
function groupedKeys (policy: PolicyOptions, groupId: string, clientIp: ClientIp): PolicyOptions['keyGenerator'] {
  const keyGenerator = policy.keyGenerator ??
    (request => normalizeIP(readClientIp(clientIp, request) ?? request.ip ?? '', policy.ipv6Subnet))
  return request => andThen(keyGenerator(request), key => keyText(key) ? `${key}${groupId}` : key)
}
