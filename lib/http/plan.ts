import type { HeaderFormat, Hook } from '../../types/policy.ts'
import type { Use } from '../options/choice.ts'
import type { RoutePolicy } from './route-policy.ts'

/** A route's reference to a policy. Routes share the policy, but each has its own cost and inline functions. */
export interface RouteUse extends Use<RoutePolicy> {
  /** Of an inline policy: makes it call this route's functions for a request. */
  readonly bind?: (request: object) => void
}

export type Uses = readonly RouteUse[]

/** The policies that one hook charges, all or nothing. */
export interface Stage {
  readonly uses: Uses
  readonly mayWait: boolean
  readonly actsAfterResponse: boolean
}

/** What a route's requests go through, worked out once. */
export interface Plan {
  readonly uses: Uses
  readonly stages: Readonly<Partial<Record<Hook, Stage>>>
  readonly formats: readonly HeaderFormat[]
}

export const HOOKS = ['onRequest', 'preParsing', 'preValidation', 'preHandler'] as const

export function planOf (uses: Uses): Plan {
  const stageAt = (hook: Hook): Stage | undefined => {
    const own = uses.filter(({ policy }) => policy.hook === hook)
    if (own.length === 0) return undefined
    return {
      uses: own,
      mayWait: own.some(({ policy }) => policy.queue !== undefined),
      actsAfterResponse: own.some(({ policy }) => policy.actsAfterResponse)
    }
  }
  return {
    uses,
    stages: Object.fromEntries(HOOKS.map(hook => [hook, stageAt(hook)])),
    formats: [...new Set(uses.flatMap(({ policy }) => policy.formats))]
  }
}
