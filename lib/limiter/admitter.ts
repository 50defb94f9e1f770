import type { MaybePromise } from '../../types/policy.ts'
import type { StoreDriver } from '../stores/store.ts'
import { isRefusal, outcomeOf, refuses } from '../stores/verdict.ts'
import { Admission } from './admission.ts'
import { isLease, Lease, type Grant } from './grant.ts'
import type { Monitor } from './monitor.ts'
import type { Policy, PolicyClaim, PolicyVerdict } from './policy.ts'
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
    const verdicts = claims.length === 0 ? [] : this.#store.acquire(placed)
    const waitedMs = earlier === undefined ? 0 : earlier.waitedMs
    const answer = Array.isArray(verdicts)
      ? this.#proceed(verdicts as PolicyVerdict[], whenGone, waitedMs)
      : this.#proceedLater(verdicts as PromiseLike<PolicyVerdict[]>, whenGone, waitedMs)
    return answer as MaybePromise<Answer<Own>>
  }

  // Code that needs a closure has a method of its own, since V8 would allocate its context on every call of `admit`.

  #placeAll (claims: readonly PolicyClaim[], willQueue: boolean): PolicyClaim[] {
    return claims.map(claim => this.queues.placed(claim, willQueue))
  }

  #proceedLater (
    verdicts: PromiseLike<PolicyVerdict[]>, whenGone: WhenGone | undefined, waitedMs: number
  ): PromiseLike<Answer> {
    return verdicts.then(arrived => this.#proceed(arrived, whenGone, waitedMs))
  }

  #proceed (verdicts: PolicyVerdict[], whenGone: WhenGone | undefined, waitedMs: number): MaybePromise<Answer> {
    return outcomeOf(verdicts) === 'waits'
      ? this.#wait(verdicts, whenGone!, waitedMs)
      : this.#conclude(verdicts, waitedMs, undefined)
  }

  #wait (verdicts: PolicyVerdict[], whenGone: WhenGone, waitedMs: number): Promise<Answer> {
    return new Promise(resolve => this.queues.wait(verdicts, {
      whenGone,
      waitedMs,
      renew: claim => claim.policy.renewed(claim),
      answer: (last, times) => resolve(this.#conclude(last, times.waitedMs, times)),
      abandon: () => resolve(undefined)
    }))
  }

  /** Picks the refusal or makes the grants, and reports each verdict. */
  #conclude (fromStore: readonly PolicyVerdict[], waitedMs: number, times: WaitTimes | undefined): Admission {
    const hasRefusal = fromStore.some(isRefused)
    const verdicts = hasRefusal ? fromStore.map(withOverrideEnd) : fromStore
    const refusal = hasRefusal ? verdicts.reduce(severerRefusal, undefined) : undefined

    let grants: Array<Grant | undefined> | undefined
    for (let index = 0; index < verdicts.length; index++) {
      const verdict = verdicts[index]
      const { claim, status } = verdict
      if (isRefusal(status)) {
        if (status === 'refused') claim.policy.adaptive?.limited(claim.key)
        this.#monitor.rejected(verdict, times)
      } else if (refusal === undefined && status === 'waits') {
        // Only a dry run still waits when its request is admitted.
        (grants ??= new Array(verdicts.length))[index] = new Shadow(this.shadows, verdict)
      } else if (refusal === undefined) {
        if (hasQueue(claim) && claim.place.isOwnQueue !== true) this.queues.started(claim)
        if (isLease(verdict)) (grants ??= new Array(verdicts.length))[index] = new Lease(this.queues, verdict)
        this.#monitor.allowed(verdict, times)
      }
    }
    return new Admission(this.#store, verdicts, refusal, grants, waitedMs)
  }
}

const isRefused = ({ status }: PolicyVerdict): boolean => isRefusal(status)

const withOverrideEnd = (verdict: PolicyVerdict): PolicyVerdict => verdict.claim.policy.withOverrideEnd(verdict)

const severerRefusal = (found: PolicyVerdict | undefined, verdict: PolicyVerdict): PolicyVerdict | undefined =>
  refuses(verdict) && (found === undefined || severityOf(verdict) > severityOf(found)) ? verdict : found

const hasQueue = ({ policy }: PolicyClaim): boolean => policy.queue !== undefined
