import { keyName, type Claim, type Store } from '../stores/store.ts'
import type { Bid } from './bid.ts'
import { Line, type Occupant, type Place } from './line.ts'

/** All lines of a limiter, and the rules of who may join one, which are .NET's. */
export class WaitingRoom {
  readonly #store: Store
  readonly #maxWaiting: number
  readonly #lines = new Map<string, { line: Line, unwatch: () => void }>()
  #waiting = 0
  #closed = false

  constructor (store: Store, maxWaiting: number) {
    this.#store = store
    this.#maxWaiting = maxWaiting
  }

  get closed (): boolean {
    return this.#closed
  }

  lineOf (claim: Claim): Line | undefined {
    return this.#waiting === 0 ? undefined : this.#lines.get(keyName(claim))?.line
  }

  hasPlace (bid: Bid): boolean {
    const queue = bid.policy.queue!
    const line = this.lineOf(bid)
    const spare = this.#hasSpareSeat(bid)
    return queue.newestFirst
      ? bid.cost <= queue.capacity(bid.rule) && (spare || line !== undefined)
      : (line?.cost ?? 0) + bid.cost <= queue.capacity(bid.rule) && spare
  }

  /** Writes on a bid what the store must know of this process's line, so that one call gives a final answer. */
  brief (bid: Bid, mayWait: boolean): void {
    const { policy, rule, cost } = bid
    const queue = policy.queue!
    const line = this.lineOf(bid)
    // The head of one line goes ahead of all others, or two lines could pass it to and fro for ever.
    bid.behind = line !== undefined && !queue.newestFirst && !bid.waited && cost > 0
    // A line that the store keeps is the store's to call full, since it knows when there will be room.
    bid.patient = mayWait && (rule.algorithm.line ? this.#hasSpareSeat(bid) && cost <= rule.capacity : this.hasPlace(bid))
    bid.demand = cost
    if (bid.patient || line === undefined) return

    // A retry succeeds once it finds a place, or else once all who wait now have gone.
    const excess = line.cost + cost - queue.capacity(rule)
    const findsPlace = mayWait && !queue.newestFirst && excess > 0 && excess <= line.cost
    bid.demand = findsPlace ? line.costToFree(excess) : line.cost + cost
  }

  /** Seats a bid that `hasPlace`. It is for the caller to call `makeRoom`, and then to start the line. */
  seat (bid: Bid, occupant: Occupant): Place {
    let line = this.lineOf(bid)
    if (line === undefined) {
      line = new Line(bid.policy.queue!.newestFirst)
      this.#lines.set(keyName(bid), { line, unwatch: this.#store.watch(bid, line.serve) })
    }
    this.#waiting++
    bid.policy.stats.waiting++
    return line.add(occupant, bid.cost)
  }

  /** Under newest-first, a newcomer pushes out the oldest. */
  makeRoom (bid: Bid, { line }: Place): void {
    const capacity = bid.policy.queue!.capacity(bid.rule)
    while (line.oldest !== line.head && (line.cost > capacity || this.#waiting > this.#maxWaiting)) line.oldest!.occupant.evict()
  }

  leave (bid: Bid, place: Place): void {
    const { line } = place
    const wasHead = line.head === place
    line.remove(place)
    this.#waiting--
    bid.policy.stats.waiting--
    if (line.head === undefined) {
      const name = keyName(bid)
      this.#lines.get(name)!.unwatch()
      this.#lines.delete(name)
    } else if (wasHead && !this.#closed) {
      line.serve()
    }
  }

  serveAll (): void {
    for (const { line } of [...this.#lines.values()]) line.serve()
  }

  /** Refuses all who wait, and from now on all who would. */
  close (): void {
    this.#closed = true
    for (const { line } of [...this.#lines.values()]) {
      while (line.oldest !== undefined) line.oldest.occupant.close()
    }
  }

  /** A waiter that moves to another line brings its seat along. */
  #hasSpareSeat ({ waited }: Bid): boolean {
    return waited || this.#waiting < this.#maxWaiting
  }
}
