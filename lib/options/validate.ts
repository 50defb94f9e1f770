import { Check } from 'typebox/schema'
import { LimiterError, show, type ErrorCode } from '../errors.ts'
import { withoutNoise } from '../numbers.ts'
import { wholeNumber, type Schema } from '../schema.ts'
import { didYouMean, hint } from './hints.ts'

const cost = wholeNumber(0)

/** A `Set`, a `Date` and their like have no fields, and would pass for a policy that leaves all to the defaults. */
export function isPlainObject (value: unknown): value is Record<string, unknown> {
  const tag = Object.prototype.toString.call(value)
  return tag === '[object Object]' || tag === '[object Module]'
}

/** Throws for the first fault, with its path, the value and the fix. An `undefined` field counts as absent. */
export function validate (schema: Schema, value: unknown, path: string, code: ErrorCode = 'INVALID_OPTION'): void {
  const { properties, required = [] } = schema
  // So that the error points at the one wrong item of a list.
  const items = schema.anyOf?.find(({ items }) => items)?.items
  if (items !== undefined && Array.isArray(value)) {
    const index = value.findIndex(item => !Check(items, item))
    if (index >= 0) throw mismatch(items, value[index], `${path}[${index}]`, code)
  }
  const fits = properties === undefined ? Check(schema, value) : isPlainObject(value)
  if (!fits) throw mismatch(schema, value, path, code)
  if (properties === undefined) return

  const fields = value as Record<string, unknown>
  const names = Object.keys(properties)
  for (const name of Object.keys(fields)) {
    if (fields[name] === undefined || Object.hasOwn(properties, name)) continue
    const fix = didYouMean(name, names) || ` The options are: ${names.join(', ')}.`
    throw new LimiterError(code, `${pathTo(path, name)} is not an option (it is set to ${show(fields[name])}).${fix}`)
  }
  for (const name of names) {
    if (fields[name] === undefined && !required.includes(name)) continue
    validate(properties[name], fields[name], pathTo(path, name), code)
  }
}

/** A cost as a whole number, without the noise that float arithmetic may have left on it. */
export function parseCost (value: unknown, path: string, code: ErrorCode = 'INVALID_ARGUMENT'): number {
  const whole = withoutNoise(value) as number
  if (Number.isSafeInteger(whole) && whole >= 0) return whole
  throw mismatch(cost, value, path, code)
}

export function mismatch (schema: Schema, value: unknown, path: string, code: ErrorCode): LimiterError {
  const found = code === 'INVALID_RESULT' ? showResult(value) : value === undefined ? 'missing' : show(value)
  return new LimiterError(code, `${path} is ${found}, but must be ${schema.description}.${hint(value, schema)}`)
}

/** An error about a function's result reaches the client, so it must not show the fields of, say, a user. */
const showResult = (value: unknown): string =>
  Array.isArray(value) ? 'an array' : isPlainObject(value) ? 'an object' : show(value)

export function pathTo (path: string, name: string): string {
  return /^[\w-]{1,64}$/.test(name) ? `${path}.${name}` : `${path}[${show(name)}]`
}
