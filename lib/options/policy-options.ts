// Checks one policy, and fills in what it inherits.
import type {
  BlockOptions, Duration, Dynamic, HttpSettings, Policy, QueueOptions, SharedSettings
} from '../../types/policy.ts'
import type { Store } from '../../types/store.ts'
import { algorithms } from '../algorithms/registry.ts'
import { toMilliseconds } from '../duration.ts'
import { invalidOption, show } from '../errors.ts'
import { anything, fieldsOf, oneOf, refined, text } from '../schema.ts'
import { commonFields, httpSettings, sharedSettings } from './policy-schemas.ts'
import { rejectReplacedOptions } from './replaced-options.ts'
import { limiterStore, pluginStore } from './store-schemas.ts'
import { isPlainObject, pathTo, validate, type Checked, type Options } from './validate.ts'

/** A checked policy, with the top level's defaults filled in. Its algorithm reads the fields not named here. */
export interface PolicyOptions extends Checked<SharedSettings<unknown> & HttpSettings> {
  [ownField: string]: unknown
  algorithm: string
  max: Dynamic<number, unknown>
  timeWindow?: Dynamic<Duration, unknown>
  cost?: Dynamic<number, unknown>
  queue?: Checked<QueueOptions<unknown>>
  countWhen?: Policy['countWhen']
  block?: Checked<BlockOptions>
  dryRun?: boolean
  adaptive?: boolean | { readonly min?: number }
  /** In place of the limiter's. */
  store?: 'memory' | 'redis' | Store
}

export interface PolicyContext {
  /** False for `createLimiter`, where the fields about requests and replies would do nothing. */
  readonly http: boolean
  /** Each applies where the policy's algorithm has that field and the policy leaves it out. */
  readonly defaults: Readonly<Options>
}

const ALGORITHM_FIELDS = new Set(Object.values(algorithms).flatMap(({ fields }) => Object.keys(fields)))
/** Needed by each algorithm that has them. */
const REQUIRED_FIELDS = ['max', 'timeWindow', 'period']
const TOP_LEVEL_ONLY = ['mode', 'clientIp', 'redis', 'maxWaiting', 'drainTime', 'global', 'overrides']

/** The fields that make a policy, as opposed to the settings that all policies share. */
export const POLICY_FIELDS = ['algorithm', ...ALGORITHM_FIELDS, ...Object.keys(commonFields)]

export const anObject = refined('an object', isPlainObject)
const algorithmName = oneOf(...Object.keys(algorithms))

// Safe in a header, a metric's label and a Redis key.
const policyName = text(
  "1 to 64 letters, digits and '_', '-', '.' or ':', starting with a letter or digit",
  /^[A-Za-z0-9][\w.:-]{0,63}$/
)

export function parsePolicy (policy: unknown, path: string, { http, defaults }: PolicyContext): PolicyOptions {
  const value = validate<Options>(anObject, policy, path)
  rejectReplacedOptions(value, path)
  // The algorithm picks the schema, since the errors of a union would name no cause.
  const { algorithm = 'fixed-window' } = value
  const name = validate<string>(algorithmName, algorithm, `${path}.algorithm`)
  for (const [field, setting] of Object.entries(value)) {
    const why = setting !== undefined && whyForeign(field, name, http)
    if (why) throw invalidOption(`${path}.${field} is ${show(setting)}, but ${why}`)
  }

  const fields = {
    algorithm: anything,
    ...algorithms[name].fields,
    ...commonFields,
    ...sharedSettings,
    ...http && httpSettings,
    store: http ? pluginStore : limiterStore
  }
  const given = { ...value }
  // Read one by one, since a spread drops what the object inherits.
  for (const field of Object.keys(fields)) given[field] = value[field] === undefined ? defaults[field] : value[field]
  const schema = fieldsOf(fields, REQUIRED_FIELDS.filter(field => field in fields))
  const options = validate<PolicyOptions>(schema, { ...given, algorithm }, path)

  const contradiction = contradictionIn(options, value, http)
  if (contradiction) throw invalidOption(`${path}.${contradiction}`)
  return options
}

