import type { LimiterOptions, PluginOptions } from '../../types/options.ts'
import { max, timeWindow } from '../algorithms/fields.ts'
import { LimiterError, show } from '../errors.ts'
import {
  anything, boolean, callback, duration, either, fieldsOf, hasMethod, nothing, oneOf, refined, text, wholeNumber,
  type Schema
} from '../schema.ts'
import {
  limiterStore, parseNamedPolicies, parsePolicy, pluginStore, POLICY_FIELDS, type PolicyContext, type PolicyOptions
} from './policy-options.ts'
import { httpSettings, sharedSettings } from './policy-schemas.ts'
import { rejectReplacedOptions } from './replaced-options.ts'
import { isRedisClient, redisClient } from './store-schemas.ts'
import { isPlainObject, validate, type Checked } from './validate.ts'

type Options = Record<string, unknown>

export const DEFAULT_POLICY = 'default'

const TOP_LEVEL_POLICY = [...POLICY_FIELDS, 'keyGenerator']

const headerName = text("a header's name, such as 'cf-connecting-ip'", /^[\w-]+$/)

const limiterSettings = {
  mode: oneOf('enforce', 'dry-run', 'off'),
  policies: anything,
  redis: either(redisClient, nothing),
  maxWaiting: wholeNumber(0),
  drainTime: either({ ...wholeNumber(0, 0), description: '0' }, duration),
  overrides: boolean,
  ...sharedSettings
}

const limiterSchema = fieldsOf({
  ...limiterSettings,
  store: limiterStore,
  logger: refined(
    'a logger with info, warn and error',
    value => ['info', 'warn', 'error'].every(level => hasMethod(value, level))
  )
})

const pluginSchema = fieldsOf({
  ...limiterSettings,
  ...httpSettings,
  ...Object.fromEntries(POLICY_FIELDS.map(field => [field, anything])),
  max,
  timeWindow,
  store: pluginStore,
  clientIp: either(headerName, callback),
  always: anything,
  defaultPolicy: anything,
  global: boolean,
  // Fastify's own, which every plugin is handed.
  prefix: anything,
  logLevel: anything,
  logSerializers: anything
})

const invalid = (message: string): LimiterError => new LimiterError('INVALID_OPTION', message)
const pick = (options: Options, names: string[]): Options =>
  Object.fromEntries(names.map(name => [name, options[name]]))

function check (schema: Schema, options: unknown): Options {
  if (isPlainObject(options)) {
    rejectReplacedOptions(options, 'options')
    if (isRedisClient(options.store)) {
      throw invalid('options.store is a Redis client, but must be a store. Write redis: client.')
    }
  }
  const checked = validate<Options>(schema, options, 'options')
  if (checked.redis && checked.store !== undefined && checked.store !== 'redis') {
    throw invalid(`options.store is ${show(checked.store)}, but options.redis names a store too. Remove one.`)
  }
  return checked
}

export interface ParsedLimiterOptions {
  /** The top level, with text converted. */
  readonly settings: Checked<LimiterOptions>
  readonly named: Map<string, PolicyOptions>
}

export function parseLimiterOptions (value: unknown): ParsedLimiterOptions & Map<string, PolicyOptions> {
  const options = check(limiterSchema, value)
  const defaults = pick(options, Object.keys(sharedSettings))
  const named = parseNamedPolicies(options.policies, 'options.policies', { http: false, defaults })
  return Object.assign(named, { settings: options as unknown as Checked<LimiterOptions>, named })
}

export interface ParsedPluginOptions {
  /** The top level, with text converted. */
  readonly settings: Checked<PluginOptions>
  readonly named: Map<string, PolicyOptions>
  /** The policy that the top-level fields form, if they do. */
  readonly topLevel: PolicyOptions | undefined
  readonly inline: PolicyContext
}

export function parsePluginOptions (value: unknown): ParsedPluginOptions {
  const options = check(pluginSchema, value)
  rejectKeyPrefix(options)
  const settings = options as Checked<PluginOptions>

  const defaults = pick(options, Object.keys({ ...sharedSettings, ...httpSettings }))
  const inline = {
    http: true,
    defaults: { ...defaults, max: options.max ?? 1000, timeWindow: options.timeWindow ?? '1 minute' }
  }
  const { policies = {} } = options
  const named = parseNamedPolicies(policies, 'options.policies', { http: true, defaults })

  const whyNoDefault = explainNoDefault(options)
  if (whyNoDefault !== undefined) {
    const unused = POLICY_FIELDS.find(field => options[field] !== undefined && !(field in inline.defaults))
    if (unused === undefined) return { settings, named, topLevel: undefined, inline }
    throw invalid(`options.${unused} is ${show(options[unused])}, but the top level forms no policy, ` +
      `since ${whyNoDefault}. Move it into a policy.`)
  }
  if ([...named.keys()].some(name => name.toLowerCase() === DEFAULT_POLICY)) {
    throw invalid(`options.policies has a '${DEFAULT_POLICY}', which is the name of the policy that options.max ` +
      'forms. Rename it, or set defaultPolicy.')
  }
  return { settings, named, topLevel: parsePolicy(pick(options, TOP_LEVEL_POLICY), 'options', inline), inline }
}

/** `prefix` is Fastify's own, for URLs. Apps that took it for the store's would share their budgets. */
function rejectKeyPrefix ({ prefix, redis, store }: Options): void {
  if (!(redis || store === 'redis') || typeof prefix !== 'string' || /^(\/|$)/.test(prefix)) return
  throw invalid(
    `options.prefix is ${show(prefix)}, but does not name Redis keys. Write store: new RedisStore({ client, prefix }).`)
}

function explainNoDefault (options: Options): string | undefined {
  if (options.global === false) return 'global is false'
  if (options.defaultPolicy !== undefined) return 'defaultPolicy is set'
  if (options.policies !== undefined && options.max === undefined) return 'it has policies but no max'
}
