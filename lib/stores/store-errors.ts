// The ways in which a call to a shared store fails. Any other error may or may not have taken effect.
import { LimiterError } from '../errors.ts'

/** The store works, but one key holds something that it cannot read. */
export class UnreadableKeyError extends Error {
  override readonly message = 'a key holds a value that is not a rate limit'
}

/** The store is silent or out of reach, so the call has not failed alone. */
export class OutageError extends Error {}

/** The store is alive, but has kept the call waiting for as long as any may, as behind a lock. */
export class OverdueError extends Error {}

/** The store had run the call before, and a client sent it again. What it decided then is not known. */
export class RepeatError extends Error {
  override readonly message = 'its answer was lost'
}

/** The call was not sent, since its keys have turned out to lie on several shards. */
export class ShardedError extends Error {}

export type Fixes = Array<[RegExp, string]>

export const BAD_CERTIFICATE: Fixes[number] = [
  /self.signed certificate|unable to (verify|get).* certificate|certificate('s altnames| has expired)|support SSL/,
  'Make the `ssl` or `tls` option fit the server: the authority of its certificate as `ca`, and a host name in it.'
]

/** The store answers, but cannot serve us until a person changes something. */
export function misconfigured (message: string, fix: string): LimiterError {
  const cause = withoutKeys(message).replace(/[.\s]+$/, '')
  return new LimiterError('STORE_MISCONFIGURED', `the store cannot serve us: ${cause}. ${fix}`)
}

/** The error itself, unless a pattern in `text` shows a wrong set-up. */
export function withFix (fixes: Fixes, error: unknown, message: string, text = message): unknown {
  const fix = fixes.find(([pattern]) => pattern.test(text))?.[1]
  return fix === undefined ? error : misconfigured(message, fix)
}

export const isMisconfigured = (error: unknown): boolean =>
  error instanceof LimiterError && error.code === 'FST_LIMITER_STORE_MISCONFIGURED'

/** Keys may be secrets. */
export const withoutKeys = (message: string): string => message.replace(/\{[^}]*\}?/g, '{...}')

export function messageOf (error: unknown): string {
  const hasMessage = typeof error === 'object' && error !== null && 'message' in error
  return String(hasMessage ? error.message || error.constructor.name : error)
}

/** A client's error carries its command, and so its keys. Only its message is kept. */
export function safeError (error: unknown): Error {
  const isOurs = [UnreadableKeyError, OutageError, RepeatError, LimiterError].some(kind => error instanceof kind)
  return isOurs ? error as Error : new Error(withoutKeys(messageOf(error)))
}
