import type { MaybePromise, RefusalReason } from '../../../types/policy.ts'
import { getOrInsert } from '../../maps.ts'
import { andThen } from '../../maybe-async.ts'
import { compareText } from '../../numbers.ts'
import { isForSlots, keyName, NO_QUEUE } from '../../stores/claim.ts'
import { outcomeOf } from '../../stores/decision.ts'
import { rollBack, type StoreDriver } from '../../stores/store.ts'
import { after } from '../../timer.ts'
import type { Decisions, PolicyClaim, PolicyDecision } from '../policy.ts'
import { demandBehind, sequenceOf, victimsFor } from './joining.ts'
import { Queue, type QueueHost } from './queue.ts'
import { Waiter, type OnAnswer, type WhenGone } from './waiter.ts'

type Place = PolicyClaim['place']

/** What those who are refused after a drain are told: by then another process should have taken over. */
const RETRY_AFTER_DRAIN_MS = 1000

/** What the queues need of their limiter. */
export interface QueuesHost {
  readonly store: StoreDriver
  readonly maxWaiting: number
  readonly drainMs: number
}

/** All queues of a limiter. It tells the store where a request stands, and takes a waiter from queue to queue. */
export class Queues implements QueueHost {
  /** Dry runs have queues of their own, so that they take no room from a real request. `undefined` in those. */
  readonly shadows
  readonly unref
  /** Timers to cancel, and callers to tell, when it closes. */
  readonly onClose = new Set<() => void>()
  waiting = 0
  readonly #host
  readonly #byName = new Map<string, Queue>()
  readonly #woken = new Set<Queue>()
  #arrivals = 0
  #state: 'open' | 'draining' | 'closed' = 'open'
  #closesOnceDrained = false

  constructor (host: QueuesHost, shadows?: Queues) {
    this.#host = host
    this.shadows = shadows
    this.unref = shadows === undefined
  }

  get isClosed (): boolean {
    return this.#state === 'closed'
  }

  /** The total cost that waits for a claim's key. */
  costFor (claim: PolicyClaim): number {
    return this.#find(claim)?.order.cost ?? 0
  }

