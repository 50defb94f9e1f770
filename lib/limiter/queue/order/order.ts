import type { Demand, QueueEntry } from './entry.ts'
import { Shares, type TimedLease } from './shares.ts'
import { SortedSet } from './sorted-set.ts'

const highestFirst = (one: { priority: number }, other: { priority: number }): number => other.priority - one.priority

/**
 * Who is next in one queue: the highest priority, then the tenant whose share is due, then the lowest sequence.
 * A join or a turn takes logarithmic time.
 */
export class Order<Entry extends QueueEntry> {
  /** The total cost that waits. */
  cost = 0
  readonly #sharesTime: boolean
  readonly #byPriority = new Map<number, Shares<Entry>>()
  readonly #waiting = new SortedSet<Shares<Entry>>(highestFirst)
  readonly #leases = new Map<Demand, TimedLease<Entry>>()

  /** `sharesTime` is true for slots, and false for a rate. */
  constructor (sharesTime: boolean) {
    this.#sharesTime = sharesTime
  }

  get first (): Entry | undefined {
    return this.#waiting.minKey()?.first
  }

  /** Nobody waits, and no lease is being timed. */
  get isIdle (): boolean {
    return this.#byPriority.size === 0
  }

  wouldBeFirst (entry: QueueEntry): boolean {
    const highest = this.#waiting.minKey()
    const { priority } = entry.standing
    if (highest === undefined || priority > highest.priority) return true
    return priority === highest.priority && highest.wouldBeFirst(entry)
  }

  add (entry: Entry, now: number): void {
    this.cost += entry.cost
    this.#change(entry, shares => shares.add(entry, now))
  }

  remove (entry: Entry, now: number): void {
    this.cost -= entry.cost
    this.#change(entry, shares => shares.remove(entry, now))
  }

  /** A request has been admitted, whether or not it waited. For slots, `released` gets the same object. */
  started (demand: Demand, now: number): void {
    this.#change(demand, shares => {
      const lease = shares.started(demand, now)
      if (lease !== undefined) this.#leases.set(demand, lease)
    })
  }

  released (demand: Demand, now: number): void {
    const lease = this.#leases.get(demand)
    if (this.#leases.delete(demand)) this.#change(demand, shares => shares.released(lease!, now))
  }

  /** The waiters in the order in which they would start, if nothing else happened. */
  * upcoming (): Generator<Entry> {
    for (const shares of this.#waiting.keys()) yield * shares.upcoming()
  }

  /**
   * The waiters that a full queue gives up for a newcomer, to free `cost` and at least one entry. `undefined` if it
   * would give up the newcomer before that.
   */
  victimsFor (newcomer: QueueEntry, cost: number, now: number): Entry[] | undefined {
    // It joins for the moment, since its own cost counts towards what its tenant has waiting.
    this.add(newcomer as Entry, now)
    try {
      const victims: Entry[] = []
      for (const [shares] of this.#waiting.entriesReversed()) {
        for (const victim of shares.victims()) {
          if (victim === newcomer) return undefined
          victims.push(victim)
          if ((cost -= victim.cost) <= 0) return victims
        }
      }
    } finally {
      this.remove(newcomer as Entry, now)
    }
  }

  #change ({ standing: { priority } }: Demand, change: (shares: Shares<Entry>) => void): void {
    const shares = this.#byPriority.get(priority) ?? new Shares(priority, this.#sharesTime)
    change(shares)
    if (shares.first === undefined) this.#waiting.delete(shares)
    else this.#waiting.add(shares)
    if (shares.isIdle) this.#byPriority.delete(priority)
    else this.#byPriority.set(priority, shares)
  }
}
