// Checks and converts a value by its schema. Options, arguments and the results of users' functions all come here.
import { Check } from 'typebox/schema'
import { LimiterError, show, showWithoutFields, type ErrorCode } from '../errors.ts'
import { wholeNumber, type Schema } from '../schema.ts'
import { didYouMean } from './hints.ts'

/** An object whose fields are yet to be checked. */
export type Options = Record<string, unknown>

/** Options as `validate` gives them back: a `Numeric` is a number, and a `Flag` a boolean. */
export type Checked<Given> = {
  [Name in keyof Given]: bigint extends Given[Name]
    ? Exclude<Given[Name], string | bigint>
    : boolean extends Given[Name] ? Exclude<Given[Name], string> : Given[Name]
}

/** A `Set`, a `Date` and their like have no fields, and would pass for a policy that leaves all to the defaults. */
export function isPlainObject (value: unknown): value is Options {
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
    : schema.convert?.(value) ?? value
  if (choices.some(choice => choice.check?.(converted) ?? Check(choice, converted))) return converted as Value

  const hint = choices.map(choice => choice.hint?.(value)).find(Boolean)
  const fix = hint ? ` ${hint}` : didYouMean(value, choices.flatMap(choice => choice.enum ?? []))
  const shown = code === 'INVALID_RESULT' ? showWithoutFields(value) : value === undefined ? 'missing' : show(value)
  throw new LimiterError(code, `${path} is ${shown}, but must be ${schema.description}.${fix}`)
}

/** An `undefined` field counts as absent. An inherited one counts as given, as a class's getter is. */
function validateFields (
  { properties = {}, required = [] }: Schema, fields: Options, path: string, code: ErrorCode
): object {
  const names = Object.keys(properties)
  for (const [name, value] of Object.entries(fields)) {
    if (value === undefined || names.includes(name)) continue
    const fix = didYouMean(name, names) || ` The options are: ${names.join(', ')}.`
    throw new LimiterError(code, `${pathTo(path, name)} is not an option (it is set to ${show(value)}).${fix}`)
  }
  const checked: Options = {}
  for (const name of names) {
    if (fields[name] === undefined && !required.includes(name)) continue
    checked[name] = validate(properties[name], fields[name], `${path}.${name}`, code)
  }
  return checked
}

const cost = wholeNumber(0)

/** A cost that code has given. The usual one skips the schema, since this runs for each call. */
export const parseCost = (value: unknown, path: string): number =>
  Number.isSafeInteger(value) && Number(value) > 0 ? Number(value) : validate(cost, value, path, 'INVALID_ARGUMENT')

export const pathTo = (path: string, name: string): string =>
  /^[\w-]{1,64}$/.test(name) ? `${path}.${name}` : `${path}[${show(name)}]`