  /** A newcomer's claim, with its place in its queue, so that one call to the store gives a final answer. */
  placed (claim: PolicyClaim, willQueue: boolean): PolicyClaim {
    if (claim.policy.queue === undefined) return claim
    return { ...claim, place: this.#queuesFor(claim).#placeOf(claim, willQueue) }
  }

  /** `decisions` are those that told it to wait, and `waitedMs` is its wait at earlier hooks. */
  wait (decisions: Decisions, waitedMs: number, whenGone: WhenGone, onAnswer: OnAnswer): void {
    const waiter = new Waiter(++this.#arrivals, decisions, waitedMs)
    waiter.onAnswer.add(onAnswer).add(whenGone(() => {
      waiter.answer()
      this.#find(waiter.decision.claim)?.leave(waiter)
    }))
    this.enqueue(waiter, decisions)
  }

  /** Counts a request that did not wait in this claim's queue towards its tenant's share. */
  started (claim: PolicyClaim): void {
    const queues = this.#queuesFor(claim)
    // A lease is timed even while nobody waits, since it may still be held when somebody does.
    const isTimed = claim.standing.tenant !== undefined && isForSlots(claim)
    if (isTimed || queues.#find(claim)?.isBusy) queues.#open(claim).started(claim)
  }

  released (claim: PolicyClaim): void {
    this.#queuesFor(claim).#find(claim)?.released(claim)
  }

  /** Lets every queue ask again, since limits or the store have changed. */
  wakeAll (): void {
    for (const queue of [...this.#byName.values()]) queue.wake()
    this.shadows?.wakeAll()
  }

  /**
   * Waits until the code that freed the quota is done, so that a request has returned all of its leases, in whatever
   * order. Fair queues ask last, or a tenant that waits at a cap of its own would miss its turn in them.
   */
  wakeSoon (queue: Queue): void {
    if (this.#woken.size === 0) {
      Promise.resolve().then(() => {
        const woken = [...this.#woken].sort(fairLast)
        this.#woken.clear()
        for (const queue of woken) queue.wake()
      })
    }
    this.#woken.add(queue)
  }

  changed (queue: Queue): void {
    if (queue.isBusy) return
    if (queue.order.isIdle && this.#byName.get(queue.name) === queue) this.#byName.delete(queue.name)
    this.#closeIfDrained()
  }

  /** Goes on serving those who wait for `drainTime`, and then closes. Newcomers who would wait are refused. */
  drain (): void {
    if (this.#state !== 'open') return
    if (this.#host.drainMs === 0) return this.close()
    this.shadows!.close()
    this.#state = 'draining'
    this.onClose.add(after(this.#host.drainMs, () => this.close(), { unref: true }))
  }

  /** Cuts the drain short once nobody waits. */
  closeWhenEmpty (): MaybePromise<void> {
    this.#closesOnceDrained = true
    this.#closeIfDrained()
    if (!this.isClosed) return new Promise<void>(resolve => this.onClose.add(resolve))
  }

  /** Refuses all who wait, and from now on all who would. */
  close (): void {
    if (this.isClosed) return
    this.#state = 'closed'
    this.shadows?.close()
    for (const queue of [...this.#byName.values()]) queue.close(this.#answerClosed)
    for (const listener of this.onClose) listener()
  }

  /** Puts a waiter in the queue of one of the policies that say to wait. */
  enqueue (waiter: Waiter, decisions: Decisions): void {
    waiter.decision = decisions.filter(({ status, claim }) => status === 'waits' && !claim.dryRun).sort(byPrecedence)[0]
    const { claim } = waiter.decision
    const hasWaited = claim.place.waited || waiter.waitedMs > 0
    if (this.isClosed || (this.#state === 'draining' && !hasWaited)) this.#answerClosed(waiter)
    if (waiter.isDone) return this.discard(waiter)
    this.#returnTickets(waiter, [claim])
    // A request keeps its age as it moves between queues, but a leaky bucket goes by its ticket, which is new.
    const arrival = claim.policy.queue!.isInStore ? ++this.#arrivals : waiter.arrival
    this.#open(claim).join(waiter, arrival, this.#isAtMaxWaiting && !claim.place.waited)
  }

  answer (waiter: Waiter, decisions: Decisions): void {
    if (waiter.isDone) return this.discard(waiter, decisions)
    this.#returnTickets(waiter)
    waiter.answer(decisions)
  }

  readonly #answerClosed = (waiter: Waiter): void => {
    const waitMs = this.#host.drainMs > 0 ? RETRY_AFTER_DRAIN_MS : Infinity
    waiter.answer([{ ...waiter.decision, status: 'closed', waitMs }])
  }

  /** Every refusal by a queue comes here. The store gives it, so that it has fresh figures and counts as a strike. */
  refuse (waiter: Waiter, reason: RefusalReason): void {
    this.#returnTickets(waiter)
    if (waiter.isDone) return
    andThen(this.#ask(waiter, (claim, isOwnQueue) => {
      const place = this.#placeOf(claim, reason === 'queue-full')
      return isOwnQueue ? { ...place, behind: true, mayWait: false, refusal: reason } : place
    }), decisions => {
      if (outcomeOf(decisions) !== 'waits') return this.answer(waiter, decisions)
      // An outage began, in which the refusing policy allows all. Another policy still says to wait.
      waiter.keepTickets(decisions)
      this.enqueue(waiter, decisions)
    })
  }

  /** Nobody wants its answer, so all that it holds is released. */
  discard (waiter: Waiter, decisions: Decisions = []): void {
    this.#returnTickets(waiter)
    for (const { claim } of decisions) this.released(claim)
    if (outcomeOf(decisions) === 'admitted') rollBack(this.#host.store, decisions)
  }

  retry (waiter: Waiter, placeInOwnQueue: Place): MaybePromise<Decisions> {
    return this.#ask(waiter, (claim, isOwnQueue) => ({
      ...isOwnQueue ? placeInOwnQueue : this.#placeInOtherQueue(claim, waiter),
      waited: true,
      hasTicket: waiter.tickets.has(claim.policy.name)
    }))
  }

  /** A dry run beside a real waiter has not waited, and stays a newcomer. A shadow asks as if it were enforced. */
  #ask (waiter: Waiter, placeOf: (claim: PolicyClaim, isOwnQueue: boolean) => Place): MaybePromise<Decisions> {
    const waiting = waiter.claims.filter(claim => this.#queuesFor(claim) === this)
    // A policy that has become a dry run gives a new ticket, so its old one goes first.
    this.#returnTickets(waiter, waiting)
    const claims = waiter.claims.map(claim => waiting.includes(claim)
      ? { ...claim, dryRun: false, place: placeOf(claim, claim.policy.name === waiter.decision.claim.policy.name) }
      : this.placed(claim, true))
    return claims.length === 0 ? [] : this.#host.store.acquire(claims) as MaybePromise<PolicyDecision[]>
  }

  /**
   * A retry passes those who wait in its other queues, or two queues could send it to and fro for ever. But one
   * from a plain queue does not pass a fair one, whose shares would then mean nothing.
   */
  #placeInOtherQueue (claim: PolicyClaim, { arrival, decision }: Waiter): Place {
    const mayPass = !this.#find(claim)?.hasSeveralTenants || this.#find(decision.claim)?.hasSeveralTenants
    const place = this.#placeOf(claim, true, arrival, false)
    // The demand behind a full queue can be less than its own cost, which has to fit.
    return mayPass ? { ...place, behind: false, demand: Math.max(place.demand, claim.cost) } : place
  }

  #queuesFor ({ dryRun }: PolicyClaim): Queues {
    return (dryRun && this.shadows) || this
  }

  #find (claim: PolicyClaim): Queue | undefined {
    return this.#byName.size === 0 ? undefined : this.#byName.get(keyName(claim))
  }

  /** It is dropped again as soon as a change leaves it idle. */
  #open (claim: PolicyClaim): Queue {
    const name = keyName(claim)
    const queue = getOrInsert(this.#byName, name, () => new Queue(name, claim, this))
    queue.hasSeveralTenants ||= claim.standing.tenant !== queue.firstTenant
    return queue
  }

  #closeIfDrained (): void {
    if (!this.#closesOnceDrained || this.waiting > 0) return
    if (![...this.#byName.values()].some(({ isBusy }) => isBusy)) this.close()
  }

  get #isAtMaxWaiting (): boolean {
    return this.waiting >= this.#host.maxWaiting
  }

  /** Where a request would stand if it came now. `willQueue` is false for a caller that never waits. */
  #placeOf (
    claim: PolicyClaim, willQueue: boolean, arrival = this.#arrivals + 1, isAtMaxWaiting = this.#isAtMaxWaiting
  ): Place {
    const { policy: { queue: settings }, rule, cost, standing } = claim
    if (settings === undefined) return NO_QUEUE
    const queue = this.#find(claim)
    const candidate = { cost, standing, sequence: sequenceOf(claim, arrival) }
    const isFirst = queue?.order.wouldBeFirst(candidate, Date.now()) ?? true
    const behind = cost > 0 && (!isFirst || queue?.hasReservations === true)
    const mayWait = willQueue && (settings.isInStore
      ? !isAtMaxWaiting && cost <= settings.capacity(rule)
      : victimsFor(queue?.order, claim, candidate, isAtMaxWaiting) !== undefined)
    const demand = mayWait || isFirst ? 0 : demandBehind(queue!.order, claim, willQueue)
    const refusal = willQueue ? 'queue-full' : 'limit'
    // Written out, since a spread that adds a field takes microseconds.
    return { mayWait, behind, waited: false, hasTicket: false, demand, leadMs: 0, refusal }
  }

  /** Gives up its places in leaky buckets, but for those of the claims that are `kept`. */
  #returnTickets ({ tickets }: Waiter, kept: readonly PolicyClaim[] = []): void {
    for (const [name, claim] of tickets) {
      if (kept.some(({ policy }) => policy.name === name)) continue
      tickets.delete(name)
      // A release drains the bucket too, which an outdated rule would do at the wrong pace.
      const { rule } = this.#find(claim) ?? claim
      this.#host.store.adjust({ ...claim, rule }, { type: 'release', amount: claim.cost })
    }
  }
}

const fairLast = (one: Queue, other: Queue) => Number(one.hasSeveralTenants) - Number(other.hasSeveralTenants)

/**
 * Which queue a request waits in: a leaky bucket's, where it has a ticket, then one whose waiters it must not pass,
 * then that with the longest wait. Ties go by name, so that the order in which a route lists them does not matter.
 */
function byPrecedence (one: PolicyDecision, other: PolicyDecision): number {
  const rank = ({ claim }: PolicyDecision) => claim.policy.queue!.isInStore ? 2 : Number(claim.place.behind)
  return rank(other) - rank(one) || other.waitMs - one.waitMs ||
    compareText(one.claim.policy.name, other.claim.policy.name)
}
