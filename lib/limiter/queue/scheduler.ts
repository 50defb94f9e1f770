import type { RefusalReason } from '../../../types/policy.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { outcomeOf } from '../../stores/decision.ts'
import { decisionFor, type PolicyClaim, type PolicyDecision } from '../policy.ts'
import type { Arrival, Effect, Event, Reply } from './events.ts'
import { entryOf, victimsFor } from './joining.ts'
import { Moves } from './moves.ts'
import type { QueueEntry } from './order/entry.ts'
import { Order } from './order/order.ts'
import { Pauses } from './pauses.ts'
import { nextTripSize, type TripTime } from './trip-time.ts'
import type { Waiter } from './waiter.ts'

interface Entry extends QueueEntry {
  readonly waiter: Waiter
  readonly since: number
  /** The key's pauses that were over when it arrived. */
  readonly earlierPausesMs: number
  /** The decision that last told it to wait. */
  decision: PolicyDecision
  /** The total wait at which its deadline is set. */
  allowedMs: number
}

/** A waiter that is admitted, for a turn that has yet to begin. */
interface Booking extends Reply {
  readonly bookedAt: number
  readonly startsAt: number
}

/**
 * The state of one queue: the requests of this process that wait for one key of one policy. It does no I/O and calls
 * nobody, so it is never entered twice. `handle` takes an event, and gives the effects to run afterwards.
 *
 * - At most one trip to the store is in flight, and only the first few waiters are in it.
 * - While somebody waits, either a trip is in flight, or the queue sleeps on the first waiter's own decision.
 * - It asks again without sleeping only if the first waiter has changed, or it was woken. So it cannot spin.
 */
export class Scheduler {
  readonly order: Order<Entry>
  readonly #policy: PolicyClaim['policy']
  readonly #tripTime: TripTime
  readonly #entries = new Map<Waiter, Entry>()
  readonly #bookings: Booking[] = []
  readonly #pauses = new Pauses()
  readonly #moves = new Moves()
  /** The waiters whose retry is in flight, with the reason if they have been refused meanwhile. */
  #trip: Map<Waiter, RefusalReason | undefined> | undefined
  #tripSize = 1
  #wokenDuringTrip = false
  #sleep: { readonly entry: Entry, readonly until: number } | undefined
  /** That of the latest decision. */
  #rule: Rule
  #effects: Effect[] = []
  #now = 0

  constructor ({ policy, rule }: PolicyClaim, tripTime: TripTime) {
    this.order = new Order(policy.queue!.sharesTime)
    this.#policy = policy
    this.#rule = rule
    this.#tripTime = tripTime
  }

  get size (): number {
    return this.#entries.size
  }

  get hasBookings (): boolean {
    return this.#bookings.length > 0
  }

  /** Somebody has yet to get an answer from it. */
  get isBusy (): boolean {
    return this.size > 0 || this.hasBookings || this.#trip !== undefined
  }

  handle (event: Event, now: number): Effect[] {
    const effects = this.#effects = []
    this.#now = now
    switch (event.type) {
      case 'arrived': this.#arrive(event); break
      case 'left': this.#dismiss(event.waiter, undefined); break
      case 'finished': this.#moves.delete(event.waiter); this.#reconsiderHold(); break
      case 'expired': this.#expire(event.waiter); break
      case 'answered': this.#receive(event.replies); break
      case 'woken': this.#wake(); break
      case 'turnDue': this.#startBookings(); break
      case 'closed': this.#close(); break
      case 'started': this.order.started(event.claim, now); break
      // The slot is not free yet. The store wakes the queue when it is.
      case 'released': this.order.released(event.claim, now); return effects
    }
    this.#retryUnlessAsleep()
    return effects
  }

