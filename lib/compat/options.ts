// Sorts what the user wrote into upstream's options and ours.
import { parse } from '@lukeed/ms'
import type { CompatFields } from '../../types/compat.ts'
import { andThen } from '../maybe-async.ts'
import { withoutNoise } from '../numbers.ts'
import { didYouMean } from '../options/hints.ts'
import { POLICY_FIELDS } from '../options/policy-options.ts'
import { httpSettings, sharedSettings } from '../options/policy-schemas.ts'
import { isPlainObject, pathTo, validate } from '../options/validate.ts'
import { boolean, callback, fieldsOf, refined, wholeNumber } from '../schema.ts'

export type Options = Record<string, unknown>

export interface Sorted {
  /** Checked. */
  readonly theirs: CompatFields & { nameSpace?: string }
  /** In the main entry's form, and yet to be checked. */
  readonly ours: Options
}

const text = refined('text', value => typeof value === 'string')
const switches = refined(
  'an object with true or false for each header',
  value => isPlainObject(value) && Object.values(value).every(shown => shown === undefined || shown === !!shown)
)

const theirFields = {
  // -1 is upstream's word for no ban.
  ban: wholeNumber(-1),
  skipOnError: boolean,
  continueExceeding: boolean,
  exponentialBackoff: boolean,
  groupId: text,
  cache: wholeNumber(0),
  enableDraftSpec: boolean,
  addHeaders: switches,
  addHeadersOnExceeding: switches,
  onExceeding: callback,
  onExceeded: callback,
  onBanReach: callback
}

// `store` is among them so that a constructor is an error wherever it stands.
const ourFields = [...POLICY_FIELDS, ...Object.keys({ ...sharedSettings, ...httpSettings }), 'store']

const LEVELS = {
  inline: { schema: fieldsOf(theirFields), ourNames: ourFields },
  top: {
    schema: fieldsOf({ ...theirFields, nameSpace: text }),
    ourNames: [
      ...ourFields, 'global', 'redis', 'policies', 'always', 'defaultPolicy', 'maxWaiting', 'drainTime', 'overrides'
    ]
  }
}

/** Fastify hands its own options to every plugin. A `prefix` that is no path was meant for something else. */
const isFastifys = (name: string, value: unknown): boolean =>
  name === 'logLevel' || name === 'logSerializers' || (name === 'prefix' && /^(\/|$)/.test(String(value)))

const truncated = (value: unknown): unknown =>
  typeof value === 'number' && value > 0 ? Math.trunc(withoutNoise(value) as number) : value

const asMilliseconds = (value: unknown): unknown =>
  truncated(typeof value === 'string' && /^[\d.]+$/.test(value) ? parse(value) ?? value : value)

/** Upstream does arithmetic on what a function gives, so digits from a header or a database work in it. */
const asCount = (value: unknown): unknown =>
  truncated(typeof value === 'string' && /^\d+$/.test(value) ? Number(value) : value)

function withResult (value: unknown, convert: (result: unknown) => unknown): unknown {
  const call = value as (request: unknown, key: unknown) => unknown
  return (request: unknown, key: unknown) => andThen(call(request, key), convert)
}

/** Values that work in upstream, but that the main entry would refuse. */
const CONVERSIONS: Record<string, ((value: unknown) => unknown) | undefined> = {
  max: value => typeof value === 'function' ? withResult(value, asCount) : truncated(value),
  timeWindow: value => typeof value === 'function' ? withResult(value, asMilliseconds) : asMilliseconds(value),
  ban: truncated,
  ipv6Subnet: truncated,
  allowList: value => value === false ? null : value,
  redis: value => value === false ? null : value
}

export class OptionSorter {
  readonly #warn: (message: string) => void
  readonly #warnedOf = new Set<string>()

  constructor (warn: (message: string) => void) {
    this.#warn = warn
  }

  sort (options: Options, path: string, level: keyof typeof LEVELS): Sorted {
    validate(refined('an object', isPlainObject), options, path)
    const { schema, ourNames } = LEVELS[level]
    const theirNames = Object.keys(schema.properties!)
    const theirs = read(options, theirNames)
    validate(schema, theirs, path)

    const known = [...theirNames, ...ourNames]
    for (const [name, value] of Object.entries(options)) {
      if (value === undefined || known.includes(name) || isFastifys(name, value) || this.#warnedOf.has(name)) continue
      this.#warnedOf.add(name)
      this.#warn(`${pathTo(path, name)} is not an option there, and is ignored.${didYouMean(name, known)}`)
    }

    const ours = read(options, ourNames)
    if (theirs.skipOnError !== undefined) ours.onStoreError ??= theirs.skipOnError ? 'allow' : 'reject'
    return { theirs, ours }
  }
}

/** Leaves out what is `undefined` or `null`, but for the `null` that turns an inherited `allowList` off. */
function read (options: Options, names: string[]): Options {
  return Object.fromEntries(names.flatMap(name => {
    const value = options[name]
    if (value === undefined || (value === null && name !== 'allowList')) return []
    return [[name, CONVERSIONS[name] === undefined ? value : CONVERSIONS[name](value)]]
  }))
}
