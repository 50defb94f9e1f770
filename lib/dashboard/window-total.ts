import type { DecisionEvent } from '../../types/limiter.ts'
import { DistinctCount, PRECISION } from './distinct-count.ts'
import { bucketOf } from './spans.ts'

/** No two periods end closer together, and no answer takes nearly as long. */
const CALENDAR_STEP_MS = 1_800_000

/** Counts a policy's windows, and the clients in them. A key that is emptied again and again opens many windows. */
export class WindowTotal {
  /** A window passes a limit once, so this is the most times that any one limit has been passed. */
  windows = 0
  readonly #passes: number[] = []
  readonly #clients = new DistinctCount()
  readonly #since = Date.now()
  readonly #isCalendar: boolean
  #longestMs = 1

  constructor (isCalendar: boolean) {
    this.#isCalendar = isCalendar
  }

  /** `windows`, if each key counts once in a window's length. What chance could explain is no difference. */
  get clients (): number {
    const { estimate } = this.#clients
    return estimate < (1 - PRECISION) * this.windows ? Math.round(estimate) : this.windows
  }

  /** A request has met the count `found`, and taken its window's highest from `peak` to `reached`. */
  add ({ key, resetMs }: DecisionEvent<unknown>, found: number, peak: number, reached: number): void {
    this.#longestMs = Math.max(this.#longestMs, resetMs)
    // A refund may yet undo this window, and no event would tell.
    if (found === 0) return
    const before = this.windows
    for (let bucket = bucketOf(peak), end = bucketOf(reached); bucket < end; bucket++) {
      this.#passes[bucket] = (this.#passes[bucket] ?? 0) + 1
      this.windows = Math.max(this.windows, this.#passes[bucket])
    }
    if (this.windows === before) return
    // Two windows of a key end in one step only if the first was emptied.
    const stepMs = this.#isCalendar ? CALENDAR_STEP_MS : this.#longestMs
    this.#clients.add(key, Math.floor((Date.now() + resetMs - this.#since) / stepMs))
  }
}
