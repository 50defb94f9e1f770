import type { Algorithm, Limits, Values } from './algorithm.ts'
import type { LockoutRule } from './lockout.ts'

/** The limits that apply to one request. They are never stored, so a new one applies at once. */
export interface Rule extends Limits {
  readonly algorithm: Algorithm
  /** What the limits were made from. */
  readonly values: Values
  readonly lockout: LockoutRule | undefined
  readonly largestCost: number
  /** The pace is not known, and is to be inferred from what is stored. Only for a peek. */
  readonly inferred: boolean
}

export function createRule (algorithm: Algorithm, values: Values, lockout?: LockoutRule): Rule {
  const limits = algorithm.limits(values)
  return { algorithm, values, lockout, inferred: false, largestCost: limits.max, ...limits }
}
