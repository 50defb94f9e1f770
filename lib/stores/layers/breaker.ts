import type { StoreChange } from '../../../types/store.ts'
import { ignore } from '../../maybe-async.ts'
import { after } from '../../timer.ts'
import type { Claim } from '../claim.ts'
import { isMisconfigured, NotSentError, SilenceError, UnreadableKeyError } from '../store-errors.ts'
import type { Call, Change, StoreDriver } from '../store.ts'
import type { Verdict } from '../verdict.ts'
import { Layer } from './layer.ts'
import type { Outages } from './outages.ts'

const PROBE_INTERVAL_MS = 250

/**
 * A circuit breaker for one part of a store. While that is down, calls fail at once, and a probe looks for it.
 * One failed call is no outage: the store is down only if it is silent or unreachable, or if a probe fails too.
 */
export class Breaker extends Layer {
  readonly #outages: Outages
  readonly #part: string
  #state: 'up' | 'in doubt' | 'down' | 'closed' = 'up'
  /** Of the outage. It is told again only if it turns out to be a wrong set-up, or stops being one. */
  #cause: Error | undefined
  #cancelProbe: () => void = ignore

  constructor (inner: StoreDriver, outages: Outages, part: string) {
    super(inner)
    this.#outages = outages
    this.#part = part
  }

  override acquire (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    const [{ key }] = claims
    return this.#watched(key, this.#outages.errorFor(key) ?? this.inner.acquire(claims, call))
  }

  override peek (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    const [{ key }] = claims
    return this.#watched(key, this.#outages.errorFor(key) ?? this.inner.peek(claims, call))
  }

  override adjust (claim: Claim, change: Change, call?: Call): Promise<Verdict> {
    return this.#watched(claim.key, this.#outages.errorFor(claim.key) ?? this.inner.adjust(claim, change, call))
  }

  override update (key: string, names: string[], change: StoreChange, call?: Call): Promise<unknown> {
    return this.#watched(key, this.#outages.errorFor(key) ?? this.inner.update(key, names, change, call))
  }

  override close (): ReturnType<StoreDriver['close']> {
    this.#state = 'closed'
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
    if (this.#state === 'down' || this.#state === 'closed' || error instanceof UnreadableKeyError) return
    if (error instanceof SilenceError || error instanceof NotSentError) return this.#goDown(key, error)
    if (this.#state === 'in doubt') return
    this.#state = 'in doubt'
    this.#probe(key)
  }

  /** Its result counts only if the state is still the one in which it left. */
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
    const isNews = this.#cause === undefined || isMisconfigured(cause) !== isMisconfigured(this.#cause)
    this.#state = 'down'
    this.#cause = cause
    this.#cancelProbe()
    this.#cancelProbe = after(PROBE_INTERVAL_MS, probe, { unref: true })
    if (isNews) this.#outages.begin(this.#part, cause, probe)
  }

  #goUp (): void {
    this.#state = 'up'
    this.#cause = undefined
    this.#cancelProbe()
    this.#outages.end(this.#part)
  }
}
