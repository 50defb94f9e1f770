import type { MaybePromise } from '../../types/policy.ts'
import { all, andThen, ignore } from '../maybe-async.ts'
import { spends } from '../stores/decision.ts'
import { adjust, Charge, isLease, type Adjusted, type Grant } from './grant.ts'
import type { Decisions, PolicyDecision } from './policy.ts'

/** The answer to a request: a decision for each policy, and a refusal or else the grants. */
export class Admission {
  /** The decision that answers for a refused request: that with the longest wait. */
  readonly refusal
  /** At this hook and all earlier ones. */
  readonly waitedMs
  /** With the figures after any correction. */
  decisions: Decisions
  /** By the index of the decision. Most charges are never touched again, so their grants are made on demand. */
  readonly #grants: Array<Grant | undefined>

  constructor (decisions: Decisions, refusal: PolicyDecision | undefined, grants: Grant[], waitedMs: number) {
    this.decisions = decisions
    this.refusal = refusal
    this.#grants = grants
    this.waitedMs = waitedMs
  }

  /** -1 for a policy that exempts the client. */
  indexOf (policy: string): number {
    return this.decisions.findIndex(({ claim }) => claim.policy.name === policy)
  }

  costAt (index: number): number {
    return this.#grants[index]?.cost ?? this.decisions[index].claim.cost
  }

  /** `undefined` for a policy that has charged nothing. */
  grantAt (index: number): Grant | undefined {
    const decision = this.decisions[index]
    const { claim, status } = decision
    // A window also counts what its dry run would have refused, even if the cost is 0 until it is settled.
    const isCharged = status === 'fits' || spends({ ...claim, cost: 1 }, status, 'admitted')
    if (this.refusal === undefined && isCharged) this.#grants[index] ??= new Charge(decision)
    return this.#grants[index]
  }

  settle (index: number, actualCost: number): MaybePromise<void> {
    return this.#takeFigures(index, this.grantAt(index)?.settle?.(actualCost))
  }

  /** Forgets the charges and the lockout of the key. It never rejects: a failure has been counted and logged. */
  reset (index: number): MaybePromise<void> {
    // Its own charge is gone with the rest, so a later refund of it would be taken from others.
    this.grantAt(index)?.forget?.()
    const done = this.#takeFigures(index, adjust(this.decisions[index].claim, { type: 'reset' }))
    return done && done.then(undefined, ignore)
  }

  /** Releases the leases. */
  release (failed: boolean): MaybePromise<unknown> {
    return all(this.decisions.map((each, at) => isLease(each) && this.#grants[at]?.release(failed)))
  }

  #takeFigures (index: number, adjusted: Adjusted): MaybePromise<void> {
    return andThen(adjusted, after => {
      if (after === undefined || after.source === 'nobody') return
      const { remaining, used, resetMs } = after
      this.decisions = this.decisions.with(index, { ...this.decisions[index], remaining, used, resetMs })
    })
  }
}
