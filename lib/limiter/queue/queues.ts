import type { MaybePromise, RefusalReason } from '../../../types/policy.ts'
import { andThen } from '../../maybe-async.ts'
import { NO_QUEUE } from '../../stores/claim.ts'
import { rollBack, type StoreDriver } from '../../stores/store.ts'
import { outcomeOf } from '../../stores/decision.ts'
import { after } from '../../timer.ts'
import type { Monitor } from '../monitor.ts'
import type { Policy, PolicyClaim, PolicyDecision } from '../policy.ts'
import { demandBehind, entryOf, victimsFor } from './joining.ts'
import type { QueueHost } from './queue.ts'
import { QueueRegistry } from './registry.ts'
import { TripTime } from './trip-time.ts'
import { Waiter, type Caller } from './waiter.ts'

type Place = PolicyClaim['place']
type Decisions = readonly PolicyDecision[]

/** What those who are refused after a drain are told: by then another process should have taken over. */
const RETRY_AFTER_DRAIN_MS = 1000

export interface QueuesOptions {
  readonly store: StoreDriver
  readonly monitor: Monitor
  readonly maxWaiting: number
  readonly drainMs: number
  /** The queues in which dry runs wait. `undefined` if these are those, whose timers keep no process alive. */
  readonly shadows: Queues | undefined
}

/** Takes a waiter from queue to queue until it has its answer, and tells the store where a request stands. */
export class Queues implements QueueHost {
  readonly store: StoreDriver
  readonly monitor: Monitor
  readonly keepsAlive: boolean
  readonly tripTime = new TripTime()
  readonly #options: QueuesOptions
  readonly #registry: QueueRegistry = new QueueRegistry(this)
  #arrivals = 0
  #state: 'open' | 'draining' | 'closed' = 'open'
  #drained: Promise<void> | undefined
  #cancelDrain: (() => void) | undefined

  constructor (options: QueuesOptions) {
    this.store = options.store
    this.monitor = options.monitor
    this.keepsAlive = options.shadows !== undefined
    this.#options = options
  }

  /** The total cost that waits for a claim's key. */
  costFor (claim: PolicyClaim): number {
    return this.#registry.find(claim)?.scheduler.order.cost ?? 0
  }

