// The numbers that the script and its callers agree on.
import { algorithms } from '../../../algorithms/registry.ts'
import { turns } from '../../../algorithms/turns.ts'
import { STATUSES } from '../../decision.ts'

/** `shortcut` is an `acquire` that ../lua/shortcut.ts may serve. The script relies on this order. */
export const OPERATIONS = [
  'shortcut', 'acquire', 'peek',
  'charge', 'backdate', 'refund', 'release', 'renew', 'block', 'pause', 'unblock', 'reset'
] as const

export const ALGORITHMS = [...Object.values(algorithms), turns]

/** Stands in the reply for the decisions of a step whose key is unreadable. The error's message follows it. */
export const UNREADABLE = -1 - STATUSES.length

/** How many entries of the first argument come ahead of the shapes. */
export const PREAMBLE = 3

/** A step gives each of its numbers as one ASCII character, which Lua reads much faster than JSON. */
export const MAX_CLAIMS_PER_CALL = 127 - PREAMBLE

/** Lua statements that name each of these by its position. */
export const constantsLua = (names: readonly string[]): string =>
  `local ${names.map(name => name.toUpperCase()).join(', ')} = ${names.map((_, code) => code).join(', ')}`
