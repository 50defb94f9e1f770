import type { MaybePromise } from '../../../types/policy.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { all, andThen, ignore, isPromise } from '../../maybe-async.ts'
import { outcomeOf } from '../../stores/verdict.ts'
import { after } from '../../timer.ts'
import type { PolicyClaim, PolicyVerdict } from '../policy.ts'
import type { TripTime } from './trip-time.ts'
import { WaitingList, type Position } from './waiting-list.ts'

const MAX_PER_TRIP = 1024

/** A request in a queue. */
export interface Member {
  /** Gets today's limits. It never fails. */
  prepare (): MaybePromise<unknown>
  /** Asks the store again. It is admitted only if `demand` fits, and may book a turn within `leadMs`. */
  ask (demand: number, leadMs: number): MaybePromise<PolicyVerdict[]>
  /** Acts on the answer, unless it `mustStay` behind another. Gives whether it is still in this queue. */
  hear (verdicts: PolicyVerdict[], mustStay: boolean): boolean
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
  /** That of the latest verdict. */
  rule: Rule
  readonly #policy: PolicyClaim['policy']
  readonly #host: QueueHost
  /** Admitted requests whose turns have yet to begin, in order. */
  readonly #booked: Array<{ readonly at: number, readonly start: () => void }> = []
  #state: 'idle' | 'asking' | 'hearing' = 'idle'
  #closed = false
  #mustAskAgain = false
  #tripSize = 1
  #cancelSleep: () => void = ignore
  #pausedUntil = 0
  #pausedMs = 0

  constructor ({ policy, rule }: PolicyClaim, host: QueueHost) {
    this.list = new WaitingList(policy.queue!.newestFirst)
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
    return this.#booked.length > 0 || (head !== undefined && this.list.precedes(head.priority, priority))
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

  /** Calls `start` after `delayMs`, and never ahead of one that was booked earlier. */
  book (delayMs: number, start: () => void): void {
    if (this.#booked.push({ at: Date.now() + delayMs, start }) === 1) this.#startBooked(Date.now())
  }

  get hasBookings (): boolean {
    return this.#booked.length > 0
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
    while (this.list.head !== undefined) this.list.head.member.close()
  }

  #trip (): MaybePromise<void> {
    const first = this.list.first(this.#tripSize)
    return andThen(all(first.map(({ member }) => member.prepare())), () => {
      const asking = first.filter(({ isListed }) => isListed)
      const { leadMs } = this.#host.tripTime
      const startedAt = Date.now()
      // Each must fit the largest cost so far, so that none is admitted after one that has to wait.
      let demand = 0
      const answers = all(asking.map(({ member, cost }) => member.ask(demand = Math.max(demand, cost), leadMs)))
      if (!isPromise(answers)) return this.#hear(asking, answers, 0)
      return answers.then(answers => {
        this.#host.tripTime.add(Math.max(0, Date.now() - startedAt))
        this.#hear(asking, inTurn(answers), MAX_PER_TRIP)
      })
    })
  }

  #hear (asking: Array<Position<Member>>, answers: PolicyVerdict[][], maxTripSize: number): void {
    this.#state = 'hearing'
    let staying = -1
    asking.forEach(({ member }, index) => {
      if (member.hear(answers[index], staying >= 0) && staying < 0) staying = index
    })
    this.#state = 'asking'

    const served = staying < 0 ? asking.length : staying
    const last = this.#ownVerdict(answers[staying < 0 ? served - 1 : staying])
    const inSight = staying < 0 && last?.status === 'fits' && !last.claim.rule.algorithm.queue ? last.remaining / last.claim.cost : 0
    this.#tripSize = Math.max(1, Math.min(maxTripSize, Math.max(2 * served + 1, Math.floor(inSight) + 1, this.#tripSize >> 1)))

    // Its wait is known only if it was asked for its own cost.
    const headKnowsItsWait = staying >= 0 && asking[staying] === this.list.head && last!.claim.place.demand === 0
    if (headKnowsItsWait) this.sleep(last!)
    else this.#mustAskAgain = true
  }

  #ownVerdict (verdicts: PolicyVerdict[] | undefined): PolicyVerdict | undefined {
    return verdicts?.find(({ claim }) => claim.policy === this.#policy)
  }

  /** `dueAt` has come, even if the clock has been set back since. */
  #startBooked (dueAt: number): void {
    const booked = this.#booked
    const now = Math.max(dueAt, Date.now())
    while (booked.length > 0 && booked[0].at <= now) {
      booked[0].start()
      booked.shift()
    }
    if (booked.length === 0) return this.#closeIfEmpty()
    const [{ at }] = booked
    after(at - now, () => this.#startBooked(at), { unref: !this.#host.keepsAlive })
  }

  #closeIfEmpty (): void {
    if (this.list.head === undefined && this.#booked.length === 0) this.#host.emptied()
  }
}

/**
 * A long trip is several calls, and quota may return between them. An admission that came after a wait then goes to
 * the earlier of the two, if they asked for the same.
 */
function inTurn (answers: PolicyVerdict[][]): PolicyVerdict[][] {
  let waiting = answers.findIndex(verdicts => outcomeOf(verdicts) === 'waits')
  for (let index = waiting + 1; waiting >= 0 && index < answers.length; index++) {
    const [earlier, later] = [answers[waiting], answers[index]]
    if (outcomeOf(later) !== 'admitted' || outcomeOf(earlier) !== 'waits' || !askTheSame(earlier, later)) continue
    answers[waiting++] = later.map((verdict, at) => ({ ...verdict, claim: earlier[at].claim }))
    answers[index] = earlier.map((verdict, at) => ({ ...verdict, claim: later[at].claim }))
  }
  return answers
}

function askTheSame (one: PolicyVerdict[], other: PolicyVerdict[]): boolean {
  return one.length === other.length && one.every(({ claim: { rule, key, cost, place, dryRun } }, index) => {
    const { claim } = other[index]
    return rule === claim.rule && key === claim.key && cost === claim.cost && dryRun === claim.dryRun &&
      place.hasTicket === claim.place.hasTicket
  })
}
