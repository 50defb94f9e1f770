import type { MaybePromise, RefusalReason } from '../../../types/policy.ts'
import { andThen } from '../../maybe-async.ts'
import { keyName, NO_QUEUE } from '../../stores/claim.ts'
import { outcomeOf } from '../../stores/decision.ts'
import { rollBack, type StoreDriver } from '../../stores/store.ts'
import { after } from '../../timer.ts'
import type { Monitor } from '../monitor.ts'
import type { Policy, PolicyClaim, PolicyDecision } from '../policy.ts'
import { demandBehind, entryOf, victimsFor } from './joining.ts'
import { Queue, type QueueHost } from './queue.ts'
import { Waiter, type Decisions, type OnAnswer, type WhenGone } from './waiter.ts'

type Place = PolicyClaim['place']

/** What those who are refused after a drain are told: by then another process should have taken over. */
const RETRY_AFTER_DRAIN_MS = 1000

export interface QueuesOptions {
  readonly store: StoreDriver
  readonly monitor: Monitor
  readonly maxWaiting: number
  readonly drainMs: number
}

/** All queues of a limiter. It tells the store where a request stands, and takes a waiter from queue to queue. */
export class Queues implements QueueHost {
  readonly store: StoreDriver
  readonly monitor: Monitor
  /** Dry runs have queues of their own, so that they take no room from a real request. `undefined` in those. */
  readonly shadows: Queues | undefined
  readonly unref: boolean
  readonly onClose = new Set<() => void>()
  waiting = 0
  readonly #options: QueuesOptions
  readonly #byName = new Map<string, Queue>()
  readonly #woken = new Set<Queue>()
  #arrivals = 0
  #state: 'open' | 'draining' | 'closed' = 'open'
  #closesOnceDrained = false

