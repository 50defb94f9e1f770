// Fields of a policy that may be functions of the request.
import type { MaybePromise } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import { isPromise } from '../maybe-async.ts'
import { validate } from '../options/validate.ts'
import type { Schema } from '../schema.ts'
import type { Client } from './client.ts'

/** Gives a field's setting as it is, or else calls it for the client and checks the result. */
export type Reader<Value> = (setting: unknown, client: Client) => MaybePromise<Value>

/** `schema` is that of the function's result. */
export function readerOf<Value> (policy: string, field: string, schema: Schema): Reader<Value> {
  const where = `${field} in policy '${policy}'`
  const { minimum = Infinity, maximum = -Infinity } = schema
  let lastResult: unknown = Symbol('none')
  let lastValue: unknown

  // The schema itself is too slow for each request, so it judges only what is neither a count nor a repeat.
  function checked (result: unknown): Value {
    const isCount = Number.isInteger(result) && (result as number) >= minimum && (result as number) <= maximum
    if (isCount) return result as Value
    if (result !== lastResult) {
      lastValue = validate(schema, result, `the result of ${where}`, 'INVALID_RESULT') ?? undefined
      lastResult = result
    }
    return (lastValue instanceof Date ? lastValue.getTime() : lastValue) as Value
  }

  function explained (error: unknown, request: unknown): unknown {
    if (request !== undefined || !(error instanceof TypeError)) return error
    const message = `${where} failed without a request. Pass { request } to the call.`
    return new LimiterError('NEEDS_REQUEST', message, { cause: error })
  }

  return (setting, { request, given }) => {
    if (typeof setting !== 'function') return setting as Value
    try {
      const result = setting(request, given)
      if (!isPromise(result)) return checked(result)
      return Promise.resolve(result).then(checked, error => { throw explained(error, request) })
    } catch (error) {
      throw explained(error, request)
    }
  }
}
