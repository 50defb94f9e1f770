import { ignore } from '../../maybe-async.ts'
import { after } from '../../timer.ts'

const PROBE_INTERVAL_MS = 250

export interface BreakerListener {
  down (error: Error): void
  up (downMs: number): void
}

/** Knows whether a store is down, and probes it until it is back. */
export class Breaker {
  readonly #listener: BreakerListener
  #downSince: number | undefined
  #cancelProbe: () => void = ignore
  #stopped = false

  constructor (listener: BreakerListener) {
    this.#listener = listener
  }

  get down (): boolean {
    return this.#downSince !== undefined
  }

  trip (error: Error, probe: () => Promise<unknown>): void {
    if (this.down || this.#stopped) return
    this.#downSince = Date.now()
    this.#schedule(probe)
    this.#listener.down(error)
  }

  stop (): void {
    this.#stopped = true
    this.#cancelProbe()
  }

  #schedule (probe: () => Promise<unknown>): void {
    if (this.#stopped) return
    this.#cancelProbe = after(PROBE_INTERVAL_MS, () => {
      probe().then(() => this.#recover(), () => this.#schedule(probe))
    }, { unref: true })
  }

  #recover (): void {
    if (this.#stopped) return
    const downMs = Math.max(0, Date.now() - this.#downSince!)
    this.#downSince = undefined
    this.#listener.up(downMs)
  }
}