  constructor (options: QueuesOptions, isForShadows = false) {
    this.store = options.store
    this.monitor = options.monitor
    this.shadows = isForShadows ? undefined : new Queues(options, true)
    this.unref = isForShadows
    this.#options = options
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
    const waiter = new Waiter(++this.#arrivals, decisions, waitedMs, onAnswer)
    waiter.onDone.add(whenGone(() => {
      this.#find(waiter.lastDecision.claim)?.leave(waiter)
      waiter.answer(undefined)
    }))
    this.enqueue(waiter, decisions)
  }

  /** Counts a request that did not wait in this claim's queue towards its tenant's share. */
  started (claim: PolicyClaim): void {
    const queues = this.#queuesFor(claim)
    // A lease is timed even while nobody waits, since it may still be held when somebody does.
    const isTimed = claim.standing.tenant !== undefined && claim.policy.queue!.sharesTime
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
    const isFirst = this.#woken.size === 0
    this.#woken.add(queue)
    if (!isFirst) return
    Promise.resolve().then(() => {
      const woken = [...this.#woken].sort(fairLast)
      this.#woken.clear()
      for (const queue of woken) queue.wake()
    })
  }

  changed (queue: Queue): void {
    if (queue.isBusy) return
    if (queue.order.isIdle && this.#byName.get(queue.name) === queue) this.#byName.delete(queue.name)
    this.#closeIfDrained()
  }

  /** Goes on serving those who wait for `drainTime`, and then closes. Newcomers who would wait are refused. */
  drain (): void {
    this.shadows?.close()
    if (this.#options.drainMs === 0) return this.close()
    if (this.#state !== 'open') return
    this.#state = 'draining'
    this.onClose.add(after(this.#options.drainMs, () => this.close(), { unref: true }))
  }

  /** Drains, and closes as soon as nobody waits. */
  drainAndClose (): MaybePromise<void> {
    this.drain()
    this.#closesOnceDrained = true
    this.#closeIfDrained()
    if (!this.isClosed) return new Promise<void>(resolve => this.onClose.add(resolve))
  }

  /** Refuses all who wait, and from now on all who would. */
  close (): void {
    if (this.isClosed) return
    this.#state = 'closed'
    for (const queue of [...this.#byName.values()]) queue.close()
    for (const listener of this.onClose) listener()
  }

  /** Puts a waiter in the queue of one of the policies that say to wait. */
  enqueue (waiter: Waiter, decisions: Decisions): void {
    const [decision] = decisions.filter(({ status, claim }) => status === 'waits' && !claim.dryRun).sort(byPrecedence)
    const { claim } = waiter.lastDecision = decision
    const hasWaited = claim.place.waited || waiter.waitedMs > 0
    if (this.isClosed || (this.#state === 'draining' && !hasWaited)) this.answerClosed(waiter, decision)
    if (waiter.isDone) return this.discard(waiter)
    this.#returnTickets(waiter, claim.policy)
    // A request keeps its age as it moves between queues, but a leaky bucket goes by its ticket, which is new.
    const arrival = claim.policy.queue!.isInStore ? ++this.#arrivals : waiter.arrival
    this.#open(claim).join(waiter, decision, arrival, this.#isAtMaxWaiting && !claim.place.waited)
  }

  answer (waiter: Waiter, decisions: Decisions): void {
    if (waiter.isDone) return this.discard(waiter, decisions)
    this.#returnTickets(waiter)
    waiter.answer(decisions)
  }

  answerClosed (waiter: Waiter, decision: PolicyDecision): void {
    const waitMs = this.#options.drainMs > 0 ? RETRY_AFTER_DRAIN_MS : Infinity
    waiter.answer([{ ...decision, status: 'closed', waitMs }])
  }

  /** Every refusal by a queue comes here. The store gives it, so that it has fresh figures and counts as a strike. */
  refuse (waiter: Waiter, reason: RefusalReason): void {
    this.#returnTickets(waiter)
    if (waiter.isDone) return
    const { name } = waiter.lastDecision.claim.policy
    andThen(this.ask(waiter, claim => {
      const place = claim.policy.queue === undefined ? NO_QUEUE : this.#placeOf(claim, reason === 'queue-full')
      return claim.policy.name === name ? { ...place, behind: true, mayWait: false, refusal: reason } : place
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
    if (outcomeOf(decisions) === 'admitted') rollBack(this.store, decisions)
  }

  /** A dry run beside a real waiter has not waited, and stays a newcomer. A shadow asks as if it were enforced. */
  ask (waiter: Waiter, placeOf: (claim: PolicyClaim) => Place): MaybePromise<Decisions> {
    const claims = waiter.claims.map(claim =>
      this.#queuesFor(claim) === this ? { ...claim, dryRun: false, place: placeOf(claim) } : this.placed(claim, true))
    return claims.length === 0 ? [] : this.store.acquire(claims) as MaybePromise<PolicyDecision[]>
  }

  /**
   * A retry passes the waiters of its other policies, or two queues could send it to and fro for ever. The exception is
   * a fair queue, whose shares would mean nothing if requests from a plain queue could pass it.
   */
  placeOfRetry (claim: PolicyClaim, { arrival, lastDecision }: Waiter): Place {
    const mayPass = !this.#find(claim)?.hasSeveralTenants || this.#find(lastDecision.claim)?.hasSeveralTenants
    const place = this.#placeOf(claim, true, arrival, false)
    return { ...place, behind: place.behind && !mayPass, waited: true }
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
    const queue = this.#byName.get(name) ?? new Queue(name, claim, this)
    this.#byName.set(name, queue)
    queue.hasSeveralTenants ||= claim.standing.tenant !== queue.firstTenant
    return queue
  }

  #closeIfDrained (): void {
    if (!this.#closesOnceDrained || this.waiting > 0) return
    if (![...this.#byName.values()].some(({ isBusy }) => isBusy)) this.close()
  }

  get #isAtMaxWaiting (): boolean {
    return this.waiting >= this.#options.maxWaiting
  }

  #placeOf (
    claim: PolicyClaim, willQueue: boolean, arrival = this.#arrivals + 1, isAtMaxWaiting = this.#isAtMaxWaiting
  ): Place {
    const { policy: { queue: settings }, rule, cost } = claim
    const queue = this.#find(claim)
    const entry = entryOf(claim, arrival)
    const isFirst = queue?.order.wouldBeFirst(entry) ?? true
    const behind = cost > 0 && (!isFirst || queue?.hasReservations === true)
    const mayWait = willQueue && (settings!.isInStore
      ? !isAtMaxWaiting && cost <= settings!.capacity(rule)
      : victimsFor(queue?.order, claim, entry, isAtMaxWaiting) !== undefined)
    const demand = mayWait || isFirst ? 0 : demandBehind(queue!.order, claim, willQueue)
    const refusal = willQueue ? 'queue-full' : 'limit'
    return { mayWait, behind, waited: false, hasTicket: false, demand, leadMs: 0, refusal }
  }

  #returnTickets ({ tickets }: Waiter, kept?: Policy): void {
    for (const [name, claim] of tickets) {
      if (name === kept?.name) continue
      tickets.delete(name)
      this.store.adjust(claim, { type: 'release', amount: claim.cost })
    }
  }
}

const fairLast = (one: Queue, other: Queue): number => Number(one.hasSeveralTenants) - Number(other.hasSeveralTenants)

/**
 * Which queue a request waits in: a leaky bucket's, where it has a ticket, then one whose waiters it must not pass,
 * then that with the longest wait. Ties go by name, so that the order in which a route lists them does not matter.
 */
function byPrecedence (one: PolicyDecision, other: PolicyDecision): number {
  const rank = ({ claim }: PolicyDecision): number => claim.policy.queue!.isInStore ? 2 : Number(claim.place.behind)
  const byName = one.claim.policy.name < other.claim.policy.name ? -1 : 1
  return rank(other) - rank(one) || other.waitMs - one.waitMs || byName
}
