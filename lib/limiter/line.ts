import type { MaybePromise } from '../../types/policy.ts'
import { ignore, isPromise } from '../maybe-async.ts'
import { after } from '../timer.ts'

export interface Occupant {
  /** Asks the store again. It ends by leaving the line, or by calling `sleep`. */
  retry (): MaybePromise<void>
  evict (): void
  close (): void
}

export interface Place {
  readonly line: Line
  readonly occupant: Occupant
  readonly cost: number
  older: Place | undefined
  newer: Place | undefined
}

/**
 * The requests that wait for one key of one policy. Only the head asks the store, so the cost of a decision
 * does not grow with the line, and it has one timer at most.
 */
export class Line {
  /** The total cost that waits. */
  cost = 0
  oldest: Place | undefined
  #newest: Place | undefined
  readonly #newestFirst: boolean
  #serving = false
  #changed = false
  #cancelSleep: () => void = ignore

  constructor (newestFirst: boolean) {
    this.#newestFirst = newestFirst
  }

  get head (): Place | undefined {
    return this.#newestFirst ? this.#newest : this.oldest
  }

  add (occupant: Occupant, cost: number): Place {
    const place: Place = { line: this, occupant, cost, older: this.#newest, newer: undefined }
    if (this.#newest === undefined) this.oldest = place
    else this.#newest.newer = place
    this.#newest = place
    this.cost += cost
    return place
  }

  remove ({ older, newer, cost }: Place): void {
    if (older === undefined) this.oldest = newer
    else older.newer = newer
    if (newer === undefined) this.#newest = older
    else newer.older = older
    this.cost -= cost
    if (this.oldest === undefined) this.#cancelSleep()
  }

  /** The cost of the oldest waiters that must go to free `amount`. */
  costToFree (amount: number): number {
    let freed = 0
    for (let place = this.oldest; place !== undefined && freed < amount; place = place.newer) freed += place.cost
    return freed
  }

  /** `Infinity` sleeps until something else calls `serve`. */
  sleep (delayMs: number): void {
    this.#cancelSleep()
    this.#cancelSleep = delayMs === Infinity ? ignore : after(delayMs, this.serve)
  }

  /** Lets waiters retry in order, up to the first that must go on waiting. */
  readonly serve = (): void => {
    this.#changed = true
    if (this.#serving) return
    this.#serving = true
    while (this.#changed && this.head !== undefined) {
      this.#changed = false
      const retrying = this.head.occupant.retry()
      if (isPromise(retrying)) {
        retrying.then(() => {
          this.#serving = false
          if (this.#changed) this.serve()
        })
        return
      }
    }
    this.#serving = false
  }
}
