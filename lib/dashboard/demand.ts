// What other limits would have done to a policy's traffic, with no state for any key.
//
// A request takes its key's count from `used - cost` to `used`. Any `max` below `used` would have refused it, and it
// is the first refusal of its window for each `max` in that span. So histograms of the two ends give the whole curve.
// After a refund a window can cross one `max` again, and a later charge can take it across with no request. Nobody
// knows which windows did so, but histograms of those spans give bounds.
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

/** How a set of changes moved their keys' counts. */
class Spans {
  /** How many spans have their lower end in each bucket, and how many their upper end. */
  readonly #lows: number[] = []
  readonly #highs: number[] = []
  total = 0

  /** Up to the last that holds an end. */
  get buckets (): number {
    return this.#highs.length
  }

  add (low: number, amount: number): void {
    const top = bucketOf(low + amount)
    while (this.#highs.length <= top) {
      this.#lows.push(0)
      this.#highs.push(0)
    }
    this.#lows[bucketOf(low)]++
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
  readonly #charged = new Spans()
  /** As they were asked for. One that gave back less only widens the bounds. */
  readonly #refunded = new Spans()
  #cost: number | undefined
  /** All requests have had one cost, and no count has been adjusted. */
  #isUniform = true

  addAdmitted ({ used, cost, max, waitedMs, degraded }: Events['allowed']): void {
    if (degraded) return
    if (waitedMs > 0) this.#addRequest(this.#stopped, max, cost)
    else this.#addRequest(this.#counted, Math.max(0, used - cost), cost)
  }

  addRefused ({ used, cost, max, reason, dryRun, admitted, degraded }: Events['rejected']): void {
    // A dry run counts nothing of a request that another policy refuses.
    if (degraded || max === 0 || reason === 'closed' || (dryRun && !admitted)) return
    // A dry run of a fixed or calendar window counts what it would refuse, which takes `used` past `max`.
    if (dryRun && (used > max || reason === 'blocked')) this.#addRequest(this.#counted, Math.max(0, used - cost), cost)
    else if (reason.startsWith('queue')) this.#addRequest(this.#stopped, max, cost)
    // A lockout or a pause also refuses what any `max` has room for.
    else if (reason !== 'blocked' && used + cost > max) this.#addRequest(this.#stopped, used, cost)
  }

  /** A reset has no span, since it ends its window. */
  addAdjusted ({ type, amount = 0, used, degraded }: Events['adjusted']): void {
    this.#isUniform = false
    if (degraded) return
    if (type === 'charge') this.#charged.add(Math.max(0, used - amount), amount)
    if (type === 'refund') this.#refunded.add(used, amount)
  }

  curveFor (policy: PolicyInfo): Curve | undefined {
    if (policy.algorithm === 'leaky-bucket') return undefined
    const highest = endOf(Math.max(1, this.#counted.buckets, this.#stopped.buckets) - 1)
    const length = bucketOf(HEADROOM * highest) + 1
    const [counted, stopped, charged, refunded] =
      [this.#counted, this.#stopped, this.#charged, this.#refunded].map(spans => spans.read(length))
    const rises = counted.map(({ across }, bucket) => across + charged[bucket].across)

    // All windows pass 0, unless some began before this record or in another process. One that refunds have emptied
    // may open again, so only those that stay above a level are sure to be distinct.
    const windows = Math.max(0, ...rises.map((count, bucket) => count - refunded[bucket].across))
    let hitsAtMost = Infinity
    const points = rises.map((risen, bucket): CurvePoint => {
      const requestsAtMost = counted[bucket].above + this.#stopped.total
      // Each stopped request may hide a window, but a higher limit is never met in more windows than a lower one.
      const stoppedBelow = this.#stopped.total - stopped[bucket].above + stopped[bucket].across
      hitsAtMost = risen + Math.min(stoppedBelow, Math.max(1, hitsAtMost - risen))
      return {
        max: endOf(bucket),
        requests: counted[bucket].above + stopped[bucket].above,
        requestsAtMost,
        windows: Math.max(0, counted[bucket].across - refunded[bucket].across),
        windowsAtMost: Math.min(hitsAtMost, requestsAtMost)
      }
    }).slice(1)

    const kind = this.#kindFor(policy)
    const lastTooLow = points.findLastIndex(point => point.windowsAtMost > windows * SUGGESTED_SHARE)
    return {
      kind,
      since: this.#since,
      requests: this.#counted.total + this.#stopped.total,
      windows,
      windowsAtMost: Math.max(windows, rises[0]),
      suggested: kind !== 'usage' && windows >= 1 / SUGGESTED_SHARE ? points[lastTooLow + 1]?.max : undefined,
      points
    }
  }

  #kindFor ({ algorithm, queue, block }: PolicyInfo): Curve['kind'] {
    // There a refusal leaves room for a later request, so another limit would have met other counts.
    if ((algorithm !== 'fixed-window' && algorithm !== 'calendar-window') || queue !== undefined) return 'usage'
    return this.#isUniform && block === undefined ? 'refusals' : 'demand'
  }

  #addRequest (spans: Spans, before: number, cost: number): void {
    spans.add(before, cost)
    this.#isUniform &&= cost === (this.#cost ??= cost)
  }
}
