import type { MaybePromise } from '../../types/policy.ts'
import { ignore } from '../maybe-async.ts'
import { grantOf, type Grant } from './grant.ts'
import type { PolicyClaim, PolicyVerdict } from './policy.ts'
import { Waiter, type WaiterHost } from './queue/waiter.ts'

const withDryRun = (verdict: PolicyVerdict, dryRun: boolean): PolicyVerdict =>
  ({ ...verdict, claim: { ...verdict.claim, dryRun } })

/** In its queue the stand-in is judged as a real request would be. */
export const asIfEnforced = (claim: PolicyClaim): PolicyClaim => ({ ...claim, dryRun: false })

/**
 * The grant of a dry run whose policy would have let the request wait. The request goes on at once, and a stand-in
 * waits in its place, so that the dry run reports the refusals that the real queue would give.
 */
export class Rehearsal implements Grant {
  readonly verdict: PolicyVerdict
  cost: number
  #leave: () => void = ignore
  #grant: Grant | undefined

  constructor (host: WaiterHost, verdict: PolicyVerdict) {
    this.verdict = verdict
    this.cost = verdict.claim.cost
    const whenGone = (leave: () => void): () => void => {
      this.#leave = leave
      return ignore
    }
    new Waiter(host, ([last], waitedMs) => {
      if (last === undefined || last.status === 'closed') return
      if (last.status !== 'fits') return host.monitor.rejected(withDryRun(last, true))
      this.#grant = grantOf(host.store, last)
      this.#grant.settle(this.cost)
      host.monitor.allowed(last, waitedMs)
    }).start([withDryRun(verdict, false)], whenGone)
  }

  settle (actualCost: number): MaybePromise<void> {
    this.cost = actualCost
    return this.#grant?.settle(actualCost)
  }

  giveBack (): MaybePromise<void> {
    this.#leave()
    return this.#grant?.giveBack()
  }

  forget (): void {
    this.#leave()
    this.#grant?.forget()
  }
}
