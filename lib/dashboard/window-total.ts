import type { DecisionEvent } from '../../types/limiter.ts'
import { getOrInsert } from '../maps.ts'
import { DistinctCount, PRECISION } from './distinct-count.ts'
import { bucketOf, endOf } from './spans.ts'

/** Shorter than any calendar period, so that it tells their ends apart. */
const CALENDAR_STEP_MS = 1_800_000

/** The limits from one power of two to the next. Each band counts alone, since clients' costs may lie far apart. */
class Band {
  /** A window passes a limit once, so this is the most times that any one limit has been passed. */
  windows = 0
  readonly distinct = new DistinctCount()
}

/** Counts a policy's windows. A key that is emptied again and again opens many, and must not outweigh the rest. */
export class WindowTotal {
  readonly #since = Date.now()
  /** How many windows have passed the limit at the end of each bucket. */
  readonly #buckets: Array<{ passes: number, readonly band: Band }> = []
  readonly #bands = new Map<number, Band>()

  get windows (): number {
    return this.#most(band => band.windows)
  }

  /** `windows`, if a key counts once in a window's length. A difference that chance could explain is none. */
  get distinct (): number {
    const estimate = this.#most(band => band.distinct.estimate)
    return estimate < (1 - PRECISION) * this.windows ? Math.round(estimate) : this.windows
  }

  /** A request has taken its window's highest count from `peak` to `reached`. */
  add ({ key, resetMs, timeWindow }: DecisionEvent<unknown>, peak: number, reached: number): void {
    // Two windows of a key end in the same step only if the first was emptied. A lockout lengthens `resetMs`.
    const endsAt = Date.now() + Math.min(resetMs, timeWindow ?? Infinity)
    const step = Math.floor((endsAt - this.#since) / (timeWindow ?? CALENDAR_STEP_MS))
    for (let index = bucketOf(peak), end = bucketOf(reached); index < end; index++) {
      const bucket = this.#buckets[index] ??= { passes: 0, band: this.#bandOf(endOf(index)) }
      if (++bucket.passes <= bucket.band.windows) continue
      bucket.band.windows++
      bucket.band.distinct.add(key, step)
    }
  }

  #bandOf (limit: number): Band {
    return getOrInsert(this.#bands, Math.floor(Math.log2(limit)), () => new Band())
  }

  #most (figureOf: (band: Band) => number): number {
    return Math.max(0, ...[...this.#bands.values()].map(figureOf))
  }
}
