import { keyName } from '../../stores/claim.ts'
import type { Waiter } from './waiter.ts'

/**
 * The waiters that have moved on from one queue to another policy's, and still wait.
 *
 * A waiter spends nothing, so one free unit would let a whole backlog move on, only to come back once that unit is
 * taken. While all ask for the same, none could start before those who have moved, so no more move than the quota
 * covers. That is the case of a cap for each tenant beside a shared limit.
 */
export class Moves {
  readonly #costs = new Map<Waiter, number>()
  #totalCost = 0
  /** What all have asked for since the queue was last empty. `undefined` once they differ. */
  #kind: string | undefined
  #latestArrival = 0

  /** Whether a waiter that fits only here should stay. None stays for a later one, which may be staying for it. */
  holdsBack ({ arrival, cost, decision: { status, remaining } }: Waiter): boolean {
    const isCovered = this.#totalCost === 0 || this.#totalCost + cost <= remaining
    return status === 'fits' && this.#kind !== undefined && !isCovered && arrival > this.#latestArrival
  }

  joined (waiter: Waiter, isQueueEmpty: boolean): void {
    const kind = kindOf(waiter)
    this.delete(waiter)
    this.#kind = kind === this.#kind || (isQueueEmpty && this.#costs.size === 0) ? kind : undefined
  }

  add (waiter: Waiter): void {
    this.#costs.set(waiter, waiter.cost)
    this.#totalCost += waiter.cost
    this.#latestArrival = Math.max(this.#latestArrival, waiter.arrival)
  }

  delete (waiter: Waiter): void {
    this.#totalCost -= this.#costs.get(waiter) ?? 0
    this.#costs.delete(waiter)
  }
}

/** Waiters of one kind are served in their order of arrival, by every queue that they need. */
function kindOf ({ claims }: Waiter): string | undefined {
  if (claims.length === 1 || claims.some(({ policy: { queue } }) => queue?.newestFirst || queue?.isInStore)) return
  return JSON.stringify(claims.map(claim => [keyName(claim), claim.cost, claim.rule.max, claim.standing]).sort())
}
