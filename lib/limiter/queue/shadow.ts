import { ignore } from '../../maybe-async.ts'
import { after } from '../../timer.ts'
import { reportAllowed, reportRejected } from '../events.ts'
import { Charge, isLease, Lease, type Adjusted, type Grant } from '../grant.ts'
import type { PolicyDecision } from '../policy.ts'
import type { Queues } from './queues.ts'

const withDryRun = (decision: PolicyDecision, dryRun: boolean): PolicyDecision =>
  ({ ...decision, claim: { ...decision.claim, dryRun } })

/**
 * The grant of a dry run whose policy would have made the request wait. The request goes on at once, and its shadow
 * waits as a real request would, so that the dry run reports the refusals that the real queue would give.
 */
export class Shadow implements Grant {
  readonly decision
  cost?: number
  readonly #shadows
  readonly #arrivedAt = Date.now()
  #leave = ignore
  #grant: Grant | undefined
  #grantedAt = 0
  /** How the request's work went, once it has ended. */
  #work: { readonly durationMs: number, readonly failed?: boolean } | undefined

  constructor (shadows: Queues, decision: PolicyDecision) {
    this.decision = decision
    this.#shadows = shadows
    shadows.wait([withDryRun(decision, false)], 0, leave => {
      this.#leave = leave
      return ignore
    }, (waiter, decisions) => {
      const last = decisions?.[0]
      if (last === undefined || last.status === 'closed') return
      if (last.status !== 'fits') return reportRejected(withDryRun(last, true), true, waiter)
      this.#grant = isLease(last) ? new Lease(last, shadows) : new Charge(last)
      this.#grantedAt = Date.now()
      if (this.cost !== undefined) this.#grant.settle?.(this.cost)
      this.#releaseAfterWork()
      reportAllowed(withDryRun(last, true), waiter)
    })
  }

  settle (actualCost: number): Adjusted {
    this.cost = actualCost
    return this.#grant?.settle?.(actualCost)
  }

  release (failed?: boolean): Adjusted {
    if (!isLease(this.decision)) {
      this.#leave()
      return this.#grant?.release()
    }
    if (this.#work !== undefined) return
    this.#work = { durationMs: Date.now() - this.#arrivedAt, failed }
    this.#releaseAfterWork()
  }

  forget (): void {
    this.#leave()
    this.#grant?.forget?.()
  }

  /** Under enforcement the work would have begun only with the grant, so the slots are held for as long from then. */
  #releaseAfterWork (): void {
    if (this.#grant === undefined || this.#work === undefined) return
    const { durationMs, failed } = this.#work
    const { onClose } = this.#shadows
    const release = (): void => {
      cancel()
      onClose.delete(release)
      this.#grant!.release(failed)
    }
    const cancel = after(Math.max(0, this.#grantedAt + durationMs - Date.now()), release, { unref: true })
    if (this.#shadows.isClosed) release()
    else onClose.add(release)
  }
}
