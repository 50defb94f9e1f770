import type { StoreChange } from '../../../types/store.ts'
import { ignore } from '../../maybe-async.ts'
import { after } from '../../timer.ts'
import type { Claim } from '../claim.ts'
import { isMisconfigured, NotSentError, SilenceError, UnreadableKeyError } from '../store-errors.ts'
import type { Change, StoreDriver } from '../store.ts'
import type { Verdict } from '../verdict.ts'
import { Layer } from './layer.ts'

const PROBE_INTERVAL_MS = 250

export interface BreakerListener {
  /** Also called again, if the outage turns out to be a wrong set-up, or stops being one. */
  down (error: Error): void
  up (): void
}

/**
 * Knows whether a store is down. While it is, calls fail at once, and a probe looks for it. A call that fails
 * shows nothing by itself: the store is down only if it is silent, or if a probe fails too.
 */
export class Breaker extends Layer {
  readonly #listener: BreakerListener
  #state: 'up' | 'in doubt' | 'down' = 'up'
  #cause: Error | undefined
  #outage: NotSentError | undefined
  #cancelProbe: () => void = ignore
  #closed = false

  constructor (inner: StoreDriver, listener: BreakerListener) {
    super(inner)
    this.#listener = listener
  }

  /** What calls fail with, while the store is down. */
  get outage (): Error | undefined {
    return this.#outage
  }

  override acquire (claims: readonly Claim[]): Promise<Verdict[]> {
    return this.#watched(claims[0].key, this.#outage ?? this.inner.acquire(claims))
  }

  override peek (claims: readonly Claim[]): Promise<Verdict[]> {
    return this.#watched(claims[0].key, this.#outage ?? this.inner.peek(claims))
  }

  override adjust (claim: Claim, change: Change): Promise<Verdict> {
    return this.#watched(claim.key, this.#outage ?? this.inner.adjust(claim, change))
  }

  override update (key: string, names: string[], change: StoreChange): Promise<unknown> {
    return this.#watched(key, this.#outage ?? this.inner.update(key, names, change))
  }

  override close (): ReturnType<StoreDriver['close']> {
    this.#closed = true
    this.#cancelProbe()
    return this.inner.close()
  }

  /** Gives the same promise, so that watching it delays nobody. */
  #watched<Result> (key: string, answer: Result | PromiseLike<Result> | Error): Promise<Result> {
    if (answer instanceof Error) return Promise.reject(answer)
    const promise = Promise.resolve(answer)
    promise.catch(error => this.#failed(key, error))
    return promise
  }

  #failed (key: string, error: Error): void {
    if (this.#state === 'down' || this.#closed || error instanceof UnreadableKeyError) return
    if (error instanceof SilenceError || error instanceof NotSentError) return this.#goDown(key, error)
    if (this.#state === 'in doubt') return
    this.#state = 'in doubt'
    Promise.resolve(this.inner.probe(key)).then(() => {
      if (this.#state === 'in doubt') this.#state = 'up'
    }, cause => {
      if (this.#state === 'in doubt') this.#goDown(key, cause)
    })
  }

  #goDown (key: string, cause: Error): void {
    if (this.#closed) return
    const isNews = this.#cause === undefined || isMisconfigured(cause) !== isMisconfigured(this.#cause)
    this.#state = 'down'
    this.#cause = cause
    this.#outage = new NotSentError(cause.message)
    this.#cancelProbe = after(PROBE_INTERVAL_MS, () => {
      Promise.resolve(this.inner.probe(key)).then(() => this.#recover(), cause => this.#goDown(key, cause))
    }, { unref: true })
    if (isNews) this.#listener.down(cause)
  }

  #recover (): void {
    if (this.#closed) return
    this.#state = 'up'
    this.#cause = this.#outage = undefined
    this.#listener.up()
  }
}
