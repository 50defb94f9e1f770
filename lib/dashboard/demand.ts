// What other limits would have done to a policy's traffic, with no state for any key.
//
// A request takes its key's count from `used - cost` to `used`. Any `max` below `used` would have refused it, and it
// is the first refusal of its window for each `max` in that span. So histograms of the two ends give the whole curve.
// Where any process has adjusted a count, the store says how high the window's requests had gone, and the span starts
// there.
import type { Curve, CurvePoint } from '../../types/dashboard.ts'
import type { DecisionEvent, LimiterEvents, PolicyInfo } from '../../types/limiter.ts'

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

/** The highest count that an earlier request has reached in the window, of which `before` is the count now. */
function peakOf ({ adjusted }: DecisionEvent<unknown>, before: number): number {
  if (adjusted === undefined) return before
  return before > adjusted.used ? Math.max(adjusted.peak, before) : adjusted.peak
}

/** How far each of a set of requests raised its window's peak. */
class Spans {
  /** How many spans have their lower end in each bucket, and how many their upper end. */
  readonly #lows: number[] = []
  readonly #highs: number[] = []
  total = 0

  /** Up to the last that holds an end. */
  get buckets (): number {
    return this.#highs.length
  }

  add (low: number, high: number): void {
    const top = bucketOf(high)
    while (this.#highs.length <= top) {
      this.#lows.push(0)
      this.#highs.push(0)
    }
    this.#lows[Math.min(top, bucketOf(low))]++
    this.#highs[top]++
    this.total++
  }

  /** For the end of each of `length` buckets: the spans that reach above it, and those of them that cross it. */
  read (length: number): Array<{ above: number, across: number }> {
    let [above, across] = [this.total, 0]
    return Array.from({ length }, (_, bucket) => {
      const [begun, ended] = [this.#lows[bucket] ?? 0, this.#highs[bucket] ?? 0]
      above -= ended
      across += begun - ended
      return { above, across }
    })
  }
}

export class Demand {
  readonly #since = Date.now()
  readonly #counted = new Spans()
  /** Requests that a limit stopped uncounted. Nobody knows how far their key would have gone without it. */
  readonly #stopped = new Spans()
  /** A request without a cost leaves no trace in the store, so several may each seem the first above a `max`. */
  readonly #free = new Spans()
  #refundedWindows = 0
  #cost: number | undefined
  /** All requests have had one cost, and no count has been adjusted. */
  #isUniform = true

  addAdmitted (event: Events['allowed']): void {
    if (event.degraded) return
    if (event.waitedMs > 0) this.#add(this.#stopped, event, event.max)
    else this.#addCounted(event)
  }

  addRefused (event: Events['rejected']): void {
    const { used, cost, max, reason, dryRun, admitted, degraded } = event
    // A dry run counts nothing of a request that another policy refuses.
    if (degraded || max === 0 || reason === 'closed' || (dryRun && !admitted)) return
    // A dry run of a fixed or calendar window counts what it would refuse, which takes `used` past `max`.
    if (dryRun && (used > max || reason === 'blocked')) this.#addCounted(event)
    else if (reason.startsWith('queue')) this.#add(this.#stopped, event, max)
    // A lockout or a pause also refuses what any `max` has room for.
    else if (reason !== 'blocked' && used + cost > max) this.#add(this.#stopped, event, used)
  }

  addEmptied ({ by }: Events['emptied']): void {
    // A request that a limit refused would not have come to reset its key.
    if (by === 'reset') this.#isUniform = false
    else this.#refundedWindows++
  }

  curveFor (policy: PolicyInfo): Curve | undefined {
    if (policy.algorithm === 'leaky-bucket') return undefined
    const all = [this.#counted, this.#stopped, this.#free]
    const highest = endOf(Math.max(1, ...all.map(spans => spans.buckets)) - 1)
    const [counted, stopped, free] = all.map(spans => spans.read(bucketOf(HEADROOM * highest) + 1))

    // All windows pass 0, unless some began before this record or in another process.
    const opened = Math.max(0, ...counted.map(({ across }) => across))
    // One client may open any number that refunds empty again, which would dilute the others.
    const windows = Math.max(0, opened - this.#refundedWindows)
    let hitsAtMost = Infinity
    const [first, ...points] = counted.map(({ above, across }, bucket): CurvePoint => {
      const requestsAtMost = above + free[bucket].above + this.#stopped.total
      // Each other request may hide a window, but a higher limit is never met in more windows than a lower one.
      const unsure = this.#stopped.total - stopped[bucket].above + stopped[bucket].across + free[bucket].across
      hitsAtMost = across + Math.min(unsure, Math.max(1, hitsAtMost - across))
      return {
        max: endOf(bucket),
        requests: above + free[bucket].above + stopped[bucket].above,
        requestsAtMost,
        windows: across,
        windowsAtMost: Math.min(hitsAtMost, requestsAtMost)
      }
    })

    const kind = this.#kindFor(policy)
    const lastTooLow = points.findLastIndex(point => point.windowsAtMost > windows * SUGGESTED_SHARE)
    return {
      kind,
      since: this.#since,
      requests: this.#counted.total + this.#stopped.total + this.#free.total,
      windows,
      windowsAtMost: Math.max(opened, first.windowsAtMost),
      suggested: kind !== 'usage' && windows >= 1 / SUGGESTED_SHARE ? points[lastTooLow + 1]?.max : undefined,
      points
    }
  }

  #kindFor ({ algorithm, queue, block }: PolicyInfo): Curve['kind'] {
    // There a refusal leaves room for a later request, so another limit would have met other counts.
    if ((algorithm !== 'fixed-window' && algorithm !== 'calendar-window') || queue !== undefined) return 'usage'
    return this.#isUniform && block === undefined ? 'refusals' : 'demand'
  }

  #addCounted (event: DecisionEvent<unknown>): void {
    const { used, cost } = event
    this.#add(cost > 0 ? this.#counted : this.#free, event, Math.max(0, used - cost))
  }

  #add (spans: Spans, event: DecisionEvent<unknown>, before: number): void {
    const { cost, adjusted } = event
    spans.add(peakOf(event, before), before + cost)
    this.#isUniform &&= adjusted === undefined && cost === (this.#cost ??= cost)
  }
}
