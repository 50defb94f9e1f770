import type { HeaderFormat, Hook } from '../../types/policy.ts'
import type { Use } from '../options/choice.ts'
import type { RoutePolicy } from './route-policy.ts'

/** A route's reference to a policy, with what is the route's own. */
export interface RouteUse extends Use<RoutePolicy> {
  /** Of an inline policy: makes it call this route's functions for a request. */
  readonly bind?: (request: object) => void
}

export type Uses = readonly RouteUse[]

/** The policies that one hook charges, all or nothing. */
export interface Stage {
  readonly uses: Uses
  readonly mayWait: boolean
  /** Some policy has more to do once the request is admitted: a lease to return, or a `countWhen`. */
  readonly givesBack: boolean
}

/** What a route's requests go through, worked out once. */
export interface Plan {
  readonly uses: Uses
  readonly stages: Readonly<Partial<Record<Hook, Stage>>>
  readonly formats: readonly HeaderFormat[]
}

export const LATER_HOOKS = ['preParsing', 'preValidation', 'preHandler'] as const
export const HOOKS = ['onRequest', ...LATER_HOOKS] as const

export function planOf (uses: Uses): Plan {
  const stageAt = (hook: Hook): Stage | undefined => {
    const own = uses.filter(({ policy }) => policy.hook === hook)
    if (own.length === 0) return undefined
    return {
      uses: own,
      mayWait: own.some(({ policy }) => policy.queue !== undefined),
      givesBack: own.some(({ policy }) => policy.algorithm.holds === 'leases' || policy.options.countWhen !== undefined)
    }
  }
  return {
    uses,
    stages: Object.fromEntries(HOOKS.map(hook => [hook, stageAt(hook)])),
    formats: [...new Set(uses.flatMap(({ policy }) => policy.formats))]
  }
}
