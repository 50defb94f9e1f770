import { combined, errorsAbove, Sample, type Estimate } from './sample.ts'

const FIRST_LIMIT = 10
const TARGET = 1.25
const MIN_CALLS = 12

/** Learns the limit of one key. Time is an argument: there is no clock or timer here. */
export class Controller {
  max = Infinity
  readonly #min: number
  #limit: number
  #inUse = 0
  #wasLimited = false
  #sample = new Sample()
  #unloaded: Estimate | undefined

  constructor (min: number) {
    this.#min = min
    this.#limit = Math.max(min, FIRST_LIMIT)
  }

  get limit (): number {
    return Math.min(this.max, Math.round(this.#limit))
  }

  started (cost: number): void {
    this.#inUse += cost
  }

  limited (): void {
    this.#wasLimited = true
  }

  finished (cost: number, heldMs: number, failed: boolean, _now: number): void {
    const sample = this.#sample
    sample.add(heldMs, failed, this.#inUse)
    this.#inUse -= cost
    if (sample.calls < Math.max(MIN_CALLS, 2 * this.limit)) return
    if (sample.successes > 0) {
      const unloaded = this.#unloaded ?? sample
      this.#unloaded = errorsAbove(sample, unloaded) < 1 ? combined(sample, unloaded) : unloaded
    }
    const factor = TARGET * (this.#unloaded?.ms ?? 0) / sample.ms
    if (this.#wasLimited) this.#limit = Math.max(this.#min, this.limit * Math.max(0.5, factor))
    this.#sample = new Sample()
    this.#wasLimited = false
  }
}
