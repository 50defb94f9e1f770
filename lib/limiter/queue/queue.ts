import type { RefusalReason } from '../../../types/policy.ts'
import { andThen, ignore, isPromise } from '../../maybe-async.ts'
import { bare, type Claim } from '../../stores/claim.ts'
import { outcomeOf } from '../../stores/decision.ts'
import { rollBack } from '../../stores/store.ts'
import { after } from '../../timer.ts'
import { reportEvicted, reportQueued } from '../events.ts'
import { decisionFor, type Decisions, type Policy, type PolicyClaim, type PolicyDecision } from '../policy.ts'
import { candidateOf, victimsFor } from './joining.ts'
import { Moves } from './moves.ts'
import type { Entry } from './order/entry.ts'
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
  readonly startsAt: number
}

/**
 * The requests of this process that wait for one key of one policy. Each method changes the state and then calls
 * `#pump`, which sees to it that either a retry batch is in flight, or the queue sleeps on its first waiter's decision.
 */
export class Queue {
  readonly name: string
  readonly order: Order
  readonly firstTenant: string | undefined
  /** It is a fair queue in earnest: more than one tenant has come since it was made. */
  hasSeveralTenants = false
  readonly #host: QueueHost
  readonly #policy: Policy
  readonly #claim: Claim
  readonly #retries: Retries
  readonly #moves = new Moves()
  readonly #entries = new Map<Waiter, Entry>()
  readonly #reservations: Reservation[] = []
  /** The waiters whose retry is in flight, each with the reason if it has been refused meanwhile. */
  #batch: Map<Waiter, RefusalReason | undefined> | undefined
  #wasWokenDuringBatch = false
  #sleep: { readonly entry: Entry, readonly until: number, readonly cancel: () => void } | undefined
  /** That of the latest decision. */
  #rule: Claim['rule']
  /** The length of all known pauses, past and to come. */
  #pausesMs = 0
  #pausedUntil = 0
  #unwatch = ignore
  #cancelNextStart = ignore

  constructor (name: string, claim: PolicyClaim, host: QueueHost) {
    this.name = name
    this.order = new Order(claim.policy.queue!.sharesTime)
    this.firstTenant = claim.standing.tenant
    this.#host = host
    this.#policy = claim.policy
    this.#claim = bare(claim)
    this.#rule = claim.rule
    this.#retries = new Retries(host, () => this.wake())
  }

  get hasReservations (): boolean {
    return this.#reservations.length > 0
  }

  /** Somebody has yet to get an answer from it. */
  get isBusy (): boolean {
    return this.#entries.size > 0 || this.hasReservations || this.#batch !== undefined
  }

  /** The lower `arrival` is, the earlier it counts as having come. */
  join (waiter: Waiter, arrival: number, isAtMaxWaiting: boolean): void {
    const { claim } = waiter.decision
    const { cost, standing, sequence } = candidateOf(claim, arrival)
    const since = Date.now()
    this.#observe(waiter.decision)
    const earlierPausesMs = this.#pausesMs - (this.#pausedUntil - since)
    const entry = { cost, standing, sequence, waiter, since, earlierPausesMs, cancelDeadline: ignore }
    const victims = victimsFor(this.order, claim, entry, isAtMaxWaiting)

    if (victims === undefined || this.#isPausedPastDeadline(entry)) {
      this.#host.refuse(waiter, victims === undefined ? 'queue-full' : 'queue-timeout')
    } else {
      this.#add(entry)
      for (const { waiter: victim, waiter: { decision } } of victims) {
        this.#dismiss(victim, 'queue-evicted')
        victim.inContext(() => reportEvicted(decision.claim))
      }
      // A moment must pass after a move, so that two queues cannot pass a waiter to and fro for ever.
      if (claim.place.waited && this.order.first === entry) this.#sleepOn(entry, 1)
      waiter.inContext(() => reportQueued(claim))
    }
    this.#pump()
  }

  /** Its caller has gone. */
  leave (waiter: Waiter): void {
    this.#dismiss(waiter, undefined)
    this.#pump()
  }

  /** Quota may have come back. */
  wake (): void {
    this.#wasWokenDuringBatch = true
    this.#endSleep()
    this.#pump()
  }

  /** A request that did not wait here was admitted. Fair shares count it, so another waiter may be first now. */
  started (claim: PolicyClaim): void {
    this.order.started(claim, Date.now())
    this.#pump()
  }

  /** No pump, since the slot is not free yet. The store wakes the queue when it is. */
  released (claim: PolicyClaim): void {
    this.order.released(claim, Date.now())
    this.#host.changed(this)
  }

