/** Adds up how long a key is known to be paused, since the default `maxWait` does not count that time. */
export class Pauses {
  /** Past and to come. */
  totalMs = 0
  #until = 0

  /** `leftMs` is what a decision says is left of the pause, or 0. */
  update (leftMs: number, now: number): void {
    this.totalMs += now + leftMs - Math.max(now, this.#until)
    this.#until = now + leftMs
  }

  pastMs (now: number): number {
    return this.totalMs - Math.max(0, this.#until - now)
  }
}
