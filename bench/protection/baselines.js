// Two well-known controllers, written from their descriptions, with the interface of ours.

const FIRST_LIMIT = 20

/** Decides once for each window: at least 100 ms, and as many calls as the limit. */
class WindowedController {
  exact = FIRST_LIMIT
  #max
  #inUse = 0
  #window = { since: -Infinity, calls: 0, failures: 0, totalMs: 0, peak: 0 }

  constructor (max) {
    this.#max = max
  }

  get limit () { return Math.floor(this.exact) }

  started (cost) {
    this.#inUse += cost
    this.#window.peak = Math.max(this.#window.peak, this.#inUse)
  }

  limited () {}

  finished (cost, heldMs, failed, now) {
    const window = this.#window
    this.#inUse -= cost
    window.calls++
    if (failed) window.failures++
    else window.totalMs += heldMs
    if (now - window.since < 100 || window.calls < Math.max(10, this.limit) || window.calls === window.failures) return
    const ms = window.totalMs / (window.calls - window.failures)
    const next = this.next({ ms, isInUse: window.peak >= this.exact / 2 })
    this.exact = Math.min(this.#max, Math.max(1, next))
    this.#window = { since: now, calls: 0, failures: 0, totalMs: 0, peak: this.#inUse }
  }
}

/** Adds one while calls are quicker than `slowMs`, which someone must choose, and else takes off a tenth. */
export class Aimd extends WindowedController {
  #slowMs

  constructor (max, slowMs) {
    super(max)
    this.#slowMs = slowMs
  }

  next ({ ms, isInUse }) {
    if (ms > this.#slowMs) return 0.9 * this.exact
    return isInUse ? this.exact + 1 : this.exact
  }
}

/** Scales the limit by a long average of the latency over the latest, as Netflix's Gradient2 does. */
export class Gradient extends WindowedController {
  #longMs
  #windows = 0

  next ({ ms, isInUse }) {
    this.#longMs ??= ms
    this.#longMs += (ms - this.#longMs) * (++this.#windows <= 10 ? 1 / this.#windows : 2 / 601)
    if (this.#longMs > 2 * ms) this.#longMs *= 0.95
    if (!isInUse) return this.exact
    const gradient = Math.max(0.5, Math.min(1, 1.5 * this.#longMs / ms))
    return 0.8 * this.exact + 0.2 * (gradient * this.exact + 4)
  }
}
