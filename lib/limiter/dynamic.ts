// Fields that are functions.
import type { MaybePromise } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import { isPromise } from '../maybe-async.ts'
import { withoutNoise } from '../numbers.ts'
import { monthWarning } from '../options/hints.ts'
import { validate } from '../options/validate.ts'
import type { Schema } from '../schema.ts'
import type { Client } from './client.ts'

export type Dynamic<Value> = (client: Client) => MaybePromise<Value>

/** The policy that a function belongs to. */
export interface FunctionHost {
  readonly name: string
  warn (message: string): void
}

/** Calls a user's function for a client, and holds its result to the field's schema. */
export function checkedCall<Value> (call: unknown, field: string, schema: Schema, host: FunctionHost): Dynamic<Value> {
  const where = `${field} in policy '${host.name}'`
  const { minimum = Infinity, maximum = -Infinity } = schema
  let lastValid: unknown = Symbol('none')

  // The schema itself is too slow for each request, so it judges only what is neither a count nor a repeat.
  function checked (result: unknown): Value {
    const isCount = Number.isInteger(result) && (result as number) >= minimum && (result as number) <= maximum
    if (isCount || result === lastValid || (result === Infinity && field === 'max')) return result as Value
    // A customer may have no subscription yet.
    if (field === 'anchor' && (result ?? undefined) === undefined) return undefined as Value
    const value = field === 'queue.weight' ? result : withoutNoise(result)
    validate(schema, value, `the result of ${where}`, 'INVALID_RESULT')
    const warning = field === 'timeWindow' ? monthWarning(value, `the result of ${where}`) : undefined
    if (warning !== undefined) host.warn(warning)
    return (lastValid = value instanceof Date ? value.getTime() : value) as Value
  }

  function explained (error: unknown, request: unknown): unknown {
    if (request !== undefined || !(error instanceof TypeError)) return error
    const message = `${where} failed without a request. Pass { request } to the call.`
    return new LimiterError('NEEDS_REQUEST', message, { cause: error })
  }

  return ({ request, given }) => {
    try {
      const result = (call as (request: unknown, key: string) => unknown)(request, given)
      if (!isPromise(result)) return checked(result)
      return Promise.resolve(result).then(checked, error => { throw explained(error, request) })
    } catch (error) {
      throw explained(error, request)
    }
  }
}
