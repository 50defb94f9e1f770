import type { RefusalReason } from '../../types/policy.ts'

/** A refusal, as the error handler gets it. It has no `code`, which Fastify would add to the body, and no key. */
export class RateLimitError extends Error {
  readonly statusCode: number
  readonly policy: string
  readonly reason: RefusalReason
  readonly retryAfterMs: number | undefined

  constructor (message: string, details: Pick<RateLimitError, 'statusCode' | 'policy' | 'reason' | 'retryAfterMs'>) {
    // A stack would say nothing, and be the dearest part of a refusal.
    const { stackTraceLimit } = Error
    Reflect.set(Error, 'stackTraceLimit', 0)
    super(message)
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit)
    this.statusCode = details.statusCode
    this.policy = details.policy
    this.reason = details.reason
    this.retryAfterMs = details.retryAfterMs
  }
}

Object.defineProperty(RateLimitError.prototype, 'name', { value: 'RateLimitError', configurable: true, writable: true })
