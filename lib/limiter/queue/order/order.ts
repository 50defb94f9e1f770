import type { Candidate, Demand } from './candidate.ts'
import type { Waiter } from '../waiter.ts'
import { Shares } from './shares.ts'
import { SortedSet } from './sorted-set.ts'

/**
 * Who is next in one queue: the highest priority, then the tenant whose share is due, then the lowest sequence.
 * Adding or removing a waiter takes logarithmic time.
 */
export class Order {
  /** The total cost that waits. */
  cost = 0
  readonly #byPriority = new Map<number, Shares>()
  readonly #waiting = new SortedSet<Shares>((one, other) => other.priority - one.priority)

  get first (): Waiter | undefined {
    return this.#waiting.minKey()?.first
  }

  /** Nobody waits, and no lease is being timed. */
  get isIdle (): boolean {
    return this.#byPriority.size === 0
  }

  wouldBeFirst (newcomer: Candidate, now: number): boolean {
    return this.#ifJoined(newcomer, now, () => this.first === newcomer)
  }

  add (waiter: Waiter, now: number): void {
    this.cost += waiter.cost
    this.#change(waiter, shares => shares.add(waiter, now))
  }

  remove (waiter: Waiter, now: number): void {
    this.cost -= waiter.cost
    this.#change(waiter, shares => shares.remove(waiter, now))
  }

  /** A request has been admitted. A rate is shared by cost, and leases by the time until `released` gets the object. */
  started (demand: Demand, now: number, isLease: boolean): void {
    this.#change(demand, shares => shares.started(demand, now, isLease))
  }

  released (demand: Demand, now: number): void {
    this.#change(demand, shares => shares.released(demand, now))
  }

  /** The waiters in the order in which they would start, if nothing else happened. */
  * upcoming (): Generator<Waiter> {
    for (const shares of this.#waiting.keys()) for (const { waiter } of shares.upcoming()) yield waiter
  }

  /**
   * The waiters that a full queue gives up for a newcomer, to free `cost` and at least one waiter. `undefined` if it
   * would give up the newcomer before that.
   */
  victimsFor (newcomer: Candidate, cost: number, now: number): Waiter[] | undefined {
    return this.#ifJoined(newcomer, now, () => {
      const victims: Waiter[] = []
      for (const [shares] of this.#waiting.entriesReversed()) {
        for (const { waiter: victim } of shares.victims()) {
          if (victim === newcomer) return undefined
          victims.push(victim)
          if ((cost -= victim.cost) <= 0) return victims
        }
      }
    })
  }

  /** The newcomer joins for the moment, so that the rules which rank waiters rank it too. */
  #ifJoined<Result> (newcomer: Candidate, now: number, look: () => Result): Result {
    this.add(newcomer as Waiter, now)
    const result = look()
    this.remove(newcomer as Waiter, now)
    return result
  }

  #change ({ standing: { priority } }: Demand, change: (shares: Shares) => void): void {
    const shares = this.#byPriority.get(priority) ?? new Shares(priority)
    change(shares)
    if (shares.first === undefined) this.#waiting.delete(shares)
    else this.#waiting.add(shares)
    if (shares.isIdle) this.#byPriority.delete(priority)
    else this.#byPriority.set(priority, shares)
  }
}
