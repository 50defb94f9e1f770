import type { MaybePromise } from '../../types/policy.ts'
import { isRefusal, outcomeOf, refuses } from '../stores/decision.ts'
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
  readonly #host: QueuesHost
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
    if (Array.isArray(decisions)) return this.#proceed(decisions as PolicyDecision[], whenGone, waitedMs)
    return decisions.then(arrived => {
      if (signal?.aborted && outcomeOf(arrived) === 'admitted') rollBack(this.#host.store, arrived)
      else return this.#proceed(arrived as PolicyDecision[], whenGone, waitedMs)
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

  #proceed (decisions: Decisions, whenGone: WhenGone | undefined, waitedMs: number): Answer {
    if (outcomeOf(decisions) !== 'waits') return this.#conclude(decisions, waitedMs)
    return new Promise(resolve => this.queues!.wait(decisions, waitedMs, whenGone!, (waiter, last) =>
      resolve(last && this.#conclude(last, waiter.waitedMs, waiter))))
  }

  /** Picks the refusal or makes the grants, and reports each decision. */
  #conclude (fromStore: Decisions, waitedMs: number, waiter?: Waiter): Admission {
    let decisions = fromStore
    let refusal: PolicyDecision | undefined
    for (let index = 0; index < decisions.length; index++) {
      if (!isRefusal(decisions[index].status)) continue
      const decision = decisions[index].claim.policy.withOverrideEnd(decisions[index])
      decisions = decisions.with(index, decision)
      if (refuses(decision) && (!refusal || severityOf(decision) > severityOf(refusal))) refusal = decision
    }

    const grants: Grant[] = []
    for (let index = 0; index < decisions.length; index++) {
      const decision = decisions[index]
      const { claim, status } = decision
      const queues = claim.policy.queue && this.queues
      if (isRefusal(status)) {
        if (status === 'refused') claim.policy.adaptive?.limited(claim.key)
        reportRejected(decision, refusal === undefined, waiter)
      } else if (refusal === undefined && status === 'waits') {
        // Only a dry run still waits when its request is admitted.
        grants[index] = new Shadow(queues!.shadows!, decision)
      } else if (refusal === undefined) {
        if (!claim.place.isOwnQueue) queues?.started(claim)
        if (isLease(decision)) grants[index] = new Lease(decision, queues)
        reportAllowed(decision, waiter)
      }
    }
    return new Admission(decisions, refusal, grants, waitedMs)
  }
}

const hasQueue = ({ policy }: PolicyClaim): boolean => policy.queue !== undefined
