// The sentence that ends an error, and guesses what was meant.
import { distance } from 'fastest-levenshtein'
import { isDuration } from './duration.ts'
import type { Schema } from './schema.ts'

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
  const editsTo = (name: string): number => OTHER_NAMES.get(name)?.some(other => bare(other) === word) ? 0 : distance(bare(name), word)
  const [nearest] = names
    .map(name => ({ name, edits: editsTo(name) }))
    .filter(({ name, edits }) => edits <= Math.min(Math.max(2, name.length / 3), word.length / 2) || (word.length > 2 && bare(name).includes(word)))
    .sort((one, other) => one.edits - other.edits)
  return nearest === undefined ? '' : ` Did you mean '${nearest.name}'?`
}

/** For a value that does not fit its schema. */
export function hint (value: unknown, { description, words = [] }: Schema): string {
  if (typeof value !== 'string') return ''
  const digits = /^\s*\d{1,15}\s*$/.test(value)
  if (description.includes('with a unit')) {
    if (digits) return ` Add the unit, as in '${Number(value)} seconds'.`
    if (/month/i.test(value)) return " Months differ in length: write days, or use algorithm 'calendar-window' with period 'month'."
    return /^[a-z]+$/i.test(value) && isDuration(`1 ${value}`) ? ` Did you mean '1 ${value}'?` : ''
  }
  if (digits && description.includes('number')) return ` Did you mean ${Number(value)}, without quotes?`
  if (/^(true|false)$/.test(value) && description.includes(value)) return ` Did you mean ${value}, without quotes?`
  return didYouMean(value, words)
}