  /** A newcomer's claim, with its place in its queue, so that one call to the store gives a final answer. */
  placed (claim: PolicyClaim, willQueue: boolean): PolicyClaim {
    if (claim.policy.queue === undefined) return claim
    return { ...claim, place: this.#queuesFor(claim).#placeOf(claim, willQueue) }
  }

  /** `decisions` are those that told it to wait. */
  wait (decisions: Decisions, caller: Caller): void {
    const waiter = new Waiter(++this.#arrivals, decisions, caller)
    waiter.watchCaller(() => {
      const queue = this.#registry.find(waiter.lastDecision.claim)
      if (queue !== undefined) this.#registry.dispatch(queue, { type: 'left', waiter })
    })
    this.enqueue(waiter, decisions)
  }

  /** Counts a request that did not wait in this claim's queue towards its tenant's share. */
  started (claim: PolicyClaim): void {
    // A lease is timed even while nobody waits, since it may still be held when somebody does.
    const isTimed = claim.standing.tenant !== undefined && claim.policy.queue!.sharesTime
    const registry = this.#queuesFor(claim).#registry
    const isCounted = isTimed || registry.find(claim)?.scheduler.isBusy
    if (isCounted) registry.dispatch(registry.open(claim), { type: 'started', claim })
  }

  released (claim: PolicyClaim): void {
    const registry = this.#queuesFor(claim).#registry
    const queue = registry.find(claim)
    if (queue !== undefined) registry.dispatch(queue, { type: 'released', claim })
  }

  /** Lets every queue ask again, since limits or the store have changed. */
  wakeAll (): void {
    this.#registry.dispatchToAll({ type: 'woken' })
  }

  /** Goes on serving those who wait for `drainTime`, and then closes. Newcomers who would wait are refused. */
  drain (): void {
    if (this.#options.drainMs === 0) return this.close()
    if (this.#state !== 'open') return
    this.#state = 'draining'
    this.#cancelDrain = after(this.#options.drainMs, () => this.close(), { unref: true })
  }

  /** Drains, and closes as soon as nobody waits. */
  drainAndClose (): MaybePromise<void> {
    this.drain()
    const isDrained = (): boolean => this.#state === 'closed' || !this.#registry.isBusy
    if (isDrained()) return this.close()
    return (this.#drained ??= new Promise<void>(resolve => {
      this.#registry.onSettled = () => { if (isDrained()) resolve() }
    }).then(() => this.close()))
  }

  /** Refuses all who wait, and from now on all who would. */
  close (): void {
    if (this.#state === 'closed') return
    this.#state = 'closed'
    this.#cancelDrain?.()
    this.#registry.dispatchToAll({ type: 'closed' })
  }

  /** Puts a waiter in the queue of one of the policies that say to wait. */
  enqueue (waiter: Waiter, decisions: Decisions): void {
    const [decision] = decisions.filter(({ status, claim }) => status === 'waits' && !claim.dryRun).sort(byPrecedence)
    const { claim } = waiter.lastDecision = decision
    const hasWaited = claim.place.waited || waiter.waitedMs > 0
    if (this.#state === 'closed' || (this.#state === 'draining' && !hasWaited)) this.answerClosed(waiter, decision)
    if (waiter.isDone) return this.discard(waiter, [])
    this.#returnTickets(waiter, claim.policy)
    const isAtMaxWaiting = this.#isAtMaxWaiting && !claim.place.waited
    // A request keeps its age as it moves between queues, but a leaky bucket goes by its ticket, which is new.
    const number = claim.policy.queue!.isInStore ? ++this.#arrivals : waiter.arrival
    this.#registry.dispatch(this.#registry.open(claim), { type: 'arrived', waiter, decision, number, isAtMaxWaiting })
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

  /** The store gives the refusal, so that it has fresh figures and counts towards a lockout. */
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

  discard (waiter: Waiter, decisions: Decisions): void {
    this.#returnTickets(waiter)
    for (const { claim } of decisions) this.released(claim)
    if (outcomeOf(decisions) === 'admitted') rollBack(this.store, decisions)
  }

  /** A dry run has not waited, and stays a newcomer. */
  ask (waiter: Waiter, placeOf: (claim: PolicyClaim) => Place): MaybePromise<Decisions> {
    const claims = waiter.claims.map(claim =>
      claim.dryRun ? this.placed(claim, true) : { ...claim, place: placeOf(claim) })
    return claims.length === 0 ? [] : this.store.acquire(claims) as MaybePromise<PolicyDecision[]>
  }

  /**
   * A retry passes the waiters of its other policies, or two queues could send it to and fro for ever. The exception is
   * a fair queue, whose shares would mean nothing if requests from a plain queue could pass it.
   */
  placeOfRetry (claim: PolicyClaim, { arrival, lastDecision }: Waiter): Place {
    const isFair = (of: PolicyClaim): boolean => this.#registry.find(of)?.hasSeveralTenants === true
    const mayPass = !isFair(claim) || isFair(lastDecision.claim)
    const place = this.#placeOf(claim, true, arrival, false)
    return { ...place, behind: place.behind && !mayPass, waited: true }
  }

  #queuesFor ({ dryRun }: PolicyClaim): Queues {
    return (dryRun && this.#options.shadows) || this
  }

  get #isAtMaxWaiting (): boolean {
    return this.#registry.waiting >= this.#options.maxWaiting
  }

  #placeOf (
    claim: PolicyClaim, willQueue: boolean, arrival = this.#arrivals + 1, isAtMaxWaiting = this.#isAtMaxWaiting
  ): Place {
    const { policy: { queue: settings }, rule, cost } = claim
    const scheduler = this.#registry.find(claim)?.scheduler
    const entry = entryOf(claim, arrival)
    const isFirst = scheduler?.order.wouldBeFirst(entry) ?? true
    const behind = cost > 0 && (!isFirst || scheduler?.hasBookings === true)
    const mayWait = willQueue && (settings!.isInStore
      ? !isAtMaxWaiting && cost <= settings!.capacity(rule)
      : victimsFor(scheduler?.order, claim, entry, isAtMaxWaiting, Date.now()) !== undefined)
    const demand = mayWait || isFirst ? 0 : demandBehind(scheduler!.order, claim, willQueue)
    const refusal = willQueue ? 'queue-full' : 'limit'
    return { mayWait, behind, waited: false, hasTicket: false, demand, leadMs: 0, refusal }
  }

  #returnTickets (waiter: Waiter, kept?: Policy): void {
    for (const claim of waiter.takeTickets(kept)) this.store.adjust(claim, { type: 'release', amount: claim.cost })
  }
}

/**
 * Which queue a request waits in: a leaky bucket's, where it has a ticket, then one whose waiters it must not pass,
 * then that with the longest wait. Ties go by name, so that the order in which a route lists them does not matter.
 */
function byPrecedence (one: PolicyDecision, other: PolicyDecision): number {
  const rank = ({ claim }: PolicyDecision): number => claim.policy.queue!.isInStore ? 2 : Number(claim.place.behind)
  const byName = one.claim.policy.name < other.claim.policy.name ? -1 : 1
  return rank(other) - rank(one) || other.waitMs - one.waitMs || byName
}
