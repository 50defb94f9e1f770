// What other limits would have done to a policy's traffic, with no state for any key.
//
// A request takes its key's count from `used - cost` to `used`. Any `max` below `used` would have refused it, and it
// is the first refusal of its window for each `max` in that span. So histograms of the two ends give the whole curve.
import type { Curve, CurvePoint } from '../../types/dashboard.ts'
import type { LimiterEvents, PolicyInfo } from '../../types/limiter.ts'

type Events = LimiterEvents<unknown>

const SUGGESTED_SHARE = 0.01
/** The curve goes on this far past the highest count, so that its end can be seen. */
const HEADROOM = 1.5

/** Buckets end at the limits that people choose: each number up to 100, and then 110, 120 ... 1000, 1100 and so on. */
function bucketOf (value: number): number {
  let bucket = 0
  for (; value > 100; value /= 10) bucket += 90
  return bucket + Math.ceil(value)
}

function endOf (bucket: number): number {
  const decades = Math.max(0, Math.ceil((bucket - 100) / 90))
  return (bucket - 90 * decades) * 10 ** decades
}

class Histogram {
  readonly counts: number[] = []
  total = 0

  add (value: number): void {
    const bucket = bucketOf(value)
    while (this.counts.length <= bucket) this.counts.push(0)
    this.counts[bucket]++
    this.total++
  }

  /** For each of `length` buckets, how many values lie above its end. */
  above (length: number): number[] {
    let left = this.total
    return Array.from({ length }, (_, bucket) => (left -= this.counts[bucket] ?? 0))
  }
}

export class Demand {
  readonly #since = Date.now()
  readonly #counted = { before: new Histogram(), after: new Histogram() }
  /** Requests that a limit stopped uncounted. Nobody knows how far their key would have gone without it. */
  readonly #stopped = { before: new Histogram(), after: new Histogram() }
  #cost: number | undefined
  #costsVary = false

  addAdmitted ({ used, cost, max, waitedMs, degraded }: Events['allowed']): void {
    if (degraded) return
    if (waitedMs > 0) this.#add(this.#stopped, max, cost)
    else this.#add(this.#counted, Math.max(0, used - cost), cost)
  }

  addRefused ({ used, cost, max, reason, dryRun, admitted, degraded }: Events['rejected']): void {
    // A dry run counts nothing of a request that another policy refuses.
    if (degraded || max === 0 || reason === 'closed' || (dryRun && !admitted)) return
    // A dry run of a fixed or calendar window counts what it would refuse, which takes `used` past `max`.
    if (dryRun && (used > max || reason === 'blocked')) this.#add(this.#counted, Math.max(0, used - cost), cost)
    else if (reason.startsWith('queue')) this.#add(this.#stopped, max, cost)
    // A lockout or a pause also refuses what any `max` has room for.
    else if (reason !== 'blocked' && used + cost > max) this.#add(this.#stopped, used, cost)
  }

  curveFor ({ algorithm, queue }: PolicyInfo): Curve | undefined {
    if (algorithm === 'leaky-bucket') return undefined
    // Elsewhere a refusal leaves room for a later request, so another limit would have met other counts.
    const isRefusals = (algorithm === 'fixed-window' || algorithm === 'calendar-window') && queue === undefined
    const all = this.#points()
    // All windows pass 0, unless some began before this record or in another process.
    const windows = Math.max(...all.map(point => point.windows))
    const points = all.slice(1)
    const lastTooLow = points.findLastIndex(point => point.windowsAtMost > windows * SUGGESTED_SHARE)
    return {
      kind: isRefusals ? 'refusals' : 'usage',
      since: this.#since,
      requests: this.#counted.after.total + this.#stopped.after.total,
      windows,
      costsVary: this.#costsVary,
      suggested: isRefusals && windows >= 1 / SUGGESTED_SHARE ? points[lastTooLow + 1]?.max : undefined,
      points
    }
  }

  #add (ends: { before: Histogram, after: Histogram }, before: number, cost: number): void {
    // A request that costs nothing fits under any limit.
    ends.before.add(cost === 0 ? 0 : before)
    ends.after.add(cost === 0 ? 0 : before + cost)
    this.#costsVary ||= cost !== (this.#cost ??= cost)
  }

  #points (): CurvePoint[] {
    const highest = Math.max(1, this.#counted.after.counts.length, this.#stopped.after.counts.length) - 1
    const length = bucketOf(HEADROOM * endOf(highest)) + 1
    const [before, after, stoppedBefore, stoppedAfter] =
      [this.#counted, this.#stopped].flatMap(ends => [ends.before.above(length), ends.after.above(length)])
    const stopped = this.#stopped.after.total
    let windowsAtMost = Infinity
    return Array.from({ length }, (_, bucket) => {
      const windows = after[bucket] - before[bucket]
      // Each stopped request may hide a window, but a higher limit is never met in more windows than a lower one.
      windowsAtMost = windows + Math.min(stopped - stoppedBefore[bucket], Math.max(1, windowsAtMost - windows))
      const [requests, requestsAtMost] = [after[bucket] + stoppedAfter[bucket], after[bucket] + stopped]
      return { max: endOf(bucket), requests, requestsAtMost, windows, windowsAtMost }
    })
  }
}
