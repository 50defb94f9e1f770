import { AsyncResource } from 'node:async_hooks'
import type { MaybePromise, RefusalReason } from '../../../types/policy.ts'
import { andThen, ignore, isPromise, mapInOrder } from '../../maybe-async.ts'
import { NO_QUEUE } from '../../stores/claim.ts'
import { takeBack, type StoreDriver } from '../../stores/store.ts'
import { outcomeOf, takesTicket } from '../../stores/verdict.ts'
import { after } from '../../timer.ts'
import type { Monitor } from '../monitor.ts'
import type { Policy, PolicyClaim, PolicyVerdict } from '../policy.ts'
import type { Bookings } from './bookings.ts'
import type { Member } from './queue.ts'
import type { Queues, Seat } from './queues.ts'

/** Arranges for `leave` to be called, perhaps at once, if the caller goes away. Gives a function that ends that. */
export type WhenGone = (leave: () => void) => () => void

export interface WaiterHost {
  readonly store: StoreDriver
  readonly monitor: Monitor
  readonly queues: Queues
  /** The claim under today's limits, or `undefined` if its client is exempt by now. */
  renewed (claim: PolicyClaim): MaybePromise<PolicyClaim | undefined>
  /** The claim as a newcomer's. */
  placed (claim: PolicyClaim, wantsToWait: boolean): PolicyClaim
}

/**
 * docs/architecture.md draws the transitions.
 * - `arriving`: it has been told to wait, and is about to take a seat.
 * - `queued`: it has a seat, and waits for its queue to let it ask.
 * - `asking`: it has a seat, and a retry is on its way.
 * - `dismissed`: it has lost its seat. The store has the last word, so that a refusal has fresh figures.
 * - `booked`: it is admitted, for a turn that has yet to begin.
 * - `done`: it has had its answer, or its caller has left. What the store still grants is given back.
 */
type State =
  | { readonly name: 'queued' | 'asking', readonly seat: Seat, readonly since: number }
  | { readonly name: 'dismissed', readonly policy: Policy, readonly reason: RefusalReason }
  | { readonly name: 'arriving' | 'booked' | 'done' }

const ARRIVING: State = { name: 'arriving' }
const DONE: State = { name: 'done' }
const RETRY = { ...NO_QUEUE, waited: true }

/** A request that waits. It has spent nothing, and sits in the queue of one policy at a time. */
export class Waiter implements Member {
  readonly #host: WaiterHost
  readonly #conclude: (verdicts: readonly PolicyVerdict[], waitedMs: number) => void
  readonly #abandon: () => void
  /** A policy's functions may read an AsyncLocalStorage, and a retry starts from another request or a timer. */
  readonly #context = new AsyncResource('fastify-limiter:waiter')
  #state = ARRIVING
  #claims: PolicyClaim[] = []
  /** The claims under which it took tickets in queues that the store keeps. */
  #tickets: PolicyClaim[] = []
  /** The verdict that it was last told to wait by. */
  #told: PolicyVerdict | undefined
  #waitedMs = 0
  #stopWatching: () => void = ignore
  #cancelDeadline: () => void = ignore
  #interrupt: () => void = ignore

  /** One of the two is called, once: with the last verdicts, or if the caller has left. */
  constructor (
    host: WaiterHost,
    conclude: (verdicts: readonly PolicyVerdict[], waitedMs: number) => void,
    abandon: () => void = ignore
  ) {
    this.#host = host
    this.#conclude = conclude
    this.#abandon = abandon
  }

