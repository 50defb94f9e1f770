import type { HeaderFormat, Hook } from '../../types/policy.ts'
import type { Bid } from '../limiter/bid.ts'
import { Policy } from '../limiter/policy.ts'

/** A policy with its HTTP settings read. */
export class RoutePolicy extends Policy {
  readonly hook: Hook = this.options.hook ?? 'onRequest'
  readonly formats: readonly HeaderFormat[] = this.dryRun ? [] : [this.options.headers ?? 'x-ratelimit'].flat().filter(format => format !== false)
}

export type RouteBid = Bid<RoutePolicy>
