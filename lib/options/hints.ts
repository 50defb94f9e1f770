// The sentence that ends an error, and guesses what was meant.
import { distance } from 'fastest-levenshtein'
import { isDuration, toMilliseconds } from '../duration.ts'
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
  const { description = '', anyOf = [schema] } = schema
  if (typeof value === 'number' && value > Number.MAX_SAFE_INTEGER && description.includes('or more')) {
    return ` The largest is 2^53 - 1 (${Number.MAX_SAFE_INTEGER}).`
  }
  if (typeof value === 'number' && value > 0 && description.includes('since 1970')) {
    return ' If it counts seconds, multiply it by 1000.'
  }
  if (typeof value !== 'string' || value.length > MAX_TYPO_LENGTH) return ''
  if (description.includes('with a unit')) return durationHint(value)
  if (isDigits(value) && description.includes('number')) return ` Did you mean ${Number(value)}, without quotes?`
  if (/^(true|false)$/.test(value) && description.includes(value)) return ` Did you mean ${value}, without quotes?`
  return didYouMean(value, anyOf.flatMap(choice => choice.enum as string[] | undefined ?? []))
}

const isDigits = (text: string): boolean => /^\s*\d{1,15}\s*$/.test(text)

function durationHint (text: string): string {
  if (isDigits(text)) {
    const number = Number(text)
    return ` Is it milliseconds, as ${number} or '${number} ms'? Or seconds? Add the unit, as in '${number} seconds'.`
  }
  if (/month/i.test(text)) {
    return " Months differ in length: write days, or use algorithm 'calendar-window' with period 'month'."
  }
  if (/^[a-z]+$/i.test(text) && isDuration(`1 ${text}`)) return ` Did you mean '1 ${text}'?`

  const parts = text.match(/[\d.]+\s*[a-z]+/gi) ?? []
  const total = parts.reduce((sum, part) => sum + toMilliseconds(part), 0)
  const unit = ['d', 'h', 'm', 's', 'ms'].find(unit => total % toMilliseconds(`1${unit}`) === 0)
  return parts.length > 1 && unit !== undefined ? ` Use one unit: '${total / toMilliseconds(`1${unit}`)}${unit}'.` : ''
}

/** `'1M'` is a minute, though other tools mean a month by it. */
export function monthWarning (value: unknown, path: string): string | undefined {
  if (typeof value !== 'string' || !/\d\s*M\s*$/.test(value) || !isDuration(value)) return undefined
  return `${path} is '${value}', which means minutes. For months, use algorithm 'calendar-window' with period 'month'.`
}