  /** Lets everybody go, with the answer that `answerClosed` gives. */
  close (answerClosed: (waiter: Waiter) => void): void {
    this.#cancelNextStart()
    const reservations = this.#reservations.splice(0)
    const entries = [...this.order.upcoming()]
    for (const { waiter } of entries) this.#dismiss(waiter, undefined)
    for (const { waiter, decisions } of reservations) {
      answerClosed(waiter)
      this.#host.discard(waiter, decisions)
    }
    for (const { waiter } of entries) answerClosed(waiter)
    this.#pump()
  }

  /**
   * Sends retry batches until the first waiter has to sleep. Answers run listeners, which may come back here: `#batch`
   * is set until all are given, so such a call sends nothing, and the loop that is running sees what it has changed.
   */
  #pump (): void {
    while (this.#batch === undefined && !this.#isAsleep) {
      this.#endSleep()
      if (this.#entries.size === 0) break
      const batch = this.#batch = new Map()
      this.#wasWokenDuringBatch = false
      for (const { waiter } of this.order.upcoming()) if (batch.set(waiter, undefined).size >= this.#retries.size) break
      this.#policy.adaptive?.limited(this.#claim.key)
      const received = andThen(this.#retries.send([...batch.keys()]), answers => this.#receive(batch, answers))
      if (isPromise(received)) received.then(() => this.#pump())
    }
    this.#host.changed(this)
  }

  /** A sleep ends early once another waiter is first, or the first is no longer held back. */
  get #isAsleep (): boolean {
    const entry = this.#sleep?.entry
    return entry !== undefined && entry === this.order.first && this.#keeps(entry.waiter.decision)
  }

  /** Serves the batch in order, up to the first waiter that must go on waiting. */
  #receive (batch: Map<Waiter, RefusalReason | undefined>, answers: Decisions[]): void {
    let blocked: Entry | undefined
    let served = 0
    let wasOvertaken = false

    for (const [index, waiter] of [...batch.keys()].entries()) {
      const decisions = answers[index]
      const decision = decisionFor(this.#policy, decisions)
      const outcome = outcomeOf(decisions)
      const entry = this.#entries.get(waiter)
      const refusal = batch.get(waiter)
      batch.delete(waiter)
      waiter.spendTickets(decisions)
      if (decision !== undefined) {
        waiter.decision = decision
        this.#observe(decision)
      }

      if (entry !== undefined && (blocked !== undefined || (outcome === 'waits' && this.#keeps(decision)))) {
        blocked ??= entry
        if (outcome === 'admitted') rollBack(this.#policy.host.store, decisions)
        wasOvertaken ||= outcome === 'admitted'
      } else if (entry === undefined && refusal === undefined) {
        this.#host.discard(waiter, decisions)
      } else if (outcome !== 'waits') {
        // One that was refused meanwhile keeps what the store has granted.
        this.#serve(waiter, decisions, entry)
      } else if (entry === undefined) {
        this.#host.refuse(waiter, refusal!)
      } else {
        this.#move(entry, decisions)
      }
      if (blocked === undefined) served++
    }

    this.#retries.resize(served, wasOvertaken, decisionFor(this.#policy, answers.at(-1)!))
    this.#endSleep()
    if (blocked !== undefined && this.#isPausedPastDeadline(blocked)) this.#dismiss(blocked.waiter, 'queue-timeout')
    // A decision on a larger demand than the waiter's own cost does not tell when that fits.
    if (blocked?.waiter.decision.claim.place.demand === 0 && !this.#wasWokenDuringBatch) {
      this.#sleepOn(blocked, this.#retries.delayFor(blocked.waiter.decision))
    }
    this.#batch = undefined
  }

  /** Whether a waiter that cannot start yet stays in this queue. */
  #keeps (decision: PolicyDecision | undefined): boolean {
    return decision !== undefined && (decision.status === 'waits' || this.#moves.holdsBack(decision))
  }

  /** Answers a waiter that the store has admitted or refused. None starts ahead of an earlier reservation. */
  #serve (waiter: Waiter, decisions: Decisions, entry: Entry | undefined): void {
    const now = Date.now()
    const isAdmitted = outcomeOf(decisions) === 'admitted'
    const decision = decisionFor(this.#policy, decisions)
    // Charged first, while its tenant still counts as waiting.
    if (isAdmitted && decision !== undefined) this.order.started(decision.claim, now)
    if (entry !== undefined) this.#remove(entry)
    const delayMs = decision?.waitMs ?? 0
    if (!isAdmitted || (delayMs === 0 && !this.hasReservations)) return this.#host.answer(waiter, decisions)
    if (this.#reservations.push({ waiter, decisions, madeAt: now, startsAt: now + delayMs }) === 1) {
      this.#cancelNextStart = after(delayMs, () => this.#startReservations(), this.#host)
    }
  }

  /** A reservation stays until its time even if its caller has left, since later ones were made behind it. */
  #startReservations (): void {
    const reservations = this.#reservations
    // The first one's time has come, even if the clock has been set back since.
    const now = Math.max(Date.now(), reservations[0].startsAt)
    const dueCount = reservations.findIndex(({ startsAt }) => startsAt > now)
    const due = reservations.splice(0, dueCount < 0 ? Infinity : dueCount)
    if (this.hasReservations) {
      this.#cancelNextStart = after(reservations[0].startsAt - now, () => this.#startReservations(), this.#host)
    }
    for (const { waiter, decisions, madeAt } of due) {
      waiter.addWait(this.#policy, now - madeAt)
      this.#host.answer(waiter, decisions)
    }
    this.#pump()
  }

  /** It fits here, but must wait for another policy. */
  #move (entry: Entry, decisions: Decisions): void {
    const { waiter, cost } = entry
    this.#remove(entry)
    this.#moves.add(waiter, cost)
    waiter.onAnswer.add(this.#movedIsDone)
    this.#host.enqueue(waiter, decisions)
  }

  readonly #movedIsDone = (waiter: Waiter): void => {
    this.#moves.delete(waiter)
    this.#pump()
  }

  /** Takes a waiter out, to refuse it or else to drop it. If its retry is in flight, that waits for the answer. */
  #dismiss (waiter: Waiter, reason: RefusalReason | undefined): void {
    const entry = this.#entries.get(waiter)
    if (entry === undefined) return
    this.#remove(entry)
    if (this.#batch?.has(waiter)) this.#batch.set(waiter, reason)
    else if (reason === undefined) this.#host.discard(waiter)
    else this.#host.refuse(waiter, reason)
  }

  #add (entry: Entry): void {
    const isEmpty = this.#entries.size === 0
    if (isEmpty) this.#unwatch = this.#policy.host.store.watch(this.#claim, () => this.#host.wakeSoon(this))
    this.#moves.joined(entry.waiter, isEmpty)
    this.#entries.set(entry.waiter, entry)
    this.order.add(entry, entry.since)
    this.#host.waiting++
    this.#policy.stats.waiting++
    this.#setDeadline(entry, entry.waiter.waitedMs)
  }

  #remove (entry: Entry): void {
    const now = Date.now()
    const waitedMs = Math.max(0, now - entry.since)
    this.#entries.delete(entry.waiter)
    this.order.remove(entry, now)
    this.#host.waiting--
    this.#policy.stats.waiting--
    this.#policy.stats.waitMs += waitedMs
    entry.waiter.addWait(this.#policy, waitedMs)
    entry.cancelDeadline()
    if (this.#entries.size === 0) this.#unwatch()
  }

  #maxWaitMs ({ earlierPausesMs }: Entry): number {
    return this.#policy.queue!.maxWaitMs(this.#rule, this.#pausesMs - earlierPausesMs)
  }

  #isPausedPastDeadline (entry: Entry): boolean {
    const isPaused = this.#pausedUntil > Date.now()
    return isPaused && entry.waiter.waitedMs + this.#pausedUntil - entry.since > this.#maxWaitMs(entry)
  }

  #setDeadline (entry: Entry, waitedMs: number): void {
    const maxWaitMs = this.#maxWaitMs(entry)
    entry.cancelDeadline = after(Math.max(0, maxWaitMs - waitedMs), () => {
      // A pause or a slower pace may have made the allowed time longer.
      if (this.#maxWaitMs(entry) > maxWaitMs) return this.#setDeadline(entry, maxWaitMs)
      // Quota that comes at the very deadline still counts, whichever timer fires first.
      if (this.#sleep !== undefined && this.#sleep.until <= Date.now()) this.wake()
      this.#dismiss(entry.waiter, 'queue-timeout')
      this.#pump()
    }, this.#host)
  }

  #sleepOn (entry: Entry, delayMs: number): void {
    this.#endSleep()
    this.#sleep = { entry, until: Date.now() + delayMs, cancel: after(delayMs, () => this.wake(), this.#host) }
  }

  #endSleep (): void {
    this.#sleep?.cancel()
    this.#sleep = undefined
  }

  #observe ({ claim, lockout }: PolicyDecision): void {
    const now = Date.now()
    const pausedUntil = now + (lockout?.pausedMs ?? 0)
    this.#rule = claim.rule
    this.#pausesMs += pausedUntil - Math.max(now, this.#pausedUntil)
    this.#pausedUntil = pausedUntil
  }
}