  /** `verdicts` are those that told it to wait. */
  start (verdicts: PolicyVerdict[], whenGone: WhenGone): void {
    this.#claims = verdicts.map(({ claim }) => claim)
    this.#keepTickets(verdicts)
    this.#stopWatching = whenGone(() => this.#end(this.#abandon))
    if (this.#state !== DONE) this.#enqueue(verdicts)
  }

  /** If a function fails by now, the limits that it gave before still hold. */
  prepare (): MaybePromise<unknown> {
    const keep = (claims: PolicyClaim[]): void => { this.#claims = claims }
    try {
      const renewed = this.#context.runInAsyncScope(() => mapInOrder(this.#claims, this.#host.renewed))
      if (!isPromise(renewed)) return keep(renewed)
      // A function that never answers must not hold up the queue once its waiter has gone.
      return new Promise<void>(resolve => {
        this.#interrupt = resolve
        renewed.then(keep, ignore).then(resolve)
      })
    } catch {}
  }

  ask (demand: number, leadMs: number): MaybePromise<PolicyVerdict[]> {
    const state = this.#state as State & { name: 'queued' }
    this.#state = { ...state, name: 'asking' }
    return this.#acquire(claim => {
      const hasTicket = this.#tickets.some(({ policy }) => policy === claim.policy)
      if (claim.policy === state.seat.claim.policy) {
        return { ...RETRY, mayWait: true, hasTicket, demand: demand > claim.cost ? demand : 0, leadMs }
      }
      return claim.policy.queue === undefined ? RETRY : { ...this.#host.queues.placeOf(claim, true, true), hasTicket }
    })
  }

  hear (verdicts: PolicyVerdict[], mustStay: boolean, bookings: Bookings): boolean {
    const state = this.#state
    const outcome = outcomeOf(verdicts)
    if (outcome === 'admitted') this.#spendTickets(verdicts)
    if (state.name !== 'asking') {
      this.#hearWithoutSeat(verdicts, bookings)
      return false
    }

    const own = verdicts.find(({ claim }) => claim.policy === state.seat.claim.policy && !claim.dryRun)
    if (own !== undefined) state.seat.queue.heard(own)
    this.#state = { ...state, name: 'queued' }
    if (mustStay || (outcome === 'waits' && own?.status === 'waits')) {
      this.#told = own ?? this.#told
      if (outcome === 'admitted') takeBack(this.#host.store, verdicts)
      return this.#state.name === 'queued'
    }
    if (outcome === 'waits') this.#enqueue(verdicts)
    else this.#answerInTurn(verdicts, bookings)
    return false
  }

  evict (): void {
    const { policy, client } = this.#told!.claim
    this.#dismiss('queue-evicted')
    this.#host.monitor.evicted(policy, client.key, 'queue')
  }

  close (): void {
    this.#answer([{ ...this.#told!, status: 'closed', waitMs: Infinity }])
  }

  /** Takes a seat in the queue of a policy that says to wait, leaving the one that it had. */
  #enqueue (verdicts: PolicyVerdict[]): void {
    const { queues, monitor } = this.#host
    const [told] = verdicts.filter(({ status, claim }) => status === 'waits' && !claim.dryRun).sort(byHoldOnWaiter)
    this.#told = told
    this.#moveTo(ARRIVING, told.claim.policy)
    if (this.#state === DONE) return
    if (queues.closed) return this.close()
    if (!queues.hasRoom(told.claim, told.claim.place.waited)) return this.#dismiss('queue-full')

    const seat = queues.enqueue(told.claim, this)
    const { queue, position } = seat
    const isAlone = queue.list.head === queue.list.tail
    this.#state = { name: 'queued', seat, since: Date.now() }
    queue.heard(told)
    const pausedBefore = queue.pausedMs - queue.pauseLeftMs
    queues.makeRoom(seat)
    monitor.queued(told.claim)
    if (!position.isListed) return
    // A new queue asks again at once, since quota may have come back before anybody watched for it.
    if (isAlone) queue.serve()
    else if (queue.list.head === position) queue.sleep(told)
    if (position.isListed) this.#setDeadline(seat, pausedBefore, this.#waitedMs)
  }

  /** The time allowed may have grown when it ends, by a pause or a slower pace. */
  #setDeadline (seat: Seat, pausedBefore: number, allowedSoFar: number): void {
    const { claim: { policy }, queue } = seat
    const allowed = (): number => policy.queue!.maxWaitMs(queue.rule, queue.pausedMs - pausedBefore)
    const allowedMs = allowed()
    this.#cancelDeadline = after(Math.max(0, allowedMs - allowedSoFar), () => {
      if (allowed() > allowedMs) this.#setDeadline(seat, pausedBefore, allowedMs)
      else this.#dismiss('queue-timeout')
    }, { unref: !this.#host.queues.keepsAlive })
  }

  #answerInTurn (verdicts: PolicyVerdict[], bookings: Bookings): void {
    const startsInMs = verdicts.find(({ claim }) => claim.place.leadMs > 0)?.waitMs ?? 0
    const startsLater = outcomeOf(verdicts) === 'admitted' && (startsInMs > 0 || !bookings.isEmpty)
    if (startsLater) this.#book(verdicts, bookings, startsInMs)
    else this.#answer(verdicts)
  }

