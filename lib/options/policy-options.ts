import * as Type from 'typebox/type'
import type {
  BlockOptions, Duration, Dynamic, HttpSettings, Policy, QueueOptions, SharedSettings
} from '../../types/policy.ts'
import { algorithms } from '../algorithms/registry.ts'
import { toMilliseconds } from '../duration.ts'
import { LimiterError, show } from '../errors.ts'
import { withoutNoise } from '../numbers.ts'
import { anything, fieldsOf, oneOf, type Schema } from '../schema.ts'
import { commonFields, httpSettings, sharedSettings } from './policy-schemas.ts'
import { rejectReplacedOptions } from './replaced-options.ts'
import { isPlainObject, mismatch, pathTo, validate } from './validate.ts'

/** A checked policy, with the top level's defaults filled in. Its algorithm reads the fields not named here. */
export interface PolicyOptions extends SharedSettings<unknown>, HttpSettings {
  [ownField: string]: unknown
  algorithm: string
  max: Dynamic<number, unknown>
  timeWindow?: Dynamic<Duration, unknown>
  cost?: Dynamic<number, unknown>
  queue?: QueueOptions<unknown>
  countWhen?: Policy['countWhen']
  block?: BlockOptions
  dryRun?: boolean
  adaptive?: boolean | { readonly min?: number }
}

export interface PolicyContext {
  /** False for `createLimiter`, where the fields about requests and replies would do nothing. */
  readonly http: boolean
  /** Each applies where the policy's algorithm has that field and the policy leaves it out. */
  readonly defaults: Readonly<Record<string, unknown>>
}

const ALGORITHM_FIELDS = new Set(Object.values(algorithms).flatMap(({ fields }) => Object.keys(fields)))
/** Needed by each algorithm that has them. */
const REQUIRED_FIELDS = ['max', 'timeWindow', 'period']
const TOP_LEVEL_ONLY = new Set(['store', 'redis', 'maxWaiting', 'drainTime', 'global', 'overrides'])

/** The fields that make a policy, as opposed to the settings that all policies share. */
export const POLICY_FIELDS = ['algorithm', ...ALGORITHM_FIELDS, ...Object.keys(commonFields)]

const algorithmName = oneOf(...Object.keys(algorithms))

// Safe in a header, a metric's label and a Redis key.
const policyName = Type.String({
  pattern: '^[A-Za-z0-9][\\w.:-]{0,63}$',
  description: "1 to 64 letters, digits and '_', '-', '.' or ':', starting with a letter or digit"
}) as Schema

const invalid = (message: string): LimiterError => new LimiterError('INVALID_OPTION', message)

export function parsePolicy (value: unknown, path: string, { http, defaults }: PolicyContext): PolicyOptions {
  if (!isPlainObject(value)) throw mismatch(fieldsOf({}), value, path, 'INVALID_OPTION')
  rejectReplacedOptions(value, path)
  // The algorithm picks the schema, since the errors of a union would name no cause.
  const name = (value.algorithm === undefined ? 'fixed-window' : value.algorithm) as string
  validate(algorithmName, name, `${path}.algorithm`)
  rejectForeignFields(value, name, path, http)

  const fields = {
    algorithm: anything, ...algorithms[name].fields, ...commonFields, ...sharedSettings, ...(http && httpSettings)
  }
  const options: Record<string, unknown> = { ...value, algorithm: name }
  // Read one by one, since a spread drops what the object inherits.
  for (const field of Object.keys(fields)) {
    if (field === 'algorithm') continue
    options[field] = withoutNoise(value[field] === undefined ? defaults[field] : value[field])
  }
  validate(fieldsOf(fields, REQUIRED_FIELDS.filter(field => field in fields)), options, path)

  const { allowList, block } = options as Partial<PolicyOptions>
  if (options.adaptive) assertValidMin(options as PolicyOptions, `${path}.adaptive`)
  if (http && value.keyGenerator === undefined) assertNoNeedOfKey(options as PolicyOptions, path)
  // Keys are compared as text, also those that a keyGenerator gives as numbers.
  if (Array.isArray(allowList) && allowList.some(entry => typeof entry === 'number')) {
    options.allowList = allowList.map(String)
  }
  if (block?.maxDuration !== undefined && toMilliseconds(block.maxDuration) < toMilliseconds(block.duration)) {
    throw invalid(`${path}.block.maxDuration is ${show(block.maxDuration)}, but must not be shorter than its duration.`)
  }
  return options as PolicyOptions
}

