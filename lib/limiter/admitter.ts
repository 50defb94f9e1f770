import type { MaybePromise } from '../../types/policy.ts'
import { isRefusal, outcomeOf, refuses } from '../stores/decision.ts'
import type { StoreDriver } from '../stores/store.ts'
import { Admission } from './admission.ts'
import { isLease, Lease, type Grant } from './grant.ts'
import type { Monitor } from './monitor.ts'
import type { Policy, PolicyClaim, PolicyDecision } from './policy.ts'
import { Queues, type QueuesOptions } from './queue/queues.ts'
import { Shadow } from './queue/shadow.ts'
import type { Decisions, Waiter, WhenGone } from './queue/waiter.ts'
import { severityOf } from './result.ts'

/** `undefined` if the caller left while it waited. */
type Answer<Own extends Policy = Policy> = Admission<Own> | undefined

/** Takes a request's claims to the store, all or nothing, and makes it wait where the store says so. Knows no HTTP. */
export class Admitter {
  readonly #options: QueuesOptions
  readonly #store: StoreDriver
  readonly #monitor: Monitor
  /** Made for the first claim that needs them, so that an app without queues never loads their code. */
  #queues: Queues | undefined
  #isClosing = false

  constructor (options: QueuesOptions) {
    this.#options = options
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
    const decisions = claims.length === 0 ? [] : this.#store.acquire(this.placed(claims, whenGone !== undefined))
    const waitedMs = earlier === undefined ? 0 : earlier.waitedMs
    const answer = Array.isArray(decisions)
      ? this.#proceed(decisions as PolicyDecision[], whenGone, waitedMs)
      : this.#proceedLater(decisions as PromiseLike<PolicyDecision[]>, whenGone, waitedMs)
    return answer as MaybePromise<Answer<Own>>
  }

  /** A newcomer's claims, each with its place in its policy's queue. */
  placed (claims: readonly PolicyClaim[], willQueue: boolean): readonly PolicyClaim[] {
    return claims.some(hasQueue) ? this.#placeAll(claims, willQueue) : claims
  }

  /** The total cost that waits for a claim's key. */
  queuedFor (claim: PolicyClaim): number {
    return this.#queues?.costFor(claim) ?? 0
  }

  /** Limits or the store have changed, so waiters may fit now. */
  wakeAll (): void {
    this.#queues?.wakeAll()
  }

  /** Begins to close: those who wait are served for `drainTime`, and the rest refused. */
  drain (): void {
    this.#isClosing = true
    this.#queues?.drain()
  }

  /** Drains, and is done as soon as nobody waits. */
  close (): MaybePromise<void> {
    this.drain()
    return this.#queues?.drainAndClose()
  }

  // Code that needs a closure has a method of its own, since V8 would allocate its context on every call of `admit`.

  #placeAll (claims: readonly PolicyClaim[], willQueue: boolean): PolicyClaim[] {
    if (this.#queues === undefined) {
      this.#queues = new Queues(this.#options)
      if (this.#isClosing) this.#queues.drainAndClose()
    }
    return claims.map(claim => this.#queues!.placed(claim, willQueue))
  }

  #proceedLater (decisions: PromiseLike<Decisions>, whenGone: WhenGone | undefined, waitedMs: number) {
    return decisions.then(arrived => this.#proceed(arrived, whenGone, waitedMs))
  }

  #proceed (decisions: Decisions, whenGone: WhenGone | undefined, waitedMs: number): MaybePromise<Answer> {
    return outcomeOf(decisions) === 'waits'
      ? this.#wait(decisions, whenGone!, waitedMs)
      : this.#conclude(decisions, waitedMs, undefined)
  }

  #wait (decisions: Decisions, whenGone: WhenGone, waitedMs: number): Promise<Answer> {
    return new Promise(resolve => this.#queues!.wait(decisions, waitedMs, whenGone, (last, waiter) =>
      resolve(last && this.#conclude(last, waiter.waitedMs, waiter))))
  }

  /** Picks the refusal or makes the grants, and reports each decision. */
  #conclude (fromStore: Decisions, waitedMs: number, waiter: Waiter | undefined): Admission {
    const hasRefusal = fromStore.some(isRefused)
    const decisions = hasRefusal ? fromStore.map(withOverrideEnd) : fromStore
    const refusal = hasRefusal ? decisions.reduce(severerRefusal, undefined) : undefined

    let grants: Array<Grant | undefined> | undefined
    for (let index = 0; index < decisions.length; index++) {
      const decision = decisions[index]
      const { claim, status } = decision
      const queues = hasQueue(claim) ? this.#queues : undefined
      if (isRefusal(status)) {
        if (status === 'refused') claim.policy.adaptive?.limited(claim.key)
        this.#monitor.rejected(decision, waiter, refusal === undefined)
      } else if (refusal === undefined && status === 'waits') {
        // Only a dry run still waits when its request is admitted.
        (grants ??= [])[index] = new Shadow(queues!.shadows!, decision)
      } else if (refusal === undefined) {
        if (claim.place.isOwnQueue !== true) queues?.started(claim)
        if (isLease(decision)) (grants ??= [])[index] = new Lease(this.#store, decision, queues)
        this.#monitor.allowed(decision, waiter)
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
