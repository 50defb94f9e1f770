import { inspect } from 'node:util'

/** Each has an entry in docs/errors.md. */
export type ErrorCode =
  | 'INVALID_OPTION'
  | 'REPLACED_OPTION'
  | 'UNKNOWN_POLICY'
  | 'INVALID_ARGUMENT'
  | 'INVALID_RESULT'
  | 'NEEDS_REQUEST'
  | 'LATE_ROUTE'
  | 'NESTED'
  | 'NO_REDIS'
  | 'NO_SQLITE'
  | 'UNSUPPORTED_FASTIFY'
  | 'STORE_UNAVAILABLE'
  | 'STORE_MISCONFIGURED'
  | 'OVERRIDES_OFF'
  | 'TOO_MANY_OVERRIDES'
  | 'NO_KEY_LISTING'

/** A fault in how the limiter is set up or called, or in its store. Never a refusal. */
export class LimiterError extends Error {
  override readonly name = 'LimiterError'
  readonly code: `FST_LIMITER_${ErrorCode}`
  readonly statusCode: number

  constructor (code: ErrorCode, message: string, options?: ErrorOptions) {
    super(`fastify-limiter: ${message}`, options)
    this.code = `FST_LIMITER_${code}`
    this.statusCode = code === 'STORE_UNAVAILABLE' ? 503 : 500
  }
}

export const invalidOption = (message: string): LimiterError => new LimiterError('INVALID_OPTION', message)
export const invalidArgument = (message: string): LimiterError => new LimiterError('INVALID_ARGUMENT', message)

/** For a key or a function's result, whose error reaches the client and must not show the fields of, say, a user. */
export function showWithoutFields (value: unknown): string {
  if (Array.isArray(value)) return 'an array'
  return typeof value === 'object' && value !== null && !(value instanceof Date) ? 'an object' : show(value)
}

/** A value as a user would have typed it, cut short, and without the password of a database's address or client. */
export function show (value: unknown): string {
  const text = inspect(value, { depth: 0, breakLength: Infinity, maxArrayLength: 4, maxStringLength: 60 })
    .replace(/(:\/\/[^\s/:]*:)[^\s']*?(@(?![^\s']*@)|'\.{3})/g, '$1***$2')
    .replace(/(password: )(['"`]).*?\2(?=[,. ])/gi, '$1***')
  return text.length > 120 ? `${text.slice(0, 120)}...` : text
}
