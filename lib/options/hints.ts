// The sentence that ends an error, and guesses what was meant.
import { distance } from 'fastest-levenshtein'
import type { Schema } from '../schema.ts'

const MAX_TYPO_LENGTH = 64

/** Our words, with what .NET and other limiters call them. */
const OTHER_NAMES = new Map([
  ['max', ['limit', 'points', 'permitLimit', 'tokenLimit']],
  ['timeWindow', ['windowMs', 'duration', 'interval', 'ttl', 'replenishmentPeriod']],
  ['segments', ['segmentsPerWindow']],
  ['refill', ['tokensPerPeriod', 'refillRate']],
  ['queue', ['queueLimit', 'queueProcessingOrder']],
  ['block', ['blockDuration']],
  ['allowList', ['whitelist', 'skip']],
  ['keyGenerator', ['partitionKey']],
  ['statusCode', ['rejectionStatusCode']],
  ['policies', ['policy']],
  ['always', ['globalLimiter']],
  ['oldest-first', ['fifo']],
  ['newest-first', ['lifo']],
  ['token-bucket', ['gcra']],
  ['draft-11', ['draft-8', 'draft-9', 'draft-10']]
])

const bare = (word: string): string => word.toLowerCase().replace(/[\s_-]/g, '')

/** A sentence with the nearest name, or nothing where none is near. */
export function didYouMean (typed: unknown, names: readonly string[]): string {
  if (typeof typed !== 'string' || typed.length > MAX_TYPO_LENGTH) return ''
  const word = bare(typed)
  const editsTo = (name: string): number =>
    OTHER_NAMES.get(name)?.some(other => bare(other) === word) ? 0 : distance(bare(name), word)
  const isNear = (name: string, edits: number): boolean =>
    edits <= Math.min(Math.max(2, name.length / 3), word.length / 2) || (word.length > 2 && bare(name).includes(word))
  const [nearest] = names
    .map(name => ({ name, edits: editsTo(name) }))
    .filter(({ name, edits }) => isNear(name, edits))
    .sort((one, other) => one.edits - other.edits)
  return nearest === undefined ? '' : ` Did you mean '${nearest.name}'?`
}

/** For a value that does not fit its schema. */
export function hint (value: unknown, schema: Schema): string {
  const choices = schema.anyOf ?? [schema]
  const own = choices.map(choice => choice.hint?.(value)).find(Boolean)
  return own ? ` ${own}` : didYouMean(value, choices.flatMap(choice => choice.enum as string[] | undefined ?? []))
}

/** @deprecated `'1M'` is an error now. */
export const monthWarning = (_value: unknown, _path: string): string | undefined => undefined
