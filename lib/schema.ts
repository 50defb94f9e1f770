// The schemas that options share. Each description completes the sentence "it must be ...".
import * as Type from 'typebox/type'
import { isDuration } from './duration.ts'

/** What the error messages read of a TypeBox schema. */
export interface Schema {
  readonly description?: string
  readonly properties?: Readonly<Record<string, Schema>>
  readonly required?: readonly string[]
  readonly items?: Schema
  readonly anyOf?: readonly Schema[]
  readonly enum?: readonly unknown[]
  readonly minimum?: number
  readonly maximum?: number
}

export const refined = (description: string, check: (value: unknown) => boolean): Schema =>
  Type.Refine(Type.Unknown({ description }), check) as Schema

export const either = (...schemas: Schema[]): Schema =>
  Type.Union(schemas, { description: schemas.map(({ description }) => description).join(', or ') })

export const oneOf = (...words: string[]): Schema =>
  Type.Enum(words, { description: `one of ${words.map(word => `'${word}'`).join(', ')}` })

export const fieldsOf = (properties: Record<string, Schema>, required: string[] = []): Schema =>
  Type.Object(properties, {
    required,
    description: required.length > 0 ? `an object with ${required.join(' and ')}` : 'an object'
  })

export function wholeNumber (minimum: number, maximum = Number.MAX_SAFE_INTEGER): Schema {
  const range = maximum === Number.MAX_SAFE_INTEGER ? `, ${minimum} or more` : ` from ${minimum} to ${maximum}`
  return Type.Integer({ minimum, maximum, description: `a whole number${range}` }) as Schema
}

export const hasMethod = (value: unknown, name: string): boolean =>
  typeof (value as Record<string, unknown> | null | undefined)?.[name] === 'function'

export const boolean = Type.Boolean({ description: 'true or false' }) as Schema
export const callback = Type.Function([], Type.Unknown(), { description: 'a function' }) as Schema
export const nothing = Type.Null({ description: 'null' }) as Schema
/** For a value that is checked on its own, where the error can say more. */
export const anything = Type.Unknown() as Schema

export const duration = refined(
  "whole milliseconds or text with a unit from ms to years (such as '90s', '1 minute' or '30 days'), " +
  'from 1 ms to 100 years',
  isDuration
)

/** A value, or a function that gives one for each request. */
export const dynamic = (schema: Schema): Schema => either(schema, callback)

/** The schema of the value itself, where `dynamic` made this one. */
export const valueOfDynamic = ({ anyOf }: Schema): Schema | undefined => anyOf?.[1] === callback ? anyOf[0] : undefined
