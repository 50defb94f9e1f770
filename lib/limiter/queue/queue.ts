import type { RefusalReason } from '../../../types/policy.ts'
import { andThen, ignore, isPromise } from '../../maybe-async.ts'
import { bare, isForSlots, type Claim } from '../../stores/claim.ts'
import { outcomeOf } from '../../stores/decision.ts'
import { rollBack } from '../../stores/store.ts'
import { after, type Cancel } from '../../timer.ts'
import { reportEvicted, reportQueued } from '../events.ts'
import { decisionFor, type Decisions, type PolicyClaim, type PolicyDecision } from '../policy.ts'
import { sequenceOf, victimsFor } from './joining.ts'
import { Moves } from './moves.ts'
import { Order } from './order/order.ts'
import { Retries, type RetryHost } from './retries.ts'
import type { Waiter } from './waiter.ts'

/** What a queue needs of the limiter's `Queues`. Each waiter that it lets go ends in one of the last four calls. */
export interface QueueHost extends RetryHost {
  /** For `after`: whether timers must not keep the process alive. */
  readonly unref: boolean
  /** The number of waiters in all queues. */
  waiting: number
  wakeSoon (queue: Queue): void
  /** Told after each change of a queue. */
  changed (queue: Queue): void
  answer (waiter: Waiter, decisions: Decisions): void
  enqueue (waiter: Waiter, decisions: Decisions): void
  refuse (waiter: Waiter, reason: RefusalReason): void
  discard (waiter: Waiter, decisions?: Decisions): void
}

/** A waiter that the store has admitted for a moment that is still to come. */
interface Reservation {
  readonly waiter: Waiter
  readonly decisions: Decisions
  readonly madeAt: number
  readonly cancelTimer: Cancel
  isDue: boolean
}

/**
 * The requests of this process that wait for one key of one policy. Each method changes the state and then calls
 * `#pump`, which sees to it that either a retry batch is in flight, or the queue sleeps on its first waiter's decision.
 */
export class Queue {
  readonly name
  readonly order = new Order()
  readonly firstTenant
  /** More than one tenant has come since it was made, so its shares matter. */
  hasSeveralTenants = false
  /** The limits of the latest decision. */
  rule: Claim['rule']
  readonly #host
  readonly #policy
  readonly #claim
  readonly #retries
  readonly #moves = new Moves()
  readonly #waiters = new Set<Waiter>()
  readonly #reservations: Reservation[] = []
  /** The waiters whose retry is in flight, each with the reason if it has been refused meanwhile. */
  #batch: Map<Waiter, RefusalReason | undefined> | undefined
  #wasWokenDuringBatch = false
  #sleep: { readonly waiter: Waiter, readonly until: number, readonly cancel: Cancel } | undefined
  /** The length of all known pauses of the key, past and to come. They lengthen the default deadline. */
  #pausesMs = 0
  #pausedUntil = 0
  #unwatch = ignore

  constructor (name: string, claim: PolicyClaim, host: QueueHost) {
    this.name = name
    this.firstTenant = claim.standing.tenant
    this.#host = host
    this.#policy = claim.policy
    this.#claim = bare(claim)
    this.rule = claim.rule
    this.#retries = new Retries(host, () => this.wake())
  }

  get hasReservations (): boolean {
    return this.#reservations.length > 0
  }

  /** Somebody has yet to get an answer from it. */
  get isBusy (): boolean {
    return this.#waiters.size > 0 || this.hasReservations || this.#batch !== undefined
  }

  /** The lower `arrival` is, the earlier it counts as having come. */
  join (waiter: Waiter, arrival: number, isAtMaxWaiting: boolean): void {
    const { claim } = waiter.decision
    this.#observe(waiter.decision)
    waiter.sequence = sequenceOf(claim, arrival)
    waiter.joinedAt = Date.now()
    waiter.earlierPausesMs = this.#pausesMs - (this.#pausedUntil - waiter.joinedAt)
    const victims = victimsFor(this.order, claim, waiter, isAtMaxWaiting)

    if (victims === undefined || this.#isPausedPastDeadline(waiter)) {
      this.#host.refuse(waiter, victims === undefined ? 'queue-full' : 'queue-timeout')
    } else {
      this.#add(waiter)
      for (const victim of victims) {
        const { claim } = victim.decision
        this.#dismiss(victim, 'queue-evicted')
        victim.inContext(() => reportEvicted(claim))
      }
      // A moment must pass after a move, so that two queues cannot pass a waiter to and fro for ever.
      if (claim.place.waited && this.order.first === waiter) this.#sleepOn(waiter, 1)
      waiter.inContext(() => reportQueued(claim))
    }
    this.#pump()
  }

