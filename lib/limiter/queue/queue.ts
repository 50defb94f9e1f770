import type { MaybePromise } from '../../../types/policy.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { all, andThen, ignore, isPromise } from '../../maybe-async.ts'
import { after } from '../../timer.ts'
import type { PolicyClaim, PolicyVerdict } from '../policy.ts'
import { asOfLast, inTurn, verdictFor, type Answer } from './answers.ts'
import { Bookings } from './bookings.ts'
import type { TripTime } from './trip-time.ts'
import { WaitingList, type Position } from './waiting-list.ts'

const MAX_PER_TRIP = 1024

/** A request in a queue. */
export interface Member {
  /** Gets today's limits. It never fails. */
  prepare (): MaybePromise<unknown>
  /** Asks the store again. It is admitted only if `demand` fits, and may book a turn within `leadMs`. */
  ask (demand: number, leadMs: number): MaybePromise<Answer>
  /** Acts on the answer, unless it `mustStay` behind another. Gives whether it is still in this queue. */
  hear (answer: Answer, mustStay: boolean, bookings: Bookings): boolean
  evict (): void
  close (): void
}

export interface QueueHost {
  readonly tripTime: TripTime
  readonly keepsAlive: boolean
  emptied (): void
}

/**
 * The requests that wait for one key of one policy. Only the first few ask the store, in one trip, so the cost of a
 * decision does not grow with the queue.
 */
export class Queue {
  readonly list: WaitingList<Member>
  readonly bookings: Bookings
  /** That of the latest verdict. */
  rule: Rule
  readonly #policy: PolicyClaim['policy']
  readonly #host: QueueHost
  #state: 'idle' | 'asking' | 'hearing' = 'idle'
  #closed = false
  #mustAskAgain = false
  #tripSize = 1
  #cancelSleep: () => void = ignore
  #pausedUntil = 0
  #pausedMs = 0

  constructor ({ policy, rule }: PolicyClaim, host: QueueHost) {
    this.list = new WaitingList(policy.queue!.newestFirst)
    this.bookings = new Bookings(host.keepsAlive, () => this.#closeIfEmpty())
    this.rule = rule
    this.#policy = policy
    this.#host = host
  }

  get cost (): number {
    return this.list.cost
  }

  /** All the time that the key is known to be paused for, past and to come. */
  get pausedMs (): number {
    return this.#pausedMs
  }

  get pauseLeftMs (): number {
    return Math.max(0, this.#pausedUntil - Date.now())
  }

  /** Whether a newcomer has others before it. */
  goesBefore (priority: number): boolean {
    const { head } = this.list
    return !this.bookings.isEmpty || (head !== undefined && this.list.precedes(head.priority, priority))
  }

  remove (position: Position<Member>): void {
    const wasHead = this.list.head === position
    this.list.remove(position)
    if (this.list.head === undefined) this.#cancelSleep()
    else if (wasHead && this.#state !== 'hearing') this.serve()
    this.#closeIfEmpty()
  }

  /** Takes note of the rule and of any pause. */
  heard ({ claim, stop }: PolicyVerdict): void {
    const now = Date.now()
    const pausedUntil = now + (stop?.pausedMs ?? 0)
    this.rule = claim.rule
    this.#pausedMs += pausedUntil - Math.max(now, this.#pausedUntil)
    this.#pausedUntil = pausedUntil
  }

  /** Until the head's verdict says that it fits, or something calls `serve`. */
  sleep ({ waitMs, claim: { rule } }: PolicyVerdict): void {
    const { tripTime, keepsAlive } = this.#host
    const delayMs = waitMs - (rule.algorithm.startIn ? tripTime.leadMs : tripTime.headStartMs)
    this.#cancelSleep()
    if (delayMs < Infinity) this.#cancelSleep = after(Math.max(1, delayMs), this.serve, { unref: !keepsAlive })
  }

  /** Lets waiters ask in order, up to the first that must go on waiting. */
  readonly serve = (): void => {
    this.#mustAskAgain = true
    if (this.#state !== 'idle' || this.#closed) return
    while (this.#mustAskAgain && this.list.head !== undefined) {
      this.#mustAskAgain = false
      this.#state = 'asking'
      const trip = this.#trip()
      if (isPromise(trip)) {
        trip.then(() => {
          this.#state = 'idle'
          if (this.#mustAskAgain) this.serve()
        })
        return
      }
    }
    this.#state = 'idle'
  }

  /** Refuses all who wait. */
  close (): void {
    this.#closed = true
    this.bookings.cancelAll()
    while (this.list.head !== undefined) this.list.head.member.close()
  }

  #trip (): MaybePromise<void> {
    const first = this.list.first(this.#tripSize)
    return andThen(all(first.map(({ member }) => member.prepare())), () => {
      const asking = first.filter(({ isListed }) => isListed)
      const { tripTime } = this.#host
      const startedAt = Date.now()
      const answers = askInOrder(asking, tripTime.leadMs)
      if (!isPromise(answers)) {
        // A store that answers at once gains nothing from being asked for many.
        this.#tripSize = 1
        this.#hear(asking, answers)
        return
      }
      return answers.then(answers => {
        tripTime.add(Math.max(0, Date.now() - startedAt))
        const served = this.#hear(asking, inTurn(asOfLast(this.#policy, answers)))
        this.#tripSize = this.#nextTripSize(served, verdictFor(this.#policy, answers.at(-1)))
      })
    })
  }

  /** Gives how many have left the queue, ahead of the first that stays. */
  #hear (asking: Array<Position<Member>>, answers: Answer[]): number {
    this.#state = 'hearing'
    let served = 0
    asking.forEach(({ member }, index) => {
      const mustStay = served < index
      if (!member.hear(answers[index], mustStay, this.bookings) && !mustStay) served++
    })
    this.#state = 'asking'

    // The head's wait is known only if it was asked for its own cost.
    const ofHead = asking[served] === this.list.head ? verdictFor(this.#policy, answers[served]) : undefined
    if (ofHead?.claim.place.demand === 0) this.sleep(ofHead)
    else this.#mustAskAgain = true
    return served
  }

  /** Enough for the quota that is in sight. Else it doubles while all are served, and halves while few are. */
  #nextTripSize (served: number, last: PolicyVerdict | undefined): number {
    const { leadMs } = this.#host.tripTime
    const inSight = last === undefined ? 0 : Math.floor(quotaInSight(last, leadMs) / Math.max(1, last.claim.cost))
    return Math.min(MAX_PER_TRIP, Math.max(2 * served + 1, inSight + 1, this.#tripSize >> 1))
  }

  #closeIfEmpty (): void {
    if (this.list.head === undefined && this.bookings.isEmpty) this.#host.emptied()
  }
}

/** Each must fit the largest cost so far, so that none is admitted after one that has to wait. */
function askInOrder (asking: Array<Position<Member>>, leadMs: number): MaybePromise<Answer[]> {
  let demand = 0
  return all(asking.map(({ member, cost }) => {
    demand = Math.max(demand, cost)
    return member.ask(demand, leadMs)
  }))
}

/** What is left now, and the turns that one trip can book ahead. A leaky bucket's `remaining` is room to wait. */
function quotaInSight ({ status, remaining, claim: { rule } }: PolicyVerdict, leadMs: number): number {
  const { algorithm, values, max, windowMs } = rule
  const left = status === 'fits' && algorithm.queue === undefined ? remaining : 0
  return algorithm.startIn === undefined ? left : left + leadMs * (values.refill ?? max) / windowMs
}
