// Schemas are JSON Schema literals, since TypeBox's builders take longer to import than Fastify itself.
import { isDuration } from './duration.ts'

export interface Schema {
  /** Completes "it must be ...". */
  readonly description: string
  readonly properties?: Readonly<Record<string, Schema>>
  readonly items?: Schema
  readonly required?: readonly string[]
  /** The words that a typo may have meant. */
  readonly words?: readonly string[]
  readonly [keyword: string]: unknown
}

export const refined = (description: string, check: (value: unknown) => boolean): Schema =>
  ({ description, '~refine': [{ check, error: () => description }] })

export const either = (...schemas: Schema[]): Schema => ({
  description: schemas.map(({ description }) => description).join(', or '),
  anyOf: schemas,
  // So that an error can point at the one wrong item of a list.
  ...schemas.filter(({ items }) => items).map(({ items }) => ({ items }))[0],
  words: schemas.flatMap(({ words }) => words ?? [])
})

export const oneOf = (...words: string[]): Schema =>
  ({ description: `one of ${words.map(word => `'${word}'`).join(', ')}`, enum: words, words })

export const object = (properties: Record<string, Schema>, required: string[] = []): Schema =>
  ({ description: required.length > 0 ? `an object with ${required.join(' and ')}` : 'an object', type: 'object', properties, required })

export const wholeNumber = (minimum: number, maximum = Number.MAX_SAFE_INTEGER): Schema => ({
  description: maximum === Number.MAX_SAFE_INTEGER ? `a whole number, ${minimum} or more` : `a whole number from ${minimum} to ${maximum}`,
  type: 'integer',
  minimum,
  maximum
})

export const hasMethod = (value: unknown, name: string): boolean =>
  typeof (value as Record<string, unknown> | null | undefined)?.[name] === 'function'

export const boolean: Schema = { description: 'true or false', type: 'boolean' }
export const callback: Schema = { description: 'a function', type: 'function' }
export const nothing: Schema = { description: 'null', type: 'null' }
/** For a value that is checked on its own, where the error can say more. */
export const anything: Schema = { description: 'anything' }

export const duration = refined(
  "whole milliseconds or text with a unit from ms to years (such as '90s', '1 minute' or '30 days'), from 1 ms to 100 years",
  isDuration
)
