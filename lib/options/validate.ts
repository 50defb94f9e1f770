import { Check } from 'typebox/schema'
import { LimiterError, show, type ErrorCode } from '../errors.ts'
import { wholeNumber, type Schema } from '../schema.ts'
import { didYouMean, hint } from './hints.ts'

/** Options as `validate` gives them back: a `Numeric` is a number, and a `Flag` a boolean. */
export type Checked<Options> = {
  [Name in keyof Options]: bigint extends Options[Name]
    ? Exclude<Options[Name], string | bigint>
    : boolean extends Options[Name] ? Exclude<Options[Name], string> : Options[Name]
}

const cost = wholeNumber(0)

/** A `Set`, a `Date` and their like have no fields, and would pass for a policy that leaves all to the defaults. */
export function isPlainObject (value: unknown): value is Record<string, unknown> {
  const tag = Object.prototype.toString.call(value)
  return tag === '[object Object]' || tag === '[object Module]'
}

/**
 * Gives the value as its schema converts it, so that `'100'` is 100. Objects and lists are copied, never changed.
 * Throws for the first fault, with its path, the value and the fix.
 */
export function validate<Value = unknown> (
  schema: Schema, value: unknown, path: string, code: ErrorCode = 'INVALID_OPTION'
): Value {
  // Fields and items are checked one by one, so that the error points at the wrong one.
  const choices = schema.anyOf ?? [schema]
  const object = choices.find(({ properties }) => properties)
  if (object && isPlainObject(value)) return validateFields(object, value, path, code) as Value
  const items = choices.find(({ items }) => items)?.items
  const converted = items && Array.isArray(value)
    ? Array.from(value, (item, index) => validate(items, item, `${path}[${index}]`, code))
    : schema.convert ? schema.convert(value) : value
  if (choices.some(choice => choice !== object && Check(choice, converted))) return converted as Value
  throw mismatch(schema, value, path, code)
}

/** An `undefined` field counts as absent. An inherited one counts too, as a getter of a class is. */
function validateFields (schema: Schema, fields: Record<string, unknown>, path: string, code: ErrorCode): object {
  const { properties = {}, required = [] } = schema
  const names = Object.keys(properties)
  const unknown = Object.keys(fields).find(name => fields[name] !== undefined && !names.includes(name))
  if (unknown !== undefined) {
    const fix = didYouMean(unknown, names) || ` The options are: ${names.join(', ')}.`
    throw new LimiterError(code, `${pathTo(path, unknown)} is not an option (it is set to ${show(fields[unknown])}).${fix}`)
  }
  const checked: Record<string, unknown> = {}
  for (const name of names) {
    if (fields[name] === undefined && !required.includes(name)) continue
    checked[name] = validate(properties[name], fields[name], pathTo(path, name), code)
  }
  return checked
}

/** A cost that code has given. The usual one skips the schema, since this runs for each call. */
export const parseCost = (value: unknown, path: string, code: ErrorCode = 'INVALID_ARGUMENT'): number =>
  Number.isSafeInteger(value) && (value as number) > 0 ? value as number : validate(cost, value, path, code)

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
