// Limits that are functions. Their results are checked by hand, since a schema would be slow for each request.
import type { Duration, Dynamic, MaybePromise } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import { isPromise } from '../maybe-async.ts'
import { isDuration } from '../options/duration.ts'
import { MAX_LOG_LENGTH } from '../options/policy-schemas.ts'
import { duration, wholeNumber } from '../options/schema.ts'
import { mismatch } from '../options/validate.ts'
import { keyForFunctions, type Client } from './bid.ts'
import type { Policy } from './policy.ts'

type Field = 'max' | 'timeWindow' | 'refill' | 'cost'

export function resolve<Value extends Duration> (policy: Policy, field: Field, value: Dynamic<Value, unknown>, client: Client): MaybePromise<Value> {
  if (typeof value !== 'function') return value
  const { request } = client
  try {
    const result = value(request, keyForFunctions(client))
    return isPromise(result)
      ? Promise.resolve(result).then(resolved => checked(policy, field, resolved), error => { throw explained(error, policy, field, request) })
      : checked(policy, field, result)
  } catch (error) {
    throw explained(error, policy, field, request)
  }
}

function checked<Value> (policy: Policy, field: Field, result: Value): Value {
  const minimum = field === 'refill' ? 1 : 0
  const maximum = field === 'max' && policy.options.algorithm === 'sliding-log' ? MAX_LOG_LENGTH : Number.MAX_SAFE_INTEGER
  const valid = field === 'timeWindow'
    ? isDuration(result)
    : typeof result === 'number' && (Number.isInteger(result) ? result >= minimum && result <= maximum : field === 'max' && result === Infinity)
  if (valid) return result
  const schema = field === 'timeWindow' ? duration : wholeNumber(minimum, maximum)
  throw mismatch(schema, result, `the result of ${field} in policy '${policy.name}'`, 'INVALID_RESULT')
}

function explained (error: unknown, policy: Policy, field: Field, request: unknown): unknown {
  if (request !== undefined || !(error instanceof TypeError)) return error
  return new LimiterError('NEEDS_REQUEST', `${field} in policy '${policy.name}' failed without a request. Pass { request } to the call.`, { cause: error })
}
