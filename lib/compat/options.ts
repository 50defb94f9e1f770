// Sorts what the user wrote into upstream's options and ours.
import { parse } from '@lukeed/ms'
import type { CompatFields } from '../../types/compat.ts'
import { andThen } from '../maybe-async.ts'
import { withoutNoise } from '../numbers.ts'
import { didYouMean } from '../options/hints.ts'
import { anObject, POLICY_FIELDS } from '../options/policy-options.ts'
import { httpSettings, sharedSettings } from '../options/policy-schemas.ts'
import { isStrayPrefix, pluginFields } from '../options/top-level.ts'
import { isPlainObject, pathTo, validate, type Options } from '../options/validate.ts'
import { boolean, callback, fieldsOf, refined, text, wholeNumber } from '../schema.ts'

export interface Sorted {
  /** Upstream's own, already checked. */
  readonly theirs: CompatFields & { nameSpace?: string }
  /** In the main entry's form, and yet to be checked. */
  readonly ours: Options
}

const anyText = text('text', /^/)
const switches = refined(
  'an object with true or false for each header',
  value => isPlainObject(value) &&
    Object.values(value).every(shown => ['undefined', 'boolean'].includes(typeof shown))
)

const theirFields = {
  // -1 is upstream's word for no ban.
  ban: wholeNumber(-1),
  skipOnError: boolean,
  continueExceeding: boolean,
  exponentialBackoff: boolean,
  groupId: anyText,
  cache: wholeNumber(0),
  enableDraftSpec: boolean,
  addHeaders: switches,
  addHeadersOnExceeding: switches,
  onExceeding: callback,
  onExceeded: callback,
  onBanReach: callback
}

const LEVELS = {
  inline: {
    fields: theirFields,
    ourNames: [...POLICY_FIELDS, ...Object.keys({ ...sharedSettings, ...httpSettings }), 'store']
  },
  top: { fields: { ...theirFields, nameSpace: anyText }, ourNames: Object.keys(pluginFields) }
}

/** Fastify hands its own options to every plugin. */
const isFastifys = (name: string, value: unknown) =>
  name === 'logLevel' || name === 'logSerializers' || (name === 'prefix' && !isStrayPrefix(value))

const truncated = (value: unknown): unknown =>
  typeof value === 'number' && value > 0 ? Math.trunc(withoutNoise(value)) : value

/** Upstream reads `'60'` as milliseconds and `'1M'` as a minute, which the main entry finds too easy to misread. */
function asMilliseconds (value: unknown): unknown {
  if (typeof value === 'function') return (...given: unknown[]) => andThen(value(...given), asMilliseconds)
  return truncated(typeof value === 'string' && /^[\d.]+ *M?$/.test(value) ? parse(value) ?? value : value)
}

const nullIfFalse = (value: unknown): unknown => value === false ? null : value

/** For values that work upstream, but that the main entry would refuse. */
const CONVERSIONS: Record<string, ((value: unknown) => unknown) | undefined> = {
  max: truncated,
  timeWindow: asMilliseconds,
  ban: truncated,
  ipv6Subnet: truncated,
  allowList: nullIfFalse,
  redis: nullIfFalse
}

/** Upstream ignores an unknown option, so it is no error. `warn` hears of each. */
export function sortOptions (
  options: Options, path: string, level: keyof typeof LEVELS, warn: (name: string, message: string) => void
): Sorted {
  validate(anObject, options, path)
  const { fields, ourNames } = LEVELS[level]
  const theirNames = Object.keys(fields)
  const theirs = validate<Sorted['theirs']>(fieldsOf(fields), read(options, theirNames), path)

  const known = [...theirNames, ...ourNames]
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || known.includes(name) || isFastifys(name, value)) continue
    warn(name, `${pathTo(path, name)} is not an option there, and is ignored.${didYouMean(name, known)}`)
  }

  const ours = read(options, ourNames)
  if (theirs.skipOnError !== undefined) ours.onStoreError ??= theirs.skipOnError ? 'allow' : 'reject'
  if (typeof ours.store === 'function') {
    // `translate` builds the top level's class.
    delete ours.store
    if (level === 'inline') warn('store', `${path}.store is ignored, since only the top level takes a class.`)
  }
  return { theirs, ours }
}

/** Leaves out what is `undefined` or `null`, but for the `null` that turns an inherited `allowList` off. */
function read (options: Options, names: string[]): Options {
  return Object.fromEntries(names.flatMap(name => {
    const value = options[name]
    if (value === undefined || (value === null && name !== 'allowList')) return []
    return [[name, CONVERSIONS[name] ? CONVERSIONS[name](value) : value]]
  }))
}
