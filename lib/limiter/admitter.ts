import type { MaybePromise } from '../../types/policy.ts'
import type { StoreDriver } from '../stores/store.ts'
import { isRefusal, outcomeOf, refuses } from '../stores/decision.ts'
import { Admission } from './admission.ts'
import { isLease, Lease, type Grant } from './grant.ts'
import type { Monitor } from './monitor.ts'
import type { Policy, PolicyClaim, PolicyDecision } from './policy.ts'
import { Queues, type QueuesOptions } from './queue/queues.ts'
import type { WaitTimes, WhenGone } from './queue/waiter.ts'
import { severityOf } from './result.ts'
import { Shadow } from './shadow.ts'

/** `undefined` if the caller left while it waited. */
type Answer<Own extends Policy = Policy> = Admission<Own> | undefined

/** Takes a request's claims to the store, all or nothing, and makes it wait where the store says so. Knows no HTTP. */
export class Admitter {
  readonly queues: Queues
  /** Dry runs have queues of their own, so that they take no room from a real request. */
  readonly shadows: Queues
  readonly #store: StoreDriver
  readonly #monitor: Monitor

  constructor (options: Omit<QueuesOptions, 'shadows'>) {
    this.shadows = new Queues({ ...options, shadows: undefined })
    this.queues = new Queues({ ...options, shadows: this.shadows })
    this.#store = options.store
    this.#monitor = options.monitor
  }

  /**
   * Charges a request, or hands it to a queue that charges it later. Without `whenGone` it never waits. The answer is
   * synchronous if the store's is and the request does not wait. `earlier` is its admission at an earlier hook.
   */
  admit<Own extends Policy> (
    claims: ReadonlyArray<PolicyClaim<Own>>, whenGone?: WhenGone, earlier?: Admission<Own>
  ): MaybePromise<Answer<Own>> {
    const placed = claims.some(hasQueue) ? this.#placeAll(claims, whenGone !== undefined) : claims
    const decisions = claims.length === 0 ? [] : this.#store.acquire(placed)
    const waitedMs = earlier === undefined ? 0 : earlier.waitedMs
    const answer = Array.isArray(decisions)
      ? this.#proceed(decisions as PolicyDecision[], whenGone, waitedMs)
      : this.#proceedLater(decisions as PromiseLike<PolicyDecision[]>, whenGone, waitedMs)
    return answer as MaybePromise<Answer<Own>>
  }

  // Code that needs a closure has a method of its own, since V8 would allocate its context on every call of `admit`.

  #placeAll (claims: readonly PolicyClaim[], willQueue: boolean): PolicyClaim[] {
    return claims.map(claim => this.queues.placed(claim, willQueue))
  }

  #proceedLater (
    decisions: PromiseLike<PolicyDecision[]>, whenGone: WhenGone | undefined, waitedMs: number
  ): PromiseLike<Answer> {
    return decisions.then(arrived => this.#proceed(arrived, whenGone, waitedMs))
  }

  #proceed (decisions: PolicyDecision[], whenGone: WhenGone | undefined, waitedMs: number): MaybePromise<Answer> {
    return outcomeOf(decisions) === 'waits'
      ? this.#wait(decisions, whenGone!, waitedMs)
      : this.#conclude(decisions, waitedMs, undefined)
  }

  #wait (decisions: PolicyDecision[], whenGone: WhenGone, waitedMs: number): Promise<Answer> {
    return new Promise(resolve => this.queues.wait(decisions, {
      whenGone,
      waitedMs,
      renew: claim => claim.policy.claimAt(claim.client, claim.cost, claim.standing),
      answer: (last, times) => resolve(this.#conclude(last, times.waitedMs, times)),
      abandon: () => resolve(undefined)
    }))
  }

  /** Picks the refusal or makes the grants, and reports each decision. */
  #conclude (fromStore: readonly PolicyDecision[], waitedMs: number, times: WaitTimes | undefined): Admission {
    const hasRefusal = fromStore.some(isRefused)
    const decisions = hasRefusal ? fromStore.map(withOverrideEnd) : fromStore
    const refusal = hasRefusal ? decisions.reduce(severerRefusal, undefined) : undefined

    let grants: Array<Grant | undefined> | undefined
    for (let index = 0; index < decisions.length; index++) {
      const decision = decisions[index]
      const { claim, status } = decision
      if (isRefusal(status)) {
        if (status === 'refused') claim.policy.adaptive?.limited(claim.key)
        this.#monitor.rejected(decision, times)
      } else if (refusal === undefined && status === 'waits') {
        // Only a dry run still waits when its request is admitted.
        (grants ??= new Array(decisions.length))[index] = new Shadow(this.shadows, decision)
      } else if (refusal === undefined) {
        if (hasQueue(claim) && claim.place.isOwnQueue !== true) this.queues.started(claim)
        if (isLease(decision)) (grants ??= new Array(decisions.length))[index] = new Lease(this.queues, decision)
        this.#monitor.allowed(decision, times)
      }
    }
    return new Admission(this.#store, decisions, refusal, grants, waitedMs)
  }
}

const isRefused = ({ status }: PolicyDecision): boolean => isRefusal(status)

const withOverrideEnd = (decision: PolicyDecision): PolicyDecision => decision.claim.policy.withOverrideEnd(decision)

const severerRefusal = (found: PolicyDecision | undefined, decision: PolicyDecision): PolicyDecision | undefined =>
  refuses(decision) && (found === undefined || severityOf(decision) > severityOf(found)) ? decision : found

const hasQueue = ({ policy }: PolicyClaim): boolean => policy.queue !== undefined