/** The floor of an adaptive limit. */
export const minOf = ({ adaptive }: PolicyOptions): number => (typeof adaptive === 'object' && adaptive.min) || 1

/** Fields that are right one by one, but wrong together. `written` is the policy without what it inherits. */
function contradictionIn (options: PolicyOptions, written: Options, http: boolean): string | undefined {
  const { max, adaptive, block, queue } = options
  if (typeof adaptive === 'object' && typeof max === 'number' && minOf(options) > max) {
    return `adaptive.min is ${minOf(options)}, but must not be above max, which is ${max}.`
  }
  if (block?.maxDuration && toMilliseconds(block.maxDuration) < toMilliseconds(block.duration)) {
    return `block.maxDuration is ${show(block.maxDuration)}, but must not be shorter than its duration.`
  }
  if (queue?.fairBy && queue.max === 0) {
    return 'queue.max is 0, but fairBy shares only among requests that wait. Raise it, or remove fairBy.'
  }
  // Without Fastify, each call names its own tenant and key.
  if (!http) return
  if (queue?.weight && !queue.fairBy) {
    return "queue.weight is a tenant's share, but nothing names the tenant. Add queue.fairBy."
  }
  const withinKey = queue?.fairBy ? 'queue.fairBy' : adaptive && 'adaptive'
  if (withinKey && written.keyGenerator === undefined) {
    return `${withinKey} works within one key, but the policy has no keyGenerator of its own. ` +
      "To protect one backend, write keyGenerator: () => 'all' beside it."
  }
}

/**
 * Warns of durations such as 10, 60 or 3600, which other limiters read as seconds. The text names no route, so that an
 * inherited value is logged once.
 */
export function policyWarnings ({ timeWindow, block }: PolicyOptions): string[] {
  return Object.entries({ timeWindow, 'block.duration': block?.duration })
    .filter(([, ms]) => typeof ms === 'number' && (ms <= 60 || (ms % 60 === 0 && ms % 500 !== 0)))
    .map(([field, ms]) => `${field} is ${ms}, which means milliseconds. Write '${ms} seconds' or '${ms} ms'.`)
}

/** Why a field that is right elsewhere is wrong in this policy, if it is. */
function whyForeign (field: string, algorithm: string, http: boolean): string | undefined {
  if (TOP_LEVEL_ONLY.includes(field)) return 'that is not set per policy. Move it to the top level of the options.'
  if (!http && (field === 'countWhen' || Object.hasOwn(httpSettings, field))) {
    return 'createLimiter sees no requests. Remove it, or register the plugin and use app.limiter.'
  }
  const owners = Object.keys(algorithms).filter(name => Object.hasOwn(algorithms[name].fields, field))
  if (owners.length > 0 && !owners.includes(algorithm)) {
    return `'${algorithm}' takes no ${field}. Remove it, or set algorithm to '${owners.join("' or '")}'.`
  }
}

export function parseNamedPolicies (policies: object, context: PolicyContext): Map<string, PolicyOptions> {
  const parsed = new Map<string, PolicyOptions>()
  for (const [name, policy] of Object.entries(policies)) {
    validate(policyName, name, 'a name in options.policies')
    const path = pathTo('options.policies', name)
    const twin = [...parsed.keys()].find(other => other.toLowerCase() === name.toLowerCase())
    if (twin) {
      throw invalidOption(
        `options.policies has both '${twin}' and '${name}', but headers compare names without case. Rename one.`)
    }
    if (context.http && (name === 'reset' || name === 'settle')) {
      throw invalidOption(`${path} would hide the method request.rateLimit.${name}. Rename it, as in '${name}-limit'.`)
    }
    parsed.set(name, parsePolicy(policy, path, context))
  }
  return parsed
}
