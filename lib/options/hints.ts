// Guesses which name was meant, for the sentence that ends an error.
import { distance } from 'fastest-levenshtein'

const MAX_TYPO_LENGTH = 64

const bare = (word: string) => word.toLowerCase().replace(/[\s_-]/g, '')

/** A sentence with the nearest name, or nothing where none is near. */
export function didYouMean (typed: unknown, names: readonly string[]): string {
  if (typeof typed !== 'string' || typed.length > MAX_TYPO_LENGTH) return ''
  const word = bare(typed)
  const editsTo = (name: string) => distance(bare(name), word)
  const isNear = (name: string) =>
    editsTo(name) <= Math.min(Math.max(2, name.length / 3), word.length / 2) ||
    (word.length > 2 && bare(name).includes(word))
  const [nearest] = names.filter(isNear).sort((one, other) => editsTo(one) - editsTo(other))
  return nearest === undefined ? '' : ` Did you mean '${nearest}'?`
}
