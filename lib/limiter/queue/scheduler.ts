import type { RefusalReason } from '../../../types/policy.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { outcomeOf } from '../../stores/verdict.ts'
import { verdictFor, type PolicyClaim, type PolicyVerdict } from '../policy.ts'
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
  /** The verdict that last told it to wait. */
  verdict: PolicyVerdict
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
 * - While somebody waits, either a trip is in flight, or the queue sleeps on the first waiter's own verdict.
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
  /** That of the latest verdict. */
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

  #arrive ({ waiter, verdict, number, isAtMaxWaiting }: Arrival): void {
    const { claim } = verdict
    const position = entryOf(claim, number)
    const victims = victimsFor(this.order, claim, position, isAtMaxWaiting, this.#now)
    if (victims === undefined) return this.#emit({ type: 'refuse', waiter, reason: 'queue-full' })

    this.#observe(verdict)
    const earlierPausesMs = this.#pauses.pastMs(this.#now)
    const { cost, standing, sequence } = position
    const entry =
      { cost, standing, sequence, waiter, verdict, since: this.#now, earlierPausesMs, allowedMs: waiter.waitedMs }
    const wasEmpty = this.size === 0
    if (wasEmpty) this.#emit({ type: 'watch' })
    this.#entries.set(waiter, entry)
    this.order.add(entry, this.#now)
    this.#moves.add(waiter)
    for (const { waiter, verdict: { claim } } of victims) {
      this.#dismiss(waiter, 'queue-evicted')
      this.#emit({ type: 'evicted', waiter, claim })
    }
    this.#emit({ type: 'enqueued', waiter, claim })
    this.#setDeadline(entry)

    if (this.order.first !== entry) return this.#reconsiderHold()
    // A moment must pass after a move, so that two queues cannot pass a waiter to and fro at once.
    const hasMoved = claim.place.waited
    // Quota may have come back before the queue began to watch, and a verdict behind others says nothing of the first.
    const isVerdictCurrent = !wasEmpty && !claim.place.behind
    if (hasMoved) this.#sleepOn(entry, 1)
    else if (isVerdictCurrent) this.#sleepOn(entry, this.#tripTime.delayFor(verdict))
  }

  #reconsiderHold (): void {
    const verdict = this.#sleep?.entry.verdict
    if (verdict?.status === 'fits' && !this.#moves.holdsBack(verdict)) this.#endSleep()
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
    else this.#emit(reason ? { type: 'refuse', waiter, reason } : { type: 'discard', waiter, verdicts: [] })
  }

  #remove (entry: Entry): void {
    const { waiter, verdict: { claim }, since } = entry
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
      const { waiter, verdicts } = reply
      const entry = this.#entries.get(waiter)
      const verdict = verdictFor(this.#policy, verdicts)
      const outcome = outcomeOf(verdicts)
      if (verdict !== undefined) this.#observe(verdict)
      if (entry === undefined) {
        this.#receiveDismissed(reply, reasons.get(waiter))
      } else if (blocked !== undefined || (outcome === 'waits' && this.#keeps(verdict))) {
        blocked ??= entry
        entry.verdict = verdict ?? entry.verdict
        if (outcome === 'admitted') this.#emit({ type: 'takeBack', verdicts })
        wasOvertaken ||= outcome === 'admitted'
      } else {
        // Charged first, while its tenant still counts as waiting.
        this.#charge(reply)
        this.#remove(entry)
        if (outcome === 'waits') this.#move(entry, verdicts)
        else this.#answerInTurn(reply)
      }
      if (blocked === undefined) served++
    }

    const last = verdictFor(this.#policy, replies.at(-1)!.verdicts)
    this.#tripSize = wasOvertaken ? 1 : nextTripSize(this.#tripSize, served, last, this.#tripTime)
    // A verdict on a larger demand than its own cost does not tell when the waiter fits.
    if (blocked?.verdict.claim.place.demand !== 0 || this.#wokenDuringTrip) return
    this.#sleepOn(blocked, blocked.verdict.status === 'fits' ? Infinity : this.#tripTime.delayFor(blocked.verdict))
  }

  /** Whether a waiter that cannot start yet stays in this queue. */
  #keeps (verdict: PolicyVerdict | undefined): boolean {
    return verdict !== undefined && (verdict.status === 'waits' || this.#moves.holdsBack(verdict))
  }

  #move ({ waiter, cost }: Entry, verdicts: readonly PolicyVerdict[]): void {
    this.#moves.add(waiter, cost)
    this.#emit({ type: 'move', waiter, verdicts })
  }

  /** One that was refused meanwhile keeps what the store has granted. One whose caller left keeps nothing. */
  #receiveDismissed (reply: Reply, reason: RefusalReason | undefined): void {
    if (reason === undefined) return this.#emit({ type: 'discard', ...reply })
    if (outcomeOf(reply.verdicts) === 'waits') return this.#emit({ type: 'refuse', waiter: reply.waiter, reason })
    this.#charge(reply)
    this.#answerInTurn(reply)
  }

  #charge ({ verdicts }: Reply): void {
    const verdict = verdictFor(this.#policy, verdicts)
    if (verdict !== undefined && outcomeOf(verdicts) === 'admitted') this.order.started(verdict.claim, this.#now)
  }

  /** No admitted waiter starts ahead of an earlier booking. */
  #answerInTurn ({ waiter, verdicts }: Reply): void {
    const delayMs = verdictFor(this.#policy, verdicts)?.waitMs ?? 0
    if (outcomeOf(verdicts) !== 'admitted' || (delayMs === 0 && !this.hasBookings)) {
      return this.#emit({ type: 'answer', waiter, verdicts, bookedMs: 0 })
    }
    if (!this.hasBookings) this.#emit({ type: 'timer', event: 'turnDue', delayMs })
    this.#bookings.push({ waiter, verdicts, bookedAt: this.#now, startsAt: this.#now + delayMs })
  }

  /** A booking stays until its turn even if its caller has left, since later turns are booked behind it. */
  #startBookings (): void {
    const bookings = this.#bookings
    // The first turn has come, even if the clock has been set back since.
    const now = Math.max(this.#now, bookings[0].startsAt)
    while (bookings.length > 0 && bookings[0].startsAt <= now) {
      const { waiter, verdicts, bookedAt } = bookings.shift()!
      this.#emit({ type: 'answer', waiter, verdicts, bookedMs: now - bookedAt })
    }
    if (this.hasBookings) this.#emit({ type: 'timer', event: 'turnDue', delayMs: bookings[0].startsAt - now })
  }

  #close (): void {
    this.#emit({ type: 'timer', event: 'turnDue', delayMs: Infinity })
    for (const { waiter, verdicts } of this.#bookings.splice(0)) {
      this.#emit({ type: 'close', waiter, verdict: verdictFor(this.#policy, verdicts) ?? waiter.lastVerdict })
      this.#emit({ type: 'discard', waiter, verdicts })
    }
    for (const { waiter, verdict } of [...this.order.upcoming()]) {
      this.#dismiss(waiter, undefined)
      this.#emit({ type: 'close', waiter, verdict })
    }
  }

  #observe ({ claim, lockout }: PolicyVerdict): void {
    this.#rule = claim.rule
    this.#pauses.update(lockout?.pausedMs ?? 0, this.#now)
  }

  #emit (effect: Effect): void {
    this.#effects.push(effect)
  }
}
