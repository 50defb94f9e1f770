/** The calls to a store that have yet to end, for a `close` that must wait for them. */
export class CallsUnderWay {
  readonly #answers = new Set<PromiseLike<unknown>>()

  get isEmpty (): boolean {
    return this.#answers.size === 0
  }

  add (answer: PromiseLike<unknown>): void {
    const ended = (): void => { this.#answers.delete(answer) }
    this.#answers.add(answer)
    answer.then(ended, ended)
  }

  /** Resolves once those that are under way now have ended, in whatever way. */
  ended (): Promise<unknown> {
    return Promise.allSettled(this.#answers)
  }
}