/** The floor of an adaptive limit. */
export const minOf = ({ adaptive }: PolicyOptions): number => (typeof adaptive === 'object' && adaptive.min) || 1

function assertValidMin (options: PolicyOptions, path: string): void {
  const { adaptive, max } = options
  if (typeof adaptive !== 'object') return
  validate(fieldsOf({ min: anything }), adaptive, path)
  if (typeof max !== 'number' || minOf(options) <= max) return
  throw invalid(`${path}.min is ${minOf(options)}, but must not be above max, which is ${max}.`)
}

/** Shares and a learnt limit work within a key, and would do next to nothing with a key for each address. */
function assertNoNeedOfKey ({ queue, adaptive }: PolicyOptions, path: string): void {
  const field = queue?.fairBy !== undefined ? 'queue.fairBy' : adaptive && 'adaptive'
  if (!field) return
  throw invalid(`${path}.${field} works within one key, but the policy has no keyGenerator of its own. ` +
    "To protect one backend, write keyGenerator: () => 'all' beside it, as in { algorithm: 'concurrency', max: 200, " +
    "adaptive: true, keyGenerator: () => 'all', statusCode: 503, " +
    'queue: { max: 500, fairBy: request => request.tenant.id } }.')
}

function rejectForeignFields (policy: Record<string, unknown>, name: string, path: string, http: boolean): void {
  for (const [field, value] of Object.entries(policy)) {
    if (value === undefined) continue
    const found = `${pathTo(path, field)} is ${show(value)}, but`
    if (TOP_LEVEL_ONLY.has(field)) {
      throw invalid(`${found} that is not set per policy. Move it to the top level of the options.`)
    }
    if (!http && (field === 'countWhen' || Object.hasOwn(httpSettings, field))) {
      throw invalid(`${found} createLimiter sees no requests. Remove it, or register the plugin and use app.limiter.`)
    }
    if (ALGORITHM_FIELDS.has(field) && !(field in algorithms[name].fields)) {
      const owners = Object.values(algorithms).filter(({ fields }) => field in fields).map(owner => `'${owner.name}'`)
      throw invalid(`${found} '${name}' takes no ${field}. Remove it, or set algorithm to ${owners.join(' or ')}.`)
    }
  }
}

export function parseNamedPolicies (
  policies: unknown, path: string, context: PolicyContext
): Map<string, PolicyOptions> {
  if (!isPlainObject(policies)) {
    throw mismatch({ description: 'an object of policies by name' }, policies, path, 'INVALID_OPTION')
  }
  const parsed = new Map<string, PolicyOptions>()
  const namesWithoutCase = new Map<string, string>()

  for (const [name, policy] of Object.entries(policies)) {
    validate(policyName, name, `a name in ${path}`)
    const twin = namesWithoutCase.get(name.toLowerCase())
    if (twin !== undefined) {
      throw invalid(`${path} has both '${twin}' and '${name}', but headers compare names without case. Rename one.`)
    }
    if (context.http && (name === 'reset' || name === 'settle')) {
      throw invalid(
        `${pathTo(path, name)} would hide the method request.rateLimit.${name}. Rename it, as in '${name}-limit'.`)
    }
    namesWithoutCase.set(name.toLowerCase(), name)
    parsed.set(name, parsePolicy(policy, pathTo(path, name), context))
  }
  return parsed
}