  /** Takes a waiter out, to refuse it. Without a reason its caller has gone. */
  leave (waiter: Waiter, reason?: RefusalReason): void {
    this.#dismiss(waiter, reason)
    this.#pump()
  }

  /** Quota may have come back. */
  wake (): void {
    this.#wasWokenDuringBatch = true
    this.#endSleep()
    this.#pump()
  }

  /** A request was admitted, whether or not it waited here. That may change which waiter is first. */
  started (claim: PolicyClaim): void {
    this.order.started(claim, Date.now(), isForSlots(claim))
    this.#pump()
  }

  /** No pump, since the slot is not free yet. The store wakes the queue when it is. */
  released (claim: PolicyClaim): void {
    this.order.released(claim, Date.now())
    this.#host.changed(this)
  }

  /** Lets everybody go, with the answer that `answerClosed` gives. */
  close (answerClosed: (waiter: Waiter) => void): void {
    const reservations = this.#reservations.splice(0)
    const waiters = [...this.order.upcoming()]
    for (const waiter of waiters) this.#dismiss(waiter)
    for (const { waiter, decisions, cancelTimer } of reservations) {
      cancelTimer()
      answerClosed(waiter)
      this.#host.discard(waiter, decisions)
    }
    for (const waiter of waiters) answerClosed(waiter)
    this.#pump()
  }

