import { ignore } from '../../maybe-async.ts'
import { after } from '../../timer.ts'
import { isMisconfigured, NotSentError, SilenceError, UnreadableKeyError } from '../store-errors.ts'
import type { Call, StoreDriver } from '../store.ts'
import { Interceptor, type Send } from './interceptor.ts'
import type { Outages } from './outages.ts'

const PROBE_INTERVAL_MS = 250

/**
 * A circuit breaker for one part of a store. While that is down, calls fail at once, and probes test for its return.
 * One failed call is no outage: the store is down only if it is silent or unreachable, or if a probe fails too.
 */
export class Breaker extends Interceptor {
  readonly #outages: Outages
  readonly #part: string
  #state: 'up' | 'probing' | 'down' | 'closed' = 'up'
  /** Why the part is down. A new cause is reported only if just one of the two is a wrong set-up. */
  #cause: Error | undefined
  #cancelProbe: () => void = ignore

  constructor (inner: StoreDriver, outages: Outages, part: string) {
    super(inner)
    this.#outages = outages
    this.#part = part
  }

  override close (): ReturnType<StoreDriver['close']> {
    this.#state = 'closed'
    this.#cancelProbe()
    return this.inner.close()
  }

  protected intercept<Result> (key: string, call: Call | undefined, send: Send<Result>): Promise<Result> {
    const outage = this.#outages.errorFor(key)
    if (outage !== undefined) return Promise.reject(outage)
    const answer = Promise.resolve(send(this.inner, call))
    answer.catch(error => this.#failed(key, error))
    return answer
  }

  #failed (key: string, error: Error): void {
    if (this.#state === 'down' || this.#state === 'closed' || error instanceof UnreadableKeyError) return
    if (error instanceof SilenceError || error instanceof NotSentError) return this.#goDown(key, error)
    if (this.#state === 'probing') return
    this.#state = 'probing'
    this.#probe(key)
  }

  /** The result is ignored if the state has changed since the probe was sent. */
  #probe (key: string): Promise<void> {
    const state = this.#state
    if (state === 'closed') return Promise.resolve()
    return Promise.resolve(this.inner.probe(key)).then(() => {
      if (this.#state === state) this.#goUp()
    }, cause => {
      if (this.#state === state) this.#goDown(key, cause)
    })
  }

  #goDown (key: string, cause: Error): void {
    const probe = (): Promise<void> => this.#probe(key)
    const isNewCause = this.#cause === undefined || isMisconfigured(cause) !== isMisconfigured(this.#cause)
    this.#state = 'down'
    this.#cause = cause
    this.#cancelProbe()
    this.#cancelProbe = after(PROBE_INTERVAL_MS, probe, { unref: true })
    if (isNewCause) this.#outages.begin(this.#part, cause, probe)
  }

  #goUp (): void {
    this.#state = 'up'
    this.#cause = undefined
    this.#cancelProbe()
    this.#outages.end(this.#part)
  }
}
