import type { Demand } from './candidate.ts'
import type { Waiter } from '../waiter.ts'
import { SortedSet } from './sorted-set.ts'

/** A waiter with the number that it is sorted by. It never changes, so it can be a key of a `SortedSet`. */
export interface Ranked {
  readonly tenant: Tenant
  readonly waiter: Waiter
  readonly rank: number
}

/** One tenant's waiters of one priority, and what it has been given. */
export class Tenant {
  readonly name
  readonly waiters = new SortedSet<Waiter>((one, other) => one.sequence - other.sequence)
  /** That of its latest request. */
  weight = 1
  waitingCost = 0
  /** The cost, or the slot time, that it has been charged, divided by its weight. */
  service = 0
  /** Likewise, the estimates for the leases that it holds. */
  reserved = 0
  readonly leases = new Map<Demand, { readonly estimate: number, readonly startedAt: number }>()
  /** The total cost of its leases, and the sum of each one's cost times its start. */
  heldCost = 0
  weightedStarts = 0
  /** A moving average of how long it holds a slot. */
  holdMs: number | undefined
  /** Nothing of it has started since it joined at the virtual time. */
  isNew = true
  /** Its keys in the two sets of `Shares`, while it waits. */
  first: Ranked | undefined
  last: Ranked | undefined

  constructor (name: string) {
    this.name = name
  }

  get isActive (): boolean {
    return this.waiters.size > 0 || this.leases.size > 0
  }
}
