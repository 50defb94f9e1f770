import type { MaybePromise, RefusalReason } from '../../types/policy.ts'
import { andThen, ignore } from '../maybe-async.ts'
import { admitted, followUp, type Claim } from '../stores/store.ts'
import { after } from '../timer.ts'
import type { Bid } from './bid.ts'
import type { Engine } from './engine.ts'
import type { Occupant, Place } from './line.ts'
import { ABANDONED, mustWait, refusalOnClose, type Outcome } from './outcome.ts'

/** Arranges for `leave` to be called, perhaps at once, if the caller goes away. Gives a function that ends that. */
export type WhenGone = (leave: () => void) => () => void

/** A request that waits. It has spent nothing, and sits in the line of one policy at a time. */
export class Waiter implements Occupant {
  readonly outcome: Promise<Outcome>
  readonly #engine: Engine
  readonly #bids: readonly Bid[]
  /** The places that it holds in lines which the store keeps. A retry takes none. */
  readonly #tickets = new Map<Bid, Claim>()
  #resolve: (outcome: Outcome) => void = ignore
  #stopWatching: () => void = ignore
  #cancelDeadline: () => void = ignore
  #seat: { bid: Bid, place: Place, since: number } | undefined
  #dismissal: { bid: Bid, reason: RefusalReason } | undefined
  #waitedMs = 0
  #asking = false
  #over = false

  constructor (engine: Engine, bids: readonly Bid[], whenGone: WhenGone) {
    this.#engine = engine
    this.#bids = bids
    // A promise resumes the request in its own async context, not in that of whoever freed the quota.
    this.outcome = new Promise(resolve => { this.#resolve = resolve })
    this.#keepTickets()
    this.#stopWatching = whenGone(() => this.#end(() => ABANDONED))
    if (!this.#over) this.#sit()
  }

  retry (): MaybePromise<void> {
    if (this.#asking) return
    for (const bid of this.#bids) bid.waited = true
    this.#engine.prepare(this.#bids, true)
    Object.assign(this.#seat!.bid, { patient: true, demand: this.#seat!.bid.cost })
    return this.#ask(() => {
      if (!mustWait(this.#bids)) this.#conclude()
      else if (this.#dismissal !== undefined) this.#askForRefusal()
      else if (this.#seat!.bid.verdict.status === 'waits') this.#stay()
      else this.#sit()
    })
  }

  evict (): void {
    const { bid } = this.#seat!
    this.#dismiss(bid, 'queue-evicted')
    this.#engine.monitor.evicted(bid.policy, bid.client.key, 'queue')
  }

  close (): void {
    this.#refuseOnClose(this.#seat!.bid)
  }

  #ask (next: () => void): MaybePromise<void> {
    this.#asking = true
    return andThen(this.#engine.ask(this.#bids), () => {
      this.#asking = false
      if (this.#over) return this.#engine.undo(this.#bids)
      next()
    })
  }

  /** Takes a place in the line of a policy that says to wait, leaving the line that it was in. */
  #sit (): void {
    const { room, monitor } = this.#engine
    const [bid] = this.#bids.filter(({ verdict }) => verdict.status === 'waits').sort(byClaimOnWaiter)
    this.#stand(bid)
    if (this.#over) return
    if (room.closed) return this.#refuseOnClose(bid)
    if (!room.hasPlace(bid)) return this.#dismiss(bid, 'queue-full')

    const place = room.seat(bid, this)
    const alone = place.older === undefined
    this.#seat = { bid, place, since: Date.now() }
    room.makeRoom(bid, place)
    monitor.queued(bid)
    if (this.#seat?.place !== place) return
    // A new line asks again at once, since quota may have come back before anybody watched for it.
    if (alone) place.line.serve()
    else if (place.line.head === place) place.line.sleep(bid.verdict.retryAfterMs)
    if (this.#seat?.place !== place) return
    const leftMs = bid.policy.queue!.maxWaitMs(bid.rule) - this.#waitedMs
    this.#cancelDeadline = after(Math.max(0, leftMs), () => this.#dismiss(bid, 'queue-timeout'))
  }

  #stay (): void {
    const { bid, place } = this.#seat!
    if (place.line.head === place) place.line.sleep(bid.verdict.retryAfterMs)
  }

  /** Leaves its line, and gives up its tickets but for that of `keep`. */
  #stand (keep?: Bid): void {
    const seat = this.#seat
    this.#seat = undefined
    this.#cancelDeadline()
    if (seat !== undefined) {
      const waitedMs = Math.max(0, Date.now() - seat.since)
      this.#waitedMs += waitedMs
      seat.bid.policy.stats.waitMs += waitedMs
      this.#engine.room.leave(seat.bid, seat.place)
    }
    this.#returnTickets(keep)
  }

  #dismiss (bid: Bid, reason: RefusalReason): void {
    this.#dismissal = { bid, reason }
    this.#stand()
    if (!this.#asking && !this.#over) this.#askForRefusal()
  }

  /** The store has the last word, so that a refusal has fresh figures and counts towards a lockout. */
  #askForRefusal (): void {
    const { bid, reason } = this.#dismissal!
    for (const each of this.#bids) each.waited = false
    this.#engine.prepare(this.#bids, reason === 'queue-full')
    Object.assign(bid, { behind: true, patient: false })
    this.#ask(() => {
      if (!mustWait(this.#bids)) return this.#conclude()
      // An outage began, in which the refusing policy allows all. The others still have their say.
      this.#dismissal = undefined
      this.#keepTickets()
      this.#sit()
    })
  }

  #conclude (): void {
    // An admitted request has spent its tickets.
    if (admitted(this.#bids, this.#bids.map(({ verdict }) => verdict))) this.#tickets.clear()
    const dismissal = this.#dismissal
    this.#end(() => this.#engine.conclude(this.#bids, this.#waitedMs, bid => bid === dismissal?.bid ? dismissal.reason : 'queue-full'))
  }

  #refuseOnClose (bid: Bid): void {
    this.#end(() => {
      const refusal = refusalOnClose(bid)
      this.#engine.monitor.rejected(bid)
      return refusal
    })
  }

  #end (outcome: () => Outcome): void {
    if (this.#over) return
    this.#over = true
    this.#stopWatching()
    this.#stand()
    this.#resolve(outcome())
  }

  #keepTickets (): void {
    for (const bid of this.#bids) {
      if (bid.rule.algorithm.line && bid.verdict.status === 'waits') this.#tickets.set(bid, followUp(bid, bid.verdict))
    }
  }

  #returnTickets (keep?: Bid): void {
    for (const [bid, ticket] of this.#tickets) {
      if (bid === keep) continue
      this.#tickets.delete(bid)
      this.#engine.adjustQuietly('release', ticket)
    }
  }
}

/** First a line in which it already has a ticket, then one whose waiters it must not pass, then the longest wait. */
function byClaimOnWaiter (one: Bid, other: Bid): number {
  const rank = ({ rule, behind }: Bid): number => rule.algorithm.line ? 2 : Number(behind)
  return rank(other) - rank(one) || other.verdict.retryAfterMs - one.verdict.retryAfterMs || 0
}
