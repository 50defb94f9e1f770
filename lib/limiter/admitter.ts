import type { MaybePromise } from '../../types/policy.ts'
import { isRefusal, outcomeOf } from '../stores/decision.ts'
import { rollBack } from '../stores/store.ts'
import { Admission } from './admission.ts'
import { reportAllowed, reportRejected } from './events.ts'
import { isLease, Lease, type Grant } from './grant.ts'
import type { Decisions, PolicyClaim, PolicyDecision } from './policy.ts'
import { Queues, type QueuesHost } from './queue/queues.ts'
import { Shadow } from './queue/shadow.ts'
import type { Waiter, WhenGone } from './queue/waiter.ts'
import { severityOf } from './result.ts'

/** `undefined` if the caller left while it waited. */
export type Answer = MaybePromise<Admission | undefined>

/** Takes a request's claims to the store, all or nothing, and makes it wait where the store says so. Knows no HTTP. */
export class Admitter {
  /** Made for the first claim that needs them, so that an app without queues never loads their code. */
  queues: Queues | undefined
  readonly #host
  #isClosing = false

  constructor (host: QueuesHost) {
    this.#host = host
  }

  /**
   * Charges a request, or hands it to a queue that charges it later. Without `whenGone` it never waits. The answer is
   * synchronous if the store's is and the request does not wait. `waitedMs` is its wait at earlier hooks. A call
   * whose `signal` aborts while the store decides is rolled back, and not reported.
   */
  admit (claims: readonly PolicyClaim[], whenGone?: WhenGone, waitedMs = 0, signal?: AbortSignal): Answer {
    if (signal?.aborted) return
    const decisions = claims.length === 0 ? [] : this.#host.store.acquire(this.placed(claims, whenGone !== undefined))
    if (Array.isArray(decisions)) return this.#conclude(decisions as PolicyDecision[], whenGone, waitedMs)
    return decisions.then(arrived => {
      if (signal?.aborted && outcomeOf(arrived) === 'admitted') rollBack(this.#host.store, arrived)
      else return this.#conclude(arrived as PolicyDecision[], whenGone, waitedMs)
    })
  }

  /** A newcomer's claims, each with its place in its policy's queue. */
  placed (claims: readonly PolicyClaim[], willQueue: boolean): readonly PolicyClaim[] {
    if (!claims.some(hasQueue)) return claims
    if (this.queues === undefined) {
      this.queues = new Queues(this.#host, new Queues(this.#host))
      if (this.#isClosing) this.queues.close()
    }
    return claims.map(claim => this.queues!.placed(claim, willQueue))
  }

  /** Begins to close: those who wait are served for `drainTime`, and the rest refused. */
  drain (): void {
    this.#isClosing = true
    this.queues?.drain()
  }

  #wait (decisions: Decisions, whenGone: WhenGone, waitedMs: number): Answer {
    return new Promise(resolve => this.queues!.wait(decisions, waitedMs, whenGone, (waiter, last) =>
      resolve(last && this.#conclude(last, whenGone, waiter.waitedMs, waiter))))
  }

  /** Unless the request has to wait, it picks the refusal or makes the grants, and reports each decision. */
  #conclude (decisions: Decisions, whenGone: WhenGone | undefined, waitedMs: number, waiter?: Waiter): Answer {
    const outcome = outcomeOf(decisions)
    if (outcome === 'waits') return this.#wait(decisions, whenGone!, waitedMs)
    const isAdmitted = outcome === 'admitted'
    const grants: Grant[] = []
    let refusal: PolicyDecision | undefined
    for (let index = 0; index < decisions.length; index++) {
      let decision = decisions[index]
      const { claim, claim: { policy }, status } = decision
      const queues = policy.queue && this.queues
      if (isRefusal(status)) {
        decision = policy.withOverrideEnd(decision)
        decisions = decisions.with(index, decision)
        if (!claim.dryRun && (!refusal || severityOf(decision) > severityOf(refusal))) refusal = decision
        if (status === 'refused') policy.adaptive?.limited(claim.key)
        reportRejected(decision, isAdmitted, waiter)
      } else if (isAdmitted && status === 'waits') {
        // Only a dry run still waits when its request is admitted.
        grants[index] = new Shadow(queues!.shadows!, decision)
      } else if (isAdmitted) {
        if (!claim.place.isOwnQueue) queues?.started(claim)
        if (isLease(decision)) grants[index] = new Lease(decision, queues)
        reportAllowed(decision, waiter)
      }
    }
    return new Admission(decisions, refusal, grants, waitedMs)
  }
}

export const hasQueue = ({ policy }: PolicyClaim): boolean => policy.queue !== undefined
