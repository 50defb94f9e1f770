import { distance } from 'fastest-levenshtein'
import { Check } from 'typebox/schema'
import { LimiterError, show, type ErrorCode } from '../errors.ts'
import type { Schema } from './schema.ts'

const MAX_TYPO_LENGTH = 64

export function isPlainObject (value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof Map) && !(value instanceof Promise)
}

/** Throws for the first fault, with its path, the value and the fix. An `undefined` field counts as absent. */
export function validate (schema: Schema, value: unknown, path: string, code: ErrorCode = 'INVALID_OPTION'): void {
  const { properties, required = [] } = schema
  if (properties === undefined ? !Check(schema, value) : !isPlainObject(value)) throw mismatch(schema, value, path, code)
  if (properties === undefined) return

  const fields = value as Record<string, unknown>
  const names = Object.keys(properties)
  for (const name of Object.keys(fields)) {
    if (fields[name] === undefined || Object.hasOwn(properties, name)) continue
    const fix = didYouMean(name, names) || ` The options are: ${names.join(', ')}.`
    throw new LimiterError(code, `${pathTo(path, name)} is not an option (it is set to ${show(fields[name])}).${fix}`)
  }
  for (const name of names) {
    if (fields[name] !== undefined || required.includes(name)) validate(properties[name], fields[name], pathTo(path, name), code)
  }
}

export function mismatch ({ description, words = [] }: Schema, value: unknown, path: string, code: ErrorCode): LimiterError {
  const found = value === undefined && code !== 'INVALID_RESULT' ? 'missing' : show(value)
  return new LimiterError(code, `${path} is ${found}, but must be ${description}.${hint(value, description, words)}`)
}

function hint (value: unknown, description: string, words: readonly string[]): string {
  if (Array.isArray(value)) return didYouMean(value.find(item => !words.includes(item)), words)
  if (typeof value !== 'string' || !/^\s*\d{1,15}\s*$/.test(value)) return didYouMean(value, words)
  if (description.includes('with a unit')) return ` Add the unit, as in '${Number(value)} seconds'.`
  return description.includes('number') ? ` Did you mean ${Number(value)}, without quotes?` : ''
}

/** A sentence with the nearest name, or nothing where none is near. */
export function didYouMean (typed: unknown, names: Iterable<string>): string {
  if (typeof typed !== 'string' || typed.length > MAX_TYPO_LENGTH) return ''
  const bare = (word: string): string => word.toLowerCase().replace(/[\s_-]/g, '')
  const [nearest] = [...names]
    .map(name => ({ name, edits: distance(bare(name), bare(typed)) }))
    .filter(({ name, edits }) => edits <= Math.max(2, name.length / 3) || (typed.length > 2 && bare(name).includes(bare(typed))))
    .sort((one, other) => one.edits - other.edits)
  return nearest === undefined ? '' : ` Did you mean '${nearest.name}'?`
}

export function pathTo (path: string, name: string): string {
  return /^[\w-]{1,64}$/.test(name) ? `${path}.${name}` : `${path}[${show(name)}]`
}
