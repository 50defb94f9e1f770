// The calls that change limits while the app runs.
import type { OverrideOptions, OverrideTarget } from '../../../types/limiter.ts'
import { invalidArgument, LimiterError } from '../../errors.ts'
import { compareText } from '../../numbers.ts'
import { mode } from '../../options/policy-schemas.ts'
import { anything, fieldsOf, number, valueOfDynamic } from '../../schema.ts'
import { isStoredForm, WHOLE_POLICY } from '../client.ts'
import type { Edit, Overrides } from '../overrides/overrides.ts'
import type { StoredValues } from '../overrides/pages.ts'
import type { Policy } from '../policy.ts'
import {
  clientOf, confirmed, limitFields, parseArgument, parseDuration, policyNamed, type Calls, type Context
} from './arguments.ts'

/** A longer key is listed by its hash, so that a page of overrides stays small. */
const LONGEST_KEY_KEPT = 256

const scale = number('a number from 0 to 1000000', { minimum: 0, maximum: 1_000_000 })
const targetOptions = fieldsOf({ key: anything })
const overrideOptions = fieldsOf({ key: anything, duration: anything })

export function overrideCalls (context: Context): Calls<'override' | 'clearOverride' | 'overrides'> {
  function enabledOverrides (): Overrides {
    if (context.core.overrides) return context.core.overrides
    throw new LimiterError('OVERRIDES_OFF',
      'this call needs overrides: true among the options of the plugin or of createLimiter.')
  }

  return {
    async override (name, given, options = {}) {
      const overrides = enabledOverrides()
      const policy = policyNamed(context, name)
      const schema = fieldsOf({ ...limitFields(policy, valueOfDynamic), scale, mode })
      const values = parseArgument<StoredValues>(schema, given, 'values')
      if (Object.keys(values).length === 0) {
        throw invalidArgument('values is empty, which would change nothing. To end an override, use clearOverride.')
      }
      const { duration } = parseArgument<OverrideOptions>(overrideOptions, options)
      // A customer's id that turned out missing must not change the limit of everybody.
      if ('key' in options && options.key === undefined) {
        throw invalidArgument('options.key is undefined. Give a key, or leave it out to mean all keys.')
      }
      const durationMs = duration === undefined ? undefined : parseDuration(duration, 'options.duration')
      const edit = { ...targetOf(policy, options), values, durationMs }
      await confirmed(`override for policy '${name}'`, overrides.edit(edit))
    },

    async clearOverride (name, options = {}) {
      const overrides = enabledOverrides()
      const edit = targetOf(policyNamed(context, name), parseArgument(targetOptions, options))
      await confirmed(`clearOverride for policy '${name}'`, overrides.edit(edit))
    },

    /** In an outage it gives those that this process goes by. */
    async overrides (name) {
      const overrides = enabledOverrides()
      if (name !== undefined) policyNamed(context, name)
      await overrides.refresh()
      return overrides.replica.live()
        .filter(([policy]) => name === undefined || policy === name)
        .map(([policy, storeKey, values, expiresAt, key = storeKey]) =>
          ({ policy, key: key || undefined, values: { ...values }, expiresAt: expiresAt || undefined }))
        .sort((one, other) => compareText(one.policy, other.policy) || compareText(one.key, other.key))
    }
  }
}

function targetOf (policy: Policy, options: OverrideTarget): Edit {
  if (options.key === undefined) return { policy: policy.name, storeKey: WHOLE_POLICY }
  const { key, storeKey } = clientOf(policy, options.key)
  if (isStoredForm(key)) return { policy: policy.name, storeKey: key }
  return { policy: policy.name, storeKey, key: key.length > LONGEST_KEY_KEPT || key === storeKey ? undefined : key }
}
