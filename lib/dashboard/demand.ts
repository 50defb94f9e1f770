// How a policy's requests, as they came, stand to other limits, with no state for each key.
//
// A request takes its key's count from `used - cost` to `used`. It is above each `max` below `used`, and its window's
// first above each `max` in that span. Where any process has adjusted the count, the store says how high the window's
// requests had gone, and the span starts there.
//
// Nothing tells of a key that was reset or refunded to 0: its next request looks like a new client's. So the curve
// never claims to be a forecast, and a window adds to the total only once a request has found a count in it.
import type { Curve, CurvePoint } from '../../types/dashboard.ts'
import type { DecisionEvent, LimiterEvents, PolicyInfo } from '../../types/limiter.ts'
import { bucketOf, endOf, Spans } from './spans.ts'
import { WindowTotal } from './window-total.ts'

type Events = LimiterEvents<unknown>

const SUGGESTED_SHARE = 0.01
/** The curve goes on this far past the highest count, so that its end can be seen. */
const HEADROOM = 1.5

export class Demand {
  readonly #since = Date.now()
  /** The limits that each request is above, and those that it may be above, since a limit stopped its key. */
  readonly #above = new Spans()
  readonly #maybeAbove = new Spans()
  /** The limits that a request is, or may be, its window's first above. */
  readonly #first = new Spans()
  readonly #maybeFirst = new Spans()
  readonly #total = new WindowTotal()
  #requests = 0
  #free = 0
  #highest = 1

  addAdmitted (event: Events['allowed']): void {
    if (event.degraded) return
    if (event.waitedMs > 0) this.#add(event, event.max, 'stopped')
    else this.#add(event, event.used - event.cost, 'counted')
  }

  addRefused (event: Events['rejected']): void {
    const { used, cost, max, reason, dryRun, admitted, degraded } = event
    // A dry run counts nothing of a request that another policy refuses.
    if (degraded || max === 0 || reason === 'closed' || (dryRun && !admitted)) return
    // A dry run of a fixed or calendar window counts what it would refuse, which takes `used` past `max`.
    if (dryRun && (used > max || reason === 'blocked')) this.#add(event, Math.max(0, used - cost), 'counted')
    else if (reason.startsWith('queue')) this.#add(event, max, 'stopped')
    // A lockout or a pause also refuses what any `max` has room for.
    else if (reason !== 'blocked' && used + cost > max) this.#add(event, used, 'stopped')
  }

  curveFor ({ algorithm, queue }: PolicyInfo): Curve | undefined {
    if (algorithm === 'leaky-bucket') return undefined
    const length = bucketOf(HEADROOM * this.#highest) + 1
    const [above, maybeAbove, first, maybeFirst] =
      [this.#above, this.#maybeAbove, this.#first, this.#maybeFirst].map(spans => spans.read(length))
    let windowsAtMost = Infinity
    const points = above.map((requests, bucket): CurvePoint => {
      const windows = first[bucket]
      // A higher limit is never met in more windows than a lower one.
      windowsAtMost = windows + Math.min(maybeFirst[bucket], Math.max(1, windowsAtMost - windows))
      return { max: endOf(bucket), requests, requestsAtMost: requests + maybeAbove[bucket], windows, windowsAtMost }
    }).slice(1)

    const curve = { since: this.#since, requests: this.#requests, windows: this.#total.windows, points }
    // Elsewhere a refusal leaves room for a later request, so another limit would have met other counts.
    const hasWindows = (algorithm === 'fixed-window' || algorithm === 'calendar-window') && queue === undefined
    if (!hasWindows) return { ...curve, windows: 0, obstacle: 'no-windows' }
    const mayHit = this.#total.distinct * SUGGESTED_SHARE
    const lowest = points[points.findLastIndex(point => point.windowsAtMost > mayHit) + 1]
    if (lowest === undefined) return { ...curve, obstacle: 'stopped' }
    if (mayHit >= 1) return { ...curve, suggested: lowest.max }
    return { ...curve, obstacle: this.#free > this.#requests / 2 ? 'no-cost' : 'few-windows' }
  }

  /** `found` is the count that the request met. */
  #add (event: DecisionEvent<unknown>, found: number, fate: 'counted' | 'stopped'): void {
    const { cost, adjusted } = event
    const reached = found + cost
    // Only requests have raised the count since its last adjustment.
    const peak = Math.max(adjusted?.peak ?? 0, found > (adjusted?.used ?? 0) ? found : 0)
    this.#requests++
    this.#highest = Math.max(this.#highest, reached)
    this.#above.add(0, reached)
    if (fate === 'stopped') {
      this.#maybeAbove.add(reached)
      this.#maybeFirst.add(Math.min(peak, reached))
    } else if (cost === 0) {
      // It leaves no trace in the store, so several may each seem the first.
      this.#free++
      this.#maybeFirst.add(peak, reached)
    } else {
      this.#first.add(peak, reached)
      if (found > 0) this.#total.add(event, peak, reached)
    }
  }
}
