import type { MaybePromise } from '../../types/policy.ts'
import { andThen } from '../maybe-async.ts'
import type { StoreDriver } from '../stores/store.ts'
import { isRefusal, outcomeOf } from '../stores/verdict.ts'
import { Admission } from './admission.ts'
import { isLease, Lease, type Grant } from './grant.ts'
import type { Monitor } from './monitor.ts'
import type { Policy, PolicyClaim, PolicyVerdict } from './policy.ts'
import { Queues } from './queue/queues.ts'
import { Waiter, type WaiterHost, type WhenGone } from './queue/waiter.ts'
import { asIfEnforced, Rehearsal } from './rehearsal.ts'
import { severityOf } from './result.ts'

/** Takes a request's claims to the store, all or nothing, and makes it wait where the store says so. Knows no HTTP. */
export class Admitter {
  readonly #store: StoreDriver
  readonly #monitor: Monitor
  readonly #real: WaiterHost
  /** Dry runs have queues of their own, so that they take no place from a real request. */
  readonly #rehearsing: WaiterHost

  constructor (store: StoreDriver, monitor: Monitor, maxWaiting: number) {
    this.#store = store
    this.#monitor = monitor
    const host = { store, monitor, placed: this.#placed }
    this.#real = {
      ...host,
      queues: new Queues(store, maxWaiting, { keepsAlive: true }),
      renewed: claim => claim.policy.renewed(claim)
    }
    this.#rehearsing = {
      ...host,
      queues: new Queues(store, maxWaiting, { keepsAlive: false }),
      renewed: claim => andThen(claim.policy.renewed(claim), renewed => renewed && asIfEnforced(renewed))
    }
  }

  /**
   * This is where a request is charged, or else by its `Waiter` later. Without `whenGone` it never waits. It gives
   * `undefined` if the caller left while it waited, and is synchronous as long as the store is and nobody waits.
   */
  admit<Own extends Policy> (
    claims: ReadonlyArray<PolicyClaim<Own>>, whenGone?: WhenGone
  ): MaybePromise<Admission<Own> | undefined> {
    const verdicts = claims.length === 0 ? [] : this.#store.acquire(this.#inTheirPlaces(claims, whenGone !== undefined))
    const admission = Array.isArray(verdicts)
      ? this.#proceed(verdicts as PolicyVerdict[], whenGone)
      : this.#proceedLater(verdicts as PromiseLike<PolicyVerdict[]>, whenGone)
    return admission as MaybePromise<Admission<Own> | undefined>
  }

  /** The total cost that waits for a claim's key. */
  queuedFor (claim: PolicyClaim): number {
    return this.#real.queues.find(claim)?.cost ?? 0
  }

  /** Lets every queue ask again, since limits or the store have changed. */
  serveAll (): void {
    this.#real.queues.serveAll()
    this.#rehearsing.queues.serveAll()
  }

  /** Refuses all who wait, and from now on all who would. */
  close (): void {
    this.#real.queues.close()
    this.#rehearsing.queues.close()
  }

  #inTheirPlaces (claims: readonly PolicyClaim[], wantsToWait: boolean): readonly PolicyClaim[] {
    return claims.some(hasQueue) ? this.#placeAll(claims, wantsToWait) : claims
  }

  #placeAll (claims: readonly PolicyClaim[], wantsToWait: boolean): PolicyClaim[] {
    return claims.map(claim => this.#placed(claim, wantsToWait))
  }

  /** A newcomer's claim, with its place in its queue. */
  readonly #placed = (claim: PolicyClaim, wantsToWait: boolean): PolicyClaim => {
    const { queues } = claim.dryRun ? this.#rehearsing : this.#real
    return hasQueue(claim) ? { ...claim, place: queues.placeOf(claim, wantsToWait, false) } : claim
  }

  #proceedLater (verdicts: PromiseLike<PolicyVerdict[]>, whenGone?: WhenGone): PromiseLike<Admission | undefined> {
    return verdicts.then(heard => this.#proceed(heard, whenGone))
  }

  #proceed (verdicts: PolicyVerdict[], whenGone: WhenGone | undefined): MaybePromise<Admission | undefined> {
    return outcomeOf(verdicts) === 'waits' ? this.#wait(verdicts, whenGone!) : this.#conclude(verdicts, 0)
  }

  /** A promise resumes the request in its own async context, not in that of whoever freed the quota. */
  #wait (verdicts: PolicyVerdict[], whenGone: WhenGone): Promise<Admission | undefined> {
    return new Promise(resolve => {
      new Waiter(this.#real, (last, waited) => resolve(this.#conclude(last, waited)), () => resolve(undefined))
        .start(verdicts, whenGone)
    })
  }

  #conclude (verdicts: readonly PolicyVerdict[], waitedMs: number): Admission {
    let refusal: PolicyVerdict | undefined
    for (let index = 0; index < verdicts.length; index++) {
      const verdict = verdicts[index]
      if (!isRefusal(verdict.status) || verdict.claim.dryRun) continue
      if (refusal === undefined || severityOf(verdict) > severityOf(refusal)) refusal = verdict
    }

    let grants: Array<Grant | undefined> | undefined
    for (let index = 0; index < verdicts.length; index++) {
      const verdict = verdicts[index]
      if (isRefusal(verdict.status)) {
        this.#monitor.rejected(verdict)
      } else if (refusal === undefined && verdict.status === 'waits') {
        (grants ??= new Array(verdicts.length))[index] = new Rehearsal(this.#rehearsing, verdict)
      } else if (refusal === undefined) {
        if (isLease(verdict)) (grants ??= new Array(verdicts.length))[index] = new Lease(this.#store, verdict)
        this.#monitor.allowed(verdict, waitedMs)
      }
    }
    return new Admission(this.#store, verdicts, refusal, grants)
  }
}

const hasQueue = ({ policy }: PolicyClaim): boolean => policy.queue !== undefined
