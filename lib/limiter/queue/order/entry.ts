import type { PolicyClaim } from '../../policy.ts'
import type { Waiter } from '../waiter.ts'

/** What the order knows of a request. */
export type Demand = Pick<PolicyClaim, 'cost' | 'standing'>

/** A request that may join a queue. */
export interface Candidate extends Demand {
  /** Unique. Among equals the lowest goes first. */
  readonly sequence: number
}

/** A waiter's stay in one queue. */
export interface Entry extends Candidate {
  readonly waiter: Waiter
  readonly since: number
  /** How long the key had been paused in all when it joined. */
  readonly earlierPausesMs: number
  cancelDeadline: () => void
}
