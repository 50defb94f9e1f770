import type { MaybePromise } from '../../types/policy.ts'
import { andThen, ignore } from '../maybe-async.ts'
import { Charge, isLease, Lease, type Grant } from './grant.ts'
import type { PolicyClaim, PolicyDecision } from './policy.ts'
import type { Queues } from './queue/queues.ts'

const withDryRun = (decision: PolicyDecision, dryRun: boolean): PolicyDecision =>
  ({ ...decision, claim: { ...decision.claim, dryRun } })

const renewAsEnforced = (claim: PolicyClaim): MaybePromise<PolicyClaim | undefined> =>
  andThen(claim.policy.claimAt(claim.client, claim.cost, claim.standing), renewed =>
    renewed && { ...renewed, dryRun: false })

/**
 * The grant of a dry run whose policy would have made the request wait. The request goes on at once, and its shadow
 * waits as a real request would, so that the dry run reports the refusals that the real queue would give.
 */
export class Shadow implements Grant {
  readonly decision: PolicyDecision
  cost: number
  #leave: () => void = ignore
  #grant: Grant | undefined

  constructor (shadows: Queues, decision: PolicyDecision) {
    this.decision = decision
    this.cost = decision.claim.cost
    shadows.wait([withDryRun(decision, false)], {
      whenGone: leave => {
        this.#leave = leave
        return ignore
      },
      waitedMs: 0,
      renew: renewAsEnforced,
      answer: ([last], times) => {
        if (last === undefined || last.status === 'closed') return
        if (last.status !== 'fits') return shadows.monitor.rejected(withDryRun(last, true), times)
        this.#grant = isLease(last) ? new Lease(shadows, last) : new Charge(shadows.store, last)
        this.#grant.settle(this.cost)
        shadows.monitor.allowed(withDryRun(last, true), times)
      },
      abandon: ignore
    })
  }

  settle (actualCost: number): MaybePromise<void> {
    this.cost = actualCost
    return this.#grant?.settle(actualCost)
  }

  giveBack (failed?: boolean): MaybePromise<void> {
    this.#leave()
    return this.#grant?.giveBack(failed)
  }

  forget (): void {
    this.#leave()
    this.#grant?.forget()
  }
}
