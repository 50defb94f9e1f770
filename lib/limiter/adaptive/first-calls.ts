const LATEST_CALLS = 16

/** The calls of a new key. Quick calls finish first, so their mean is too low a baseline. This corrects for that. */
export class FirstCalls {
  count = 0
  #cost = 0
  #slotMs = 0
  #quickestMs = Infinity
  readonly #latestMs: number[] = []

  /** The mean time by Little's law, which also counts the calls that still run. */
  get ms (): number {
    return this.#slotMs / this.#cost
  }

  /** So many slots were in use for `elapsedMs`. */
  held (slots: number, elapsedMs: number): void {
    if (this.count > 0) this.#slotMs += slots * elapsedMs
  }

  succeeded (cost: number, heldMs: number): void {
    this.#cost += cost
    this.#quickestMs = Math.min(this.#quickestMs, heldMs)
    this.#latestMs[this.count++ % LATEST_CALLS] = heldMs
  }

  /** Whether slow calls explain a rise of the mean. They leave the quick ones quick, whereas a queue delays all. */
  isMixOfCalls (riseMs: number): boolean {
    return Math.min(...this.#latestMs) - this.#quickestMs < riseMs / 4
  }
}