  #arrive ({ waiter, decision, number, isAtMaxWaiting }: Arrival): void {
    const { claim } = decision
    const position = entryOf(claim, number)
    const victims = victimsFor(this.order, claim, position, isAtMaxWaiting, this.#now)
    if (victims === undefined) return this.#emit({ type: 'refuse', waiter, reason: 'queue-full' })

    this.#observe(decision)
    const earlierPausesMs = this.#pauses.pastMs(this.#now)
    const { cost, standing, sequence } = position
    const entry =
      { cost, standing, sequence, waiter, decision, since: this.#now, earlierPausesMs, allowedMs: waiter.waitedMs }
    const wasEmpty = this.size === 0
    if (wasEmpty) this.#emit({ type: 'watch' })
    this.#entries.set(waiter, entry)
    this.order.add(entry, this.#now)
    this.#moves.add(waiter)
    for (const { waiter, decision: { claim } } of victims) {
      this.#dismiss(waiter, 'queue-evicted')
      this.#emit({ type: 'evicted', waiter, claim })
    }
    this.#emit({ type: 'enqueued', waiter, claim })
    this.#setDeadline(entry)

    if (this.order.first !== entry) return this.#reconsiderHold()
    // A moment must pass after a move, so that two queues cannot pass a waiter to and fro at once.
    const hasMoved = claim.place.waited
    // Quota may have come back before the queue began to watch, and a decision behind others says nothing of the first.
    const isDecisionCurrent = !wasEmpty && !claim.place.behind
    if (hasMoved) this.#sleepOn(entry, 1)
    else if (isDecisionCurrent) this.#sleepOn(entry, this.#tripTime.delayFor(decision))
  }

  #reconsiderHold (): void {
    const decision = this.#sleep?.entry.decision
    if (decision?.status === 'fits' && !this.#moves.holdsBack(decision)) this.#endSleep()
  }

  #allowedMs ({ earlierPausesMs }: Entry): number {
    return this.#policy.queue!.maxWaitMs(this.#rule, this.#pauses.totalMs - earlierPausesMs)
  }

  #setDeadline (entry: Entry): void {
    const allowedMs = this.#allowedMs(entry)
    this.#emit({ type: 'deadline', waiter: entry.waiter, delayMs: Math.max(0, allowedMs - entry.allowedMs) })
    entry.allowedMs = allowedMs
  }

  #expire (waiter: Waiter): void {
    const entry = this.#entries.get(waiter)
    // A pause or a slower pace may have made the allowed time longer.
    if (entry !== undefined && this.#allowedMs(entry) > entry.allowedMs) return this.#setDeadline(entry)
    // A turn that comes at the very deadline still counts, whichever timer fires first.
    if (this.#sleep !== undefined && this.#sleep.until <= this.#now) this.#wake()
    this.#retryUnlessAsleep()
    this.#dismiss(waiter, 'queue-timeout')
  }

  /** Takes a waiter out of the queue. If its retry is in flight, the reply decides what becomes of it. */
  #dismiss (waiter: Waiter, reason: RefusalReason | undefined): void {
    const entry = this.#entries.get(waiter)
    if (entry === undefined) return
    this.#remove(entry)
    if (this.#trip?.has(waiter)) this.#trip.set(waiter, reason)
    else this.#emit(reason ? { type: 'refuse', waiter, reason } : { type: 'discard', waiter, decisions: [] })
  }

  #remove (entry: Entry): void {
    const { waiter, decision: { claim }, since } = entry
    this.#entries.delete(waiter)
    this.order.remove(entry, this.#now)
    this.#moves.delete(waiter)
    this.#emit({ type: 'dequeued', waiter, claim, waitedMs: Math.max(0, this.#now - since) })
    if (this.size === 0) this.#emit({ type: 'unwatch' })
  }

  #wake (): void {
    this.#wokenDuringTrip = true
    this.#endSleep()
  }

