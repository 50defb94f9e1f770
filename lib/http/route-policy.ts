import type { HeaderFormat, Hook } from '../../types/policy.ts'
import { Policy, type PolicyDecision } from '../limiter/policy.ts'

/** A policy with its HTTP settings read. */
export class RoutePolicy extends Policy {
  readonly hook: Hook = this.options.hook ?? 'onRequest'
  readonly formats: readonly HeaderFormat[] =
    [this.options.headers ?? 'x-ratelimit'].flat().filter(format => format !== false)

  /** It has a lease to return, or a `countWhen` to ask. */
  readonly actsAfterResponse = this.algorithm.holds === 'leases' || this.options.countWhen !== undefined

  hasFormat (format: HeaderFormat): boolean {
    return this.formats[0] === format || this.formats.includes(format)
  }
}

export type RouteDecision = PolicyDecision<RoutePolicy>
