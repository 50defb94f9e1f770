// The numbers that the script and its callers agree on.
import { algorithms } from '../../../algorithms/registry.ts'
import { turns } from '../../../algorithms/turns.ts'
import { STATUSES } from '../../verdict.ts'

/** `shortcut` is an `acquire` that ../lua/shortcut.ts may serve. The script relies on this order. */
export const OPERATIONS = [
  'shortcut', 'acquire', 'peek',
  'charge', 'backdate', 'refund', 'release', 'renew', 'block', 'pause', 'unblock', 'reset'
] as const

export const ALGORITHMS = [...Object.values(algorithms), turns]

/** How a step uses a key: it is the only one to, or later steps go on with its usage, or it is the last of these. */
export const SHARINGS = ['alone', 'kept', 'last'] as const

/** In place of a step's verdicts, and followed by the error's words. */
export const UNREADABLE = -1 - STATUSES.length

/** The entries of the first argument that come ahead of the shapes. */
export const PREAMBLE = 3

/** A step gives each of its numbers as one ASCII character, which Lua reads much faster than JSON. */
export const MAX_CLAIMS_PER_CALL = 127 - PREAMBLE

/** Lua statements that name each of these by its position. */
export const constantsLua = (names: readonly string[]): string =>
  `local ${names.map(name => name.toUpperCase()).join(', ')} = ${names.map((_, code) => code).join(', ')}`
