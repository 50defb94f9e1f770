import type { PolicyClaim } from '../../policy.ts'

/** What the order knows of a request. */
export type Demand = Pick<PolicyClaim, 'cost' | 'standing'>

/** A waiter, or a request that may become one. */
export interface Candidate extends Demand {
  /** Unique. Among equals the lowest goes first. */
  readonly sequence: number
}