  #sleepOn (entry: Entry, delayMs: number): void {
    this.#sleep = { entry, until: this.#now + delayMs }
    this.#emit({ type: 'timer', event: 'woken', delayMs })
  }

  #endSleep (): void {
    if (this.#sleep !== undefined) this.#emit({ type: 'timer', event: 'woken', delayMs: Infinity })
    this.#sleep = undefined
  }

  #retryUnlessAsleep (): void {
    if (this.#sleep?.entry === this.order.first) return
    this.#endSleep()
    if (this.#trip !== undefined || this.size === 0) return
    this.#trip = new Map()
    this.#wokenDuringTrip = false
    for (const { waiter } of this.order.upcoming()) if (this.#trip.set(waiter, undefined).size === this.#tripSize) break
    this.#emit({ type: 'retry', waiters: [...this.#trip.keys()] })
  }

  /** Serves the trip's waiters in order, up to the first that must go on waiting. */
  #receive (replies: readonly Reply[]): void {
    const reasons = this.#trip!
    this.#trip = undefined
    this.#endSleep()
    let blocked: Entry | undefined
    let served = 0
    let wasOvertaken = false

    for (const reply of replies) {
      const { waiter, decisions } = reply
      const entry = this.#entries.get(waiter)
      const decision = decisionFor(this.#policy, decisions)
      const outcome = outcomeOf(decisions)
      if (decision !== undefined) this.#observe(decision)
      if (entry === undefined) {
        this.#receiveDismissed(reply, reasons.get(waiter))
      } else if (blocked !== undefined || (outcome === 'waits' && this.#keeps(decision))) {
        blocked ??= entry
        entry.decision = decision ?? entry.decision
        if (outcome === 'admitted') this.#emit({ type: 'rollBack', decisions })
        wasOvertaken ||= outcome === 'admitted'
      } else {
        // Charged first, while its tenant still counts as waiting.
        this.#charge(reply)
        this.#remove(entry)
        if (outcome === 'waits') this.#move(entry, decisions)
        else this.#answerInTurn(reply)
      }
      if (blocked === undefined) served++
    }

    const last = decisionFor(this.#policy, replies.at(-1)!.decisions)
    this.#tripSize = wasOvertaken ? 1 : nextTripSize(this.#tripSize, served, last, this.#tripTime)
    // A decision on a larger demand than its own cost does not tell when the waiter fits.
    if (blocked?.decision.claim.place.demand !== 0 || this.#wokenDuringTrip) return
    this.#sleepOn(blocked, blocked.decision.status === 'fits' ? Infinity : this.#tripTime.delayFor(blocked.decision))
  }

  /** Whether a waiter that cannot start yet stays in this queue. */
  #keeps (decision: PolicyDecision | undefined): boolean {
    return decision !== undefined && (decision.status === 'waits' || this.#moves.holdsBack(decision))
  }

  #move ({ waiter, cost }: Entry, decisions: readonly PolicyDecision[]): void {
    this.#moves.add(waiter, cost)
    this.#emit({ type: 'move', waiter, decisions })
  }

  /** One that was refused meanwhile keeps what the store has granted. One whose caller left keeps nothing. */
  #receiveDismissed (reply: Reply, reason: RefusalReason | undefined): void {
    if (reason === undefined) return this.#emit({ type: 'discard', ...reply })
    if (outcomeOf(reply.decisions) === 'waits') return this.#emit({ type: 'refuse', waiter: reply.waiter, reason })
    this.#charge(reply)
    this.#answerInTurn(reply)
  }

  #charge ({ decisions }: Reply): void {
    const decision = decisionFor(this.#policy, decisions)
    if (decision !== undefined && outcomeOf(decisions) === 'admitted') this.order.started(decision.claim, this.#now)
  }

  /** No admitted waiter starts ahead of an earlier booking. */
  #answerInTurn ({ waiter, decisions }: Reply): void {
    const delayMs = decisionFor(this.#policy, decisions)?.waitMs ?? 0
    if (outcomeOf(decisions) !== 'admitted' || (delayMs === 0 && !this.hasBookings)) {
      return this.#emit({ type: 'answer', waiter, decisions, bookedMs: 0 })
    }
    if (!this.hasBookings) this.#emit({ type: 'timer', event: 'turnDue', delayMs })
    this.#bookings.push({ waiter, decisions, bookedAt: this.#now, startsAt: this.#now + delayMs })
  }

  /** A booking stays until its turn even if its caller has left, since later turns are booked behind it. */
  #startBookings (): void {
    const bookings = this.#bookings
    // The first turn has come, even if the clock has been set back since.
    const now = Math.max(this.#now, bookings[0].startsAt)
    while (bookings.length > 0 && bookings[0].startsAt <= now) {
      const { waiter, decisions, bookedAt } = bookings.shift()!
      this.#emit({ type: 'answer', waiter, decisions, bookedMs: now - bookedAt })
    }
    if (this.hasBookings) this.#emit({ type: 'timer', event: 'turnDue', delayMs: bookings[0].startsAt - now })
  }

  #close (): void {
    this.#emit({ type: 'timer', event: 'turnDue', delayMs: Infinity })
    for (const { waiter, decisions } of this.#bookings.splice(0)) {
      this.#emit({ type: 'close', waiter, decision: decisionFor(this.#policy, decisions) ?? waiter.lastDecision })
      this.#emit({ type: 'discard', waiter, decisions })
    }
    for (const { waiter, decision } of [...this.order.upcoming()]) {
      this.#dismiss(waiter, undefined)
      this.#emit({ type: 'close', waiter, decision })
    }
  }

  #observe ({ claim, lockout }: PolicyDecision): void {
    this.#rule = claim.rule
    this.#pauses.update(lockout?.pausedMs ?? 0, this.#now)
  }

  #emit (effect: Effect): void {
    this.#effects.push(effect)
  }
}
