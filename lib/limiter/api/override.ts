// The calls that change limits while the app runs.
import * as Type from 'typebox/type'
import type { Override, OverrideOptions, OverrideTarget, OverrideValues } from '../../../types/limiter.ts'
import { LimiterError, show } from '../../errors.ts'
import { withoutNoise } from '../../numbers.ts'
import { isPlainObject, validate } from '../../options/validate.ts'
import { anything, fieldsOf, oneOf, valueOfDynamic, type Schema } from '../../schema.ts'
import { isStoredForm } from '../client.ts'
import type { Edit } from '../overrides/edits.ts'
import type { Overrides } from '../overrides/overrides.ts'
import { WHOLE_POLICY } from '../overrides/table.ts'
import type { Policy } from '../policy.ts'
import {
  clientOf, confirmed, invalidArgument, parseComputedDuration, parseDuration, policyNamed, type Context
} from './arguments.ts'

const LIMITS = ['max', 'timeWindow', 'refill']
/** A longer key is listed by its hash, so that a page of overrides stays small. */
const LONGEST_KEY_KEPT = 256

const scale = Type.Number({ minimum: 0, maximum: 1_000_000, description: 'a number from 0 to 1000000' }) as Schema
const mode = oneOf('enforce', 'dry-run', 'off')
const targetOptions = fieldsOf({ key: anything })
const overrideOptions = fieldsOf({ key: anything, duration: anything })

function overridesOf ({ core }: Context, call: string): Overrides {
  if (core.overrides !== undefined) return core.overrides
  throw new LimiterError('OVERRIDES_OFF',
    `${call} needs overrides: true among the options of the plugin or of createLimiter.`)
}

function targetOf (policy: Policy, options: OverrideTarget): Pick<Edit, 'policy' | 'storeKey' | 'key'> {
  if (options.key === undefined) return { policy: policy.name, storeKey: WHOLE_POLICY, key: undefined }
  const { key, storeKey } = clientOf(policy, options.key)
  if (isStoredForm(key)) return { policy: policy.name, storeKey: key, key }
  return { policy: policy.name, storeKey, key: key.length > LONGEST_KEY_KEPT ? storeKey : key }
}

function parseValues (context: Context, { name, algorithm }: Policy, given: unknown): OverrideValues {
  const values = isPlainObject(given)
    ? Object.fromEntries(Object.entries(given).flatMap(([field, value]) =>
      value === undefined ? [] : [[field, field === 'scale' ? value : withoutNoise(value)]]))
    : given as never
  const foreign = LIMITS.find(field => values?.[field] !== undefined && !(field in algorithm.fields))
  if (foreign !== undefined) {
    const found = `values.${foreign} is ${show(values[foreign])}`
    throw invalidArgument(`${found}, but policy '${name}' is a '${algorithm.name}', which has none.`)
  }
  const ownFields = LIMITS.filter(field => field in algorithm.fields)
  const limits = ownFields.map(field => [field, valueOfDynamic(algorithm.fields[field])])
  validate(fieldsOf({ ...Object.fromEntries(limits), scale, mode }), values, 'values', 'INVALID_ARGUMENT')
  if (Object.keys(values).length === 0) {
    throw invalidArgument('values is empty, which would change nothing. To end an override, use clearOverride.')
  }
  if (values.timeWindow !== undefined) parseDuration(context, values.timeWindow, 'values.timeWindow')
  return values
}

export async function override (
  context: Context, name: unknown, given: unknown, options: OverrideOptions = {}
): Promise<void> {
  const overrides = overridesOf(context, 'override')
  const policy = policyNamed(context, name)
  const values = parseValues(context, policy, given)
  validate(overrideOptions, options, 'options', 'INVALID_ARGUMENT')
  // A customer's id that turned out missing must not change the limit of everybody.
  if ('key' in options && options.key === undefined) {
    throw invalidArgument('options.key is undefined. Give a key, or leave it out to mean all keys.')
  }
  const { duration } = options
  const durationMs = duration === undefined ? undefined : parseComputedDuration(context, duration, 'options.duration')
  const edit = { ...targetOf(policy, options), values, durationMs }
  await confirmed(`override for policy '${policy.name}'`, () => overrides.edit(edit))
}

export async function clearOverride (context: Context, name: unknown, options: OverrideTarget = {}): Promise<void> {
  const overrides = overridesOf(context, 'clearOverride')
  const policy = policyNamed(context, name)
  validate(targetOptions, options, 'options', 'INVALID_ARGUMENT')
  const edit = { ...targetOf(policy, options), values: undefined, durationMs: undefined }
  await confirmed(`clearOverride for policy '${policy.name}'`, () => overrides.edit(edit))
}

/** In an outage it gives those that this process goes by. */
export async function listOverrides (context: Context, name: unknown): Promise<Override[]> {
  const overrides = overridesOf(context, 'overrides')
  if (name !== undefined) policyNamed(context, name)
  await overrides.refresh()
  return [...overrides.replica]
    .filter(([policy]) => name === undefined || policy === name)
    .map(([policy, storeKey, values, expiresAt, key = storeKey]) =>
      ({ policy, key: key || undefined, values: { ...values }, expiresAt: expiresAt || undefined }))
    .sort((one, other) => compare(one.policy, other.policy) || compare(one.key ?? '', other.key ?? ''))
}

const compare = (one: string, other: string): number => one < other ? -1 : Number(one > other)
