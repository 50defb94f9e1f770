import { keyName } from '../../stores/claim.ts'
import type { StoreDriver } from '../../stores/store.ts'
import type { PolicyClaim } from '../policy.ts'
import { Queue, type Member } from './queue.ts'
import { TripTime } from './trip-time.ts'
import type { Position } from './waiting-list.ts'

/** Where a request waits. */
export interface Seat {
  readonly claim: PolicyClaim
  readonly queue: Queue
  readonly position: Position<Member>
}

/** All queues of a limiter, and the rules of who may join one, which are .NET's. */
export class Queues {
  /** Whether their timers keep the process alive. */
  readonly keepsAlive: boolean
  readonly #store: StoreDriver
  readonly #maxWaiting: number
  readonly #byName = new Map<string, Queue>()
  readonly #tripTime = new TripTime()
  #waiting = 0
  #closed = false

  constructor (store: StoreDriver, maxWaiting: number, { keepsAlive }: { keepsAlive: boolean }) {
    this.keepsAlive = keepsAlive
    this.#store = store
    this.#maxWaiting = maxWaiting
  }

  get closed (): boolean {
    return this.#closed
  }

  find (claim: PolicyClaim): Queue | undefined {
    return this.#byName.size === 0 ? undefined : this.#byName.get(keyName(claim))
  }

  /** What the store must know of this process's queue, so that one call gives a final answer. */
  placeOf (claim: PolicyClaim, wantsToWait: boolean, waited: boolean): PolicyClaim['place'] {
    const { policy, rule, cost, priority } = claim
    const queue = this.find(claim)
    // The head of one queue goes ahead of all others, or two queues could pass it to and fro for ever.
    const behind = queue !== undefined && !waited && cost > 0 && queue.goesBefore(priority)
    // A queue that the store keeps is the store's to call full, since it knows when there will be room.
    const mayWait = wantsToWait && (rule.algorithm.queue
      ? this.#hasSpareSeat(waited) && cost <= policy.queue!.capacity(rule)
      : this.hasRoom(claim, waited))
    const demand = mayWait || queue === undefined ? 0 : demandBehind(queue, claim, wantsToWait)
    const refusal = wantsToWait ? 'queue-full' : 'limit'
    return { mayWait, behind, waited, hasTicket: false, demand, leadMs: 0, refusal }
  }

  /** Whether a claim can have a seat, if need be by pushing out those that it would be served before. */
  hasRoom (claim: PolicyClaim, waited: boolean): boolean {
    const list = this.find(claim)?.list
    const excess = (list?.cost ?? 0) + claim.cost - claim.policy.queue!.capacity(claim.rule)
    const toFree = this.#hasSpareSeat(waited) ? excess : Math.max(1, excess)
    return toFree <= 0 || (list !== undefined && list.canFree(toFree, claim.priority))
  }

  /** Seats a claim that `hasRoom`. It is for the caller to call `makeRoom`, and then to start the queue. */
  enqueue (claim: PolicyClaim, member: Member): Seat {
    const queue = this.find(claim) ?? this.#open(claim)
    this.#waiting++
    claim.policy.stats.waiting++
    // A leaky bucket's order is that of its tickets.
    const priority = claim.rule.algorithm.queue ? 0 : claim.priority
    return { claim, queue, position: queue.list.add(member, claim.cost, priority) }
  }

  /** A newcomer pushes out those who would be served last. */
  makeRoom ({ claim, queue: { list }, position }: Seat): void {
    const capacity = claim.policy.queue!.capacity(claim.rule)
    while (position.isListed && list.tail !== position && (list.cost > capacity || this.#waiting > this.#maxWaiting)) {
      list.tail!.member.evict()
    }
  }

  dequeue ({ claim, queue, position }: Seat): void {
    this.#waiting--
    claim.policy.stats.waiting--
    queue.remove(position)
  }

  serveAll (): void {
    for (const queue of [...this.#byName.values()]) queue.serve()
  }

  /** Refuses all who wait, the first ones first, and from now on all who would. */
  close (): void {
    this.#closed = true
    for (const queue of [...this.#byName.values()]) queue.close()
  }

  #open (claim: PolicyClaim): Queue {
    const name = keyName(claim)
    const queue = new Queue(claim, {
      tripTime: this.#tripTime,
      keepsAlive: this.keepsAlive,
      emptied: () => {
        if (this.#byName.get(name) !== queue) return
        this.#byName.delete(name)
        unwatch()
      }
    })
    const unwatch = this.#store.watch(claim, queue.serve)
    this.#byName.set(name, queue)
    return queue
  }

  /** A waiter that moves to another queue brings its seat along. */
  #hasSpareSeat (waited: boolean): boolean {
    return waited || this.#waiting < this.#maxWaiting
  }
}

/** A retry succeeds once it finds room in the queue, or else once all who wait now have gone. */
function demandBehind ({ list }: Queue, { policy, rule, cost, priority }: PolicyClaim, wantsToWait: boolean): number {
  // A newcomer that would be served first needs only its own cost.
  if (list.head === undefined || !list.precedes(list.head.priority, priority)) return 0
  const excess = list.cost + cost - policy.queue!.capacity(rule)
  return wantsToWait && excess > 0 && excess <= list.cost ? list.costToFree(excess) : list.cost + cost
}
