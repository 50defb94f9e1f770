// The schemas that options are built from. Each description completes the sentence "it must be ...".
// Build them only here: the bundle keeps just the parts of TypeBox that these need (scripts/build/bundle.js).
import * as Type from 'typebox/type'
import { durationHint, isDuration } from './duration.ts'
import { withoutNoise } from './numbers.ts'

/** What `validate` reads of a TypeBox schema, with four keywords of our own. */
export interface Schema {
  readonly description?: string
  readonly minimum?: number
  readonly exclusiveMinimum?: number
  readonly maximum?: number
  readonly properties?: Readonly<Record<string, Schema>>
  readonly required?: readonly string[]
  readonly items?: Schema
  readonly anyOf?: readonly Schema[]
  readonly enum?: readonly string[]
  /** In place of TypeBox's check, for what JSON Schema cannot say. `Type.Refine` would slow start-up. */
  readonly check?: (value: unknown) => boolean
  /** Runs before the check, as from `'100'` to 100. It gives back what it cannot convert. */
  readonly convert?: (value: unknown) => unknown
  /** The sentence that ends the error for a wrong value, where it can guess what was meant. */
  readonly hint?: (value: unknown) => string | undefined
  /** For a field that may be a function: the schema of what that function gives. */
  readonly result?: Schema
}

const DECIMAL = /^\s*-?(\d+|\d*\.\d+)\s*$/

/** Stricter than `Number`, which reads `''` as 0. */
export const toNumber = (value: unknown): unknown =>
  typeof value === 'bigint' || (typeof value === 'string' && DECIMAL.test(value)) ? Number(value) : value

export const toWhole = (value: unknown): unknown => withoutNoise(toNumber(value))

export function toBoolean (value: unknown): unknown {
  const word = typeof value === 'string' && value.trim().toLowerCase()
  return word === 'true' || word === 'false' ? word === 'true' : value
}

export const refined = (description: string, check: Schema['check'], keywords?: Schema): Schema =>
  ({ description, check, ...keywords })

export const either = (...schemas: Schema[]): Schema => ({
  anyOf: schemas.flatMap(schema => schema.anyOf ?? schema),
  description: schemas.map(({ description }) => description).join(', or '),
  convert: value => schemas.reduce((each, { convert }) => convert?.(each) ?? each, value)
})

export const oneOf = (...words: string[]): Schema =>
  Type.Enum(words, { description: `one of ${words.map(word => `'${word}'`).join(', ')}` })

export const fieldsOf = (properties: Record<string, Schema>, required: string[] = []): Schema =>
  Type.Object(properties, {
    required,
    // `validate` goes through the fields of a plain object itself, so only other values come here.
    check: () => false,
    description: required.length > 0 ? `an object with ${required.join(' and ')}` : 'an object'
  })

export const listOf = (description: string, items: Schema, maxItems = Infinity): Schema =>
  Type.Array(items, { description, maxItems })

export const text = (description: string, pattern: RegExp): Schema =>
  Type.String({ description, pattern: pattern.source }) as Schema

export const number = (description: string, range?: Schema): Schema =>
  Type.Number({ description, ...range, convert: toNumber }) as Schema

export function wholeNumber (minimum: number, maximum = Number.MAX_SAFE_INTEGER): Schema {
  const range = maximum === Number.MAX_SAFE_INTEGER ? `, ${minimum} or more` : ` from ${minimum} to ${maximum}`
  const hint = (value: unknown) =>
    typeof value === 'number' && value > Number.MAX_SAFE_INTEGER ? `The largest is ${maximum}.` : undefined
  return Type.Integer({ description: `a whole number${range}`, minimum, maximum, convert: toWhole, hint }) as Schema
}

export const hasMethod = (value: unknown, name: string): boolean =>
  typeof (value as Record<string, unknown> | null | undefined)?.[name] === 'function'

export const boolean = Type.Boolean({ description: 'true or false', convert: toBoolean }) as Schema
export const callback = refined('a function', value => typeof value === 'function')
export const nothing = refined('null', value => value === null || value === undefined)
/** For a value that is checked on its own, where the error can say more. */
export const anything: Schema = {}

export const duration = refined(
  "whole milliseconds or text with one unit from ms to years (such as '90s', '1 minute' or '30 days'), " +
  'from 1 ms to 100 years',
  isDuration,
  { convert: withoutNoise, hint: durationHint }
)

/** A value, or a function that gives one for each request. */
export const dynamic = (schema: Schema, result = schema): Schema => ({ ...either(schema, callback), result })

/** The schema of the value itself, where `dynamic` made this one. */
export const valueOfDynamic = ({ anyOf, result }: Schema): Schema | undefined => result && anyOf![0]