  /** A turn whose caller has left is given back only when it comes, since later turns may be booked behind it. */
  #book (verdicts: PolicyVerdict[], bookings: Bookings, delayMs: number): void {
    const bookedAt = Date.now()
    const start = (): void => {
      if (this.#state === DONE) takeBack(this.#host.store, verdicts)
      else this.#answer(verdicts, Date.now() - bookedAt)
    }
    const cancel = (): void => {
      this.close()
      takeBack(this.#host.store, verdicts)
    }
    bookings.add(delayMs, { start, cancel })
    if (this.#state !== DONE) this.#moveTo({ name: 'booked' })
  }

  #dismiss (reason: RefusalReason): void {
    const wasAsking = this.#state.name === 'asking'
    this.#moveTo({ name: 'dismissed', policy: this.#told!.claim.policy, reason })
    if (!wasAsking) this.#askForRefusal()
  }

  /** Hears the answer to a retry that was under way when it lost its seat. */
  #hearWithoutSeat (verdicts: PolicyVerdict[], bookings: Bookings): void {
    this.#returnTickets()
    if (this.#state === DONE) takeBack(this.#host.store, verdicts)
    else if (outcomeOf(verdicts) === 'waits') this.#askForRefusal()
    else this.#answerInTurn(verdicts, bookings)
  }

  /** It asks as a newcomer behind others would, so that the refusal counts towards a lockout. */
  #askForRefusal (): void {
    const state = this.#state
    if (state.name !== 'dismissed') return
    const { policy, reason } = state
    const answer = this.#acquire(claim => {
      const place = claim.policy.queue ? this.#host.queues.placeOf(claim, reason === 'queue-full', false) : NO_QUEUE
      return claim.policy === policy ? { ...place, behind: true, mayWait: false, refusal: reason } : place
    })
    andThen<PolicyVerdict[], unknown>(answer, verdicts => {
      if (this.#state === DONE) return takeBack(this.#host.store, verdicts)
      if (outcomeOf(verdicts) !== 'waits') return this.#answer(verdicts)
      // An outage began, in which the refusing policy allows all. The others still have their say.
      this.#state = ARRIVING
      this.#keepTickets(verdicts)
      this.#enqueue(verdicts)
    })
  }

  /** A dry run has not waited, and stays a newcomer. */
  #acquire (placeOf: (claim: PolicyClaim) => PolicyClaim['place']): MaybePromise<PolicyVerdict[]> {
    const placed = (claim: PolicyClaim): PolicyClaim =>
      claim.dryRun ? this.#host.placed(claim, true) : { ...claim, place: placeOf(claim) }
    const claims = this.#claims.map(placed)
    return claims.length === 0 ? [] : this.#host.store.acquire(claims) as MaybePromise<PolicyVerdict[]>
  }

  #answer (verdicts: PolicyVerdict[], bookedMs = 0): void {
    this.#end(() => this.#conclude(verdicts, this.#waitedMs + Math.max(0, bookedMs)))
  }

  #end (tell: () => void): void {
    if (this.#state === DONE) return
    this.#stopWatching()
    this.#moveTo(DONE)
    tell()
  }

  /** Gives up its seat, and its tickets but for that of `keptPolicy`. A retry under way may yet spend those. */
  #moveTo (next: State, keptPolicy?: Policy): void {
    const state = this.#state
    this.#state = next
    this.#cancelDeadline()
    this.#interrupt()
    if (state.name === 'queued' || state.name === 'asking') {
      const waitedMs = Math.max(0, Date.now() - state.since)
      this.#waitedMs += waitedMs
      state.seat.claim.policy.stats.waitMs += waitedMs
      this.#host.queues.dequeue(state.seat)
    }
    if (state.name !== 'asking' && state.name !== 'dismissed') this.#returnTickets(keptPolicy)
  }

  #keepTickets (verdicts: PolicyVerdict[]): void {
    this.#tickets = verdicts.flatMap(({ claim, status }) => takesTicket(claim, status, 'waits') ? claim : [])
  }

  #spendTickets (verdicts: PolicyVerdict[]): void {
    const spent = verdicts.filter(({ claim }) => claim.place.hasTicket).map(({ claim }) => claim.policy)
    this.#tickets = this.#tickets.filter(({ policy }) => !spent.includes(policy))
  }

  #returnTickets (keptPolicy?: Policy): void {
    const returned = this.#tickets.filter(({ policy }) => policy !== keptPolicy)
    this.#tickets = this.#tickets.filter(({ policy }) => policy === keptPolicy)
    for (const claim of returned) this.#host.store.adjust(claim, { type: 'release', amount: claim.cost })
  }
}

/** First a queue in which it has a ticket, then one whose waiters it must not pass, then the longest wait. */
function byHoldOnWaiter (one: PolicyVerdict, other: PolicyVerdict): number {
  const rank = ({ claim }: PolicyVerdict): number => claim.rule.algorithm.queue ? 2 : Number(claim.place.behind)
  return rank(other) - rank(one) || other.waitMs - one.waitMs || 0
}
