import { EventEmitter } from 'node:events'
import { networkClock, sleep } from '../../network-clock.ts'
import { NotSentError } from '../store-errors.ts'

/** The part for calls that have no key, and for keys whose part is not known yet. */
export const WHOLE = ''

/** However long `timeout` is, a store that refuses connections delays a close by no more than this. */
const LONGEST_CLOSE_MS = 2000
const LAST_PROBES_INTERVAL_MS = 20

interface Outage {
  readonly error: NotSentError
  /** Ends the outage if the store answers. It never rejects. */
  readonly probe: () => Promise<void>
}

/** Which parts of a shared store are down. The breakers write it, and the other layers read it or listen. */
export class Outages extends EventEmitter<{ down: [cause: Error, part: string], up: [part: string] }> {
  readonly #byPart = new Map<string, Outage>()
  readonly #timeoutMs: number
  readonly #partOf: (key: string) => string
  #lastProbes: Promise<void> | undefined

  constructor (timeoutMs: number, partOf: (key: string) => string = () => WHOLE) {
    super()
    this.#timeoutMs = timeoutMs
    this.#partOf = partOf
  }

  /** What a call on this key fails with, if its part is down. */
  errorFor (key: string): NotSentError | undefined {
    return this.#byPart.size === 0 ? undefined : this.#byPart.get(this.#partOf(key))?.error
  }

  /** Begins an outage, or gives a new cause for one that goes on. */
  begin (part: string, cause: Error, probe: Outage['probe']): void {
    this.#byPart.set(part, { error: new NotSentError(cause.message), probe })
    this.emit('down', cause, part)
  }

  end (part: string): void {
    if (this.#byPart.delete(part)) this.emit('up', part)
  }

  /** For a close that has something to send: probes until all parts are up, or the timeout is over. It runs once. */
  probeBeforeClose (): Promise<void> {
    return (this.#lastProbes ??= this.#probeUntil(networkClock.now() + Math.min(this.#timeoutMs, LONGEST_CLOSE_MS)))
  }

  async #probeUntil (giveUpAt: number): Promise<void> {
    for (;;) {
      await Promise.all([...this.#byPart.values()].map(({ probe }) => probe()))
      if (this.#byPart.size === 0 || networkClock.now() + LAST_PROBES_INTERVAL_MS >= giveUpAt) return
      await sleep(LAST_PROBES_INTERVAL_MS)
    }
  }
}
