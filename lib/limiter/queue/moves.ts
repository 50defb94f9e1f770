import { keyName } from '../../stores/claim.ts'
import type { PolicyDecision } from '../policy.ts'
import type { Waiter } from './waiter.ts'

/**
 * A waiter spends nothing, so one free unit would let a whole backlog move to another policy's queue, only to come back
 * once that unit is taken. While all ask for the same, none could start before those who have moved, so no more move
 * than the quota covers. That is the case of a cap for each tenant beside a shared limit.
 */
export class Moves {
  /** Those who wait in this queue, and those who have moved on from it and still wait. */
  readonly #members = new Map<Waiter, { readonly kind: Kind, readonly movedCost: number }>()
  readonly #counts = new Map<Kind, number>()
  #movedCost = 0

  /** Whether the waiter with this decision, which fits here but not elsewhere, should stay for now. */
  holdsBack ({ status, claim, remaining }: PolicyDecision): boolean {
    return status === 'fits' && this.#counts.size === 1 && this.#movedCost > 0 &&
      this.#movedCost + claim.cost > remaining
  }

  add (waiter: Waiter, movedCost = 0): void {
    this.delete(waiter)
    const kind = kindOf(waiter)
    this.#members.set(waiter, { kind, movedCost })
    this.#counts.set(kind, (this.#counts.get(kind) ?? 0) + 1)
    this.#movedCost += movedCost
  }

  delete (waiter: Waiter): void {
    const member = this.#members.get(waiter)
    if (member === undefined) return
    this.#members.delete(waiter)
    this.#movedCost -= member.movedCost
    const count = this.#counts.get(member.kind)! - 1
    if (count > 0) this.#counts.set(member.kind, count)
    else this.#counts.delete(member.kind)
  }
}

/** Waiters of one kind are served in their order of arrival, by every queue that they need. */
type Kind = string | Waiter

function kindOf (waiter: Waiter): Kind {
  const { claims } = waiter
  if (claims.length === 1) return ''
  if (claims.some(({ policy: { queue } }) => queue?.newestFirst || queue?.isInStore)) return waiter
  return JSON.stringify(claims.map(claim => [keyName(claim), claim.cost, claim.rule.max, claim.standing]).sort())
}
