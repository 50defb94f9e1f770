import type { Candidate, Demand, Entry } from './entry.ts'
import { Shares } from './shares.ts'
import { SortedSet } from './sorted-set.ts'

/**
 * Who is next in one queue: the highest priority, then the tenant whose share is due, then the lowest sequence.
 * Adding or removing a waiter takes logarithmic time.
 */
export class Order {
  /** The total cost that waits. */
  cost = 0
  readonly #sharesTime: boolean
  readonly #byPriority = new Map<number, Shares>()
  readonly #waiting = new SortedSet<Shares>((one, other) => other.priority - one.priority)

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

  wouldBeFirst (entry: Candidate): boolean {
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
    this.#change(demand, shares => shares.started(demand, now))
  }

  released (demand: Demand, now: number): void {
    this.#change(demand, shares => shares.released(demand, now))
  }

  /** The waiters in the order in which they would start, if nothing else happened. */
  * upcoming (): Generator<Entry> {
    for (const shares of this.#waiting.keys()) for (const { entry } of shares.upcoming()) yield entry
  }

  /**
   * The waiters that a full queue gives up for a newcomer, to free `cost` and at least one entry. `undefined` if it
   * would give up the newcomer before that.
   */
  victimsFor (newcomer: Candidate, cost: number, now: number): Entry[] | undefined {
    // It joins for the moment, since its own cost counts towards what its tenant has waiting.
    this.add(newcomer as Entry, now)
    try {
      const victims: Entry[] = []
      for (const [shares] of this.#waiting.entriesReversed()) {
        for (const { entry: victim } of shares.victims()) {
          if (victim === newcomer) return undefined
          victims.push(victim)
          if ((cost -= victim.cost) <= 0) return victims
        }
      }
    } finally {
      this.remove(newcomer as Entry, now)
    }
  }

  #change ({ standing: { priority } }: Demand, change: (shares: Shares) => void): void {
    const shares = this.#byPriority.get(priority) ?? new Shares(priority, this.#sharesTime)
    change(shares)
    if (shares.first === undefined) this.#waiting.delete(shares)
    else this.#waiting.add(shares)
    if (shares.isIdle) this.#byPriority.delete(priority)
    else this.#byPriority.set(priority, shares)
  }
}
