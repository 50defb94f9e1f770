import { networkClock } from '../../network-clock.ts'

/** The store's time between two answers. It follows `Date.now()`, so that fake timers end overrides too. */
export class StoreClock {
  /** The store's time minus `Date.now()`. */
  #wallOffset = 0
  /** The store's time minus `networkClock.now()`. */
  #monotonicOffset = 0
  #lastWall = 0

  readonly now = (): number => {
    const wall = Date.now()
    // The wall clock was set back, so only the monotonic clock knows how much time has passed since the last answer.
    if (wall < this.#lastWall) this.#wallOffset = Math.floor(networkClock.now() + this.#monotonicOffset) - wall
    this.#lastWall = wall
    return wall + this.#wallOffset
  }

  /** The store read its clock between `askedAt` and now. The offset moves only as far as those bounds demand. */
  synchronize (storeTime: number, askedAt: number): void {
    this.#lastWall = Date.now()
    this.#wallOffset = Math.max(storeTime - this.#lastWall, Math.min(this.#wallOffset, storeTime - askedAt))
    this.#monotonicOffset = storeTime - networkClock.now()
  }
}
