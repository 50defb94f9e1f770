import type { CompatFields, RateLimitOptions } from '../../types/compat.ts'
import type { Policy } from '../limiter/policy.ts'

/** The name to send each figure under, or `undefined` to leave it out. */
export interface HeaderNames {
  readonly limit: string | undefined
  readonly remaining: string | undefined
  readonly reset: string | undefined
}

/** What a policy in upstream's form does beyond what our own options can say. */
export interface Extras extends Pick<CompatFields, 'onExceeding' | 'onExceeded' | 'onBanReach'> {
  /** `undefined` where the limiter's own headers are the right ones. */
  readonly admittedHeaders: HeaderNames | undefined
  readonly refusedHeaders: HeaderNames | undefined
  readonly sendsRetryAfter: boolean
  /** Refusals before the ban, or `Infinity`. */
  readonly ban: number
  /** How each refusal multiplies the wait, which it then starts again. `undefined` if it leaves the wait alone. */
  readonly growth: 1 | 2 | undefined
  readonly errorResponseBuilder: RateLimitOptions['errorResponseBuilder']
}

/** `undefined` for a named policy, which answers as it does in the main entry. */
export const extrasOf = ({ options }: Policy): Extras | undefined => options.extras as Extras | undefined
