// Checks the options of the plugin and of createLimiter.
import type { LimiterOptions, PluginOptions } from '../../types/options.ts'
import { max, timeWindow } from '../algorithms/fields.ts'
import { invalidOption, show } from '../errors.ts'
import {
  anything, boolean, callback, duration, either, fieldsOf, hasMethod, nothing, refined, text, wholeNumber,
  type Schema
} from '../schema.ts'
import {
  anObject, parseNamedPolicies, parsePolicy, POLICY_FIELDS, type PolicyContext, type PolicyOptions
} from './policy-options.ts'
import { httpSettings, mode, sharedSettings } from './policy-schemas.ts'
import { rejectReplacedOptions } from './replaced-options.ts'
import { limiterStore, pluginStore, redisClient } from './store-schemas.ts'
import { isPlainObject, validate, type Checked, type Options } from './validate.ts'

export const DEFAULT_POLICY = 'default'

const zero = refined('0', value => value === 0, { convert: value => value === '0' ? 0 : value })
const headerName = text("a header's name, such as 'cf-connecting-ip'", /^[\w-]+$/)

const limiterSettings = {
  mode,
  policies: refined('an object of policies by name', isPlainObject),
  redis: either(redisClient, nothing),
  maxWaiting: wholeNumber(0),
  drainTime: either(zero, duration),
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
}, ['policies'])

export const pluginFields = {
  ...limiterSettings,
  ...httpSettings,
  ...Object.fromEntries(POLICY_FIELDS.map(field => [field, anything])),
  max,
  timeWindow,
  store: pluginStore,
  clientIp: either(headerName, callback),
  always: anything,
  defaultPolicy: anything,
  global: boolean
}

/** With Fastify's own options, which every plugin is handed. */
const pluginSchema = fieldsOf({ ...pluginFields, prefix: anything, logLevel: anything, logSerializers: anything })

const pick = (options: Options, names: string[]): Options =>
  Object.fromEntries(names.map(name => [name, options[name]]))

/** `prefix` is Fastify's own option, for URLs. One that is no path was meant for something else. */
export const isStrayPrefix = (prefix: unknown): boolean => typeof prefix === 'string' && /^[^/]/.test(prefix)

/** The usual mistakes come first, since they get a better error than the schema's. */
function check<Settings> (schema: Schema, options: unknown): Settings & Options {
  const given = validate<Options>(anObject, options, 'options')
  const { store, redis, prefix } = given
  rejectReplacedOptions(given, 'options')
  if (redis && store && store !== 'redis') {
    throw invalidOption(`options.store is ${show(store)}, but options.redis names a store too. Remove one.`)
  }
  // Apps that took it for the store's prefix would share their counts.
  if ((redis || store === 'redis') && isStrayPrefix(prefix)) {
    throw invalidOption(`options.prefix is ${show(prefix)}, but does not name Redis keys. ` +
      'Write store: new RedisStore({ client, prefix }).')
  }
  return validate(schema, given, 'options')
}

interface Parsed<Given> {
  /** The top level, with text converted. */
  readonly settings: Checked<Given>
  readonly named: Map<string, PolicyOptions>
}

export function parseLimiterOptions (options: unknown): Parsed<LimiterOptions> {
  const settings = check<Checked<LimiterOptions>>(limiterSchema, options)
  const defaults = pick(settings, Object.keys(sharedSettings))
  return { settings, named: parseNamedPolicies(settings.policies, { http: false, defaults }) }
}

export interface ParsedPluginOptions extends Parsed<PluginOptions> {
  /** The policy that the top-level fields form, if they do. */
  readonly topLevel?: PolicyOptions
  readonly inline: PolicyContext
}

export function parsePluginOptions (options: unknown): ParsedPluginOptions {
  const settings = check<Checked<PluginOptions>>(pluginSchema, options)
  const { policies = {}, max = 1000, timeWindow = '1 minute' } = settings
  const defaults = pick(settings, Object.keys({ ...sharedSettings, ...httpSettings }))
  const named = parseNamedPolicies(policies, { http: true, defaults })
  const inline = { http: true, defaults: { ...defaults, max, timeWindow } }

  if (settings.global === false || 'defaultPolicy' in settings || ('policies' in settings && !('max' in settings))) {
    const unused = POLICY_FIELDS.find(field => field in settings && !(field in inline.defaults))
    if (!unused) return { settings, named, inline }
    throw invalidOption(`options.${unused} is ${show(settings[unused])}, but the top level forms no policy ` +
      'with global: false, a defaultPolicy, or policies but no max. Move it into a policy.')
  }
  if (Object.keys(policies).some(name => name.toLowerCase() === DEFAULT_POLICY)) {
    throw invalidOption("options.policies has a 'default', which is the name of the policy that options.max forms. " +
      'Rename it, or set defaultPolicy.')
  }
  const topLevel = parsePolicy(pick(settings, [...POLICY_FIELDS, 'keyGenerator']), 'options', inline)
  return { settings, named, topLevel, inline }
}