  /**
   * Sends retry batches until the first waiter has to sleep. Answers run listeners, which may come back here: `#batch`
   * is set until all are given, so such a call sends nothing, and the loop that is running sees what it has changed.
   */
  #pump (): void {
    while (this.#batch === undefined && !this.#isAsleep) {
      this.#endSleep()
      if (this.#waiters.size === 0) break
      const batch = this.#batch = new Map()
      this.#wasWokenDuringBatch = false
      for (const waiter of this.order.upcoming()) if (batch.set(waiter, undefined).size >= this.#retries.size) break
      this.#policy.adaptive?.limited(this.#claim.key)
      const received = andThen(this.#retries.send([...batch.keys()]), answers => this.#receive(batch, answers))
      if (isPromise(received)) received.then(() => this.#pump())
    }
    this.#host.changed(this)
  }

  /** A sleep ends early once another waiter is first, or the first is no longer held back. */
  get #isAsleep (): boolean {
    const waiter = this.#sleep?.waiter
    return waiter !== undefined && waiter === this.order.first && this.#keeps(waiter)
  }

  /** Serves the batch in order, up to the first waiter that must go on waiting. */
  #receive (batch: Map<Waiter, RefusalReason | undefined>, answers: Decisions[]): void {
    let blocked: Waiter | undefined
    let served = 0
    let wasOvertaken = false

    for (const [index, waiter] of [...batch.keys()].entries()) {
      const decisions = answers[index]
      const decision = decisionFor(this.#policy, decisions)
      const outcome = outcomeOf(decisions)
      const isHere = this.#waiters.has(waiter)
      const refusal = batch.get(waiter)
      batch.delete(waiter)
      waiter.spendTickets(decisions)
      if (decision !== undefined) {
        waiter.decision = decision
        this.#observe(decision)
      }

      if (isHere && (blocked !== undefined || (outcome === 'waits' && decision && this.#keeps(waiter)))) {
        blocked ??= waiter
        if (outcome === 'admitted') rollBack(this.#policy.host.store, decisions)
        wasOvertaken ||= outcome === 'admitted'
      } else if (!isHere && refusal === undefined) {
        this.#host.discard(waiter, decisions)
      } else if (outcome !== 'waits') {
        // One that was refused meanwhile keeps what the store has granted.
        this.#serve(waiter, decisions, decision)
      } else if (isHere) {
        this.#move(waiter, decisions)
      } else {
        this.#host.refuse(waiter, refusal!)
      }
      if (blocked === undefined) served++
    }

    this.#retries.resize(served, wasOvertaken, decisionFor(this.#policy, answers.at(-1)!))
    this.#endSleep()
    if (blocked !== undefined && this.#isPausedPastDeadline(blocked)) this.#dismiss(blocked, 'queue-timeout')
    // A decision on a larger demand than the waiter's own cost does not tell when that fits.
    // One that is only held back needs no news of quota. Across stores, its own roll-back would wake it for ever.
    if (blocked?.decision.claim.place.demand === 0 &&
      (!this.#wasWokenDuringBatch || blocked.decision.status === 'fits')) {
      this.#sleepOn(blocked, this.#retries.delayFor(blocked.decision))
    }
    this.#batch = undefined
  }

  /** Whether a waiter that cannot start yet stays in this queue. */
  #keeps (waiter: Waiter): boolean {
    return waiter.decision.status === 'waits' || this.#moves.holdsBack(waiter)
  }

  /** Answers a waiter that the store has admitted or refused. None starts ahead of an earlier reservation. */
  #serve (waiter: Waiter, decisions: Decisions, decision: PolicyDecision | undefined): void {
    const isAdmitted = outcomeOf(decisions) === 'admitted'
    // Counted first, while its tenant still has it waiting.
    if (isAdmitted && decision !== undefined) this.started(decision.claim)
    this.#remove(waiter)
    const delayMs = decision?.waitMs ?? 0
    if (!isAdmitted || (delayMs === 0 && !this.hasReservations)) return this.#host.answer(waiter, decisions)
    const cancelTimer = after(delayMs, () => this.#startDue(reservation), this.#host)
    const reservation = { waiter, decisions, madeAt: Date.now(), cancelTimer, isDue: false }
    this.#reservations.push(reservation)
  }

  /** A reservation stays until its time even if its caller has left, since later ones were made behind it. */
  #startDue (reservation: Reservation): void {
    reservation.isDue = true
    while (this.#reservations[0]?.isDue) {
      const { waiter, decisions, madeAt } = this.#reservations.shift()!
      waiter.addWait(this.#policy, madeAt)
      this.#host.answer(waiter, decisions)
    }
    this.#pump()
  }

  /** It fits here, but must wait for another policy. */
  #move (waiter: Waiter, decisions: Decisions): void {
    this.#remove(waiter)
    this.#moves.add(waiter)
    waiter.onAnswer.add(this.#movedIsDone)
    this.#host.enqueue(waiter, decisions)
  }

  readonly #movedIsDone = (waiter: Waiter): void => {
    this.#moves.delete(waiter)
    this.#pump()
  }

  /** Takes a waiter out, to refuse it or else to drop it. If its retry is in flight, that waits for the answer. */
  #dismiss (waiter: Waiter, reason?: RefusalReason): void {
    if (!this.#remove(waiter)) return
    if (this.#batch?.has(waiter)) this.#batch.set(waiter, reason)
    else if (reason === undefined) this.#host.discard(waiter)
    else this.#host.refuse(waiter, reason)
  }

  #add (waiter: Waiter): void {
    const isEmpty = this.#waiters.size === 0
    if (isEmpty) this.#unwatch = this.#policy.host.store.watch(this.#claim, () => this.#host.wakeSoon(this))
    this.#moves.joined(waiter, isEmpty)
    this.#waiters.add(waiter)
    this.order.add(waiter, waiter.joinedAt)
    this.#host.waiting++
    this.#policy.stats.waiting++
    this.#setDeadline(waiter, waiter.waitedMs)
  }

  /** Gives whether it was here. */
  #remove (waiter: Waiter): boolean {
    if (!this.#waiters.delete(waiter)) return false
    this.order.remove(waiter, Date.now())
    this.#host.waiting--
    this.#policy.stats.waiting--
    this.#policy.stats.waitMs += waiter.addWait(this.#policy, waiter.joinedAt)
    waiter.cancelDeadline()
    if (this.#waiters.size === 0) this.#unwatch()
    return true
  }

  #maxWaitMs ({ earlierPausesMs }: Waiter): number {
    return this.#policy.queue!.maxWaitMs(this.rule, this.#pausesMs - earlierPausesMs)
  }

  #isPausedPastDeadline (waiter: Waiter): boolean {
    const isPaused = this.#pausedUntil > Date.now()
    return isPaused && waiter.waitedMs + this.#pausedUntil - waiter.joinedAt > this.#maxWaitMs(waiter)
  }

  #setDeadline (waiter: Waiter, waitedMs: number): void {
    const maxWaitMs = this.#maxWaitMs(waiter)
    waiter.cancelDeadline = after(Math.max(0, maxWaitMs - waitedMs), () => {
      // A pause or a slower pace may have made the allowed time longer.
      if (this.#maxWaitMs(waiter) > maxWaitMs) return this.#setDeadline(waiter, maxWaitMs)
      // Quota that comes at the very deadline still counts, whichever timer fires first.
      if (this.#sleep !== undefined && this.#sleep.until <= Date.now()) this.wake()
      this.leave(waiter, 'queue-timeout')
    }, this.#host)
  }

  #sleepOn (waiter: Waiter, delayMs: number): void {
    this.#endSleep()
    this.#sleep = { waiter, until: Date.now() + delayMs, cancel: after(delayMs, () => this.wake(), this.#host) }
  }

  #endSleep (): void {
    this.#sleep?.cancel()
    this.#sleep = undefined
  }

  /** Takes the key's limits and pause from a decision. */
  #observe ({ claim, lockout }: PolicyDecision): void {
    const now = Date.now()
    const pausedUntil = now + (lockout?.pausedMs ?? 0)
    this.rule = claim.rule
    this.#pausesMs += pausedUntil - Math.max(now, this.#pausedUntil)
    this.#pausedUntil = pausedUntil
  }
}
