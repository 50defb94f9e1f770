import type { RefusalReason } from '../../types/policy.ts'

/** Where the built-ins are frozen, refusals have a stack. */
export const errorSettings: { stackTraceLimit?: number } = Object.isFrozen(Error) ? {} : Error

/** A refusal, as the error handler gets it. It has no `code`, which Fastify would add to the body, and no key. */
export class RateLimitError extends Error {
  declare readonly statusCode: number
  declare readonly policy: string
  declare readonly reason: RefusalReason
  declare readonly retryAfterMs: number | undefined

  constructor (message: string, details: Pick<RateLimitError, 'statusCode' | 'policy' | 'reason' | 'retryAfterMs'>) {
    // A stack would say nothing, and be the slowest part of a refusal. V8 collects none if the limit is undefined.
    const { stackTraceLimit } = errorSettings
    errorSettings.stackTraceLimit = undefined
    super(message)
    errorSettings.stackTraceLimit = stackTraceLimit
    this.stack = `RateLimitError: ${message}`
    this.statusCode = details.statusCode
    this.policy = details.policy
    this.reason = details.reason
    this.retryAfterMs = details.retryAfterMs
  }
}

Object.defineProperty(RateLimitError.prototype, 'name', { value: 'RateLimitError', configurable: true, writable: true })
