import type { MaybePromise } from '../../../types/policy.ts'
import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import type { StorePolicy, StoredKey } from '../claim.ts'
import { safeError, SilenceError } from '../store-errors.ts'
import type { Call, StoreDriver } from '../store.ts'
import { withTimeout } from '../timeout.ts'
import { Interceptor, type Send } from './interceptor.ts'
import { MAX_TIMEOUTS, SilenceTimer } from './silence.ts'

/**
 * Rejects a call that the store has left unanswered for `timeoutMs`, and hands a later answer to `answeredLate`.
 * The error is a `SilenceError` if the store answered nothing else in that time either.
 */
export class Deadline extends Interceptor {
  readonly #timeoutMs: number
  readonly #timer: SilenceTimer
  #probeDueAt = 0

  constructor (inner: StoreDriver, timeoutMs: number) {
    super(inner)
    this.#timeoutMs = timeoutMs
    this.#timer = new SilenceTimer(timeoutMs, key => this.#probeIfDue(key))
  }

  override probe (key?: string, call?: Call): Promise<unknown> {
    return this.intercept(key, call, (store, timed) => store.probe(key, timed))
  }

  /** Each step may take the longest wait, since no request waits for it and a backend may run a long query. */
  override async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    const steps = this.inner.keys(policies)[Symbol.asyncIterator]()
    const limitMs = MAX_TIMEOUTS * this.#timeoutMs
    const fail = (): Promise<never> => Promise.reject(new Error(`no answer within ${limitMs} ms`))
    try {
      for (;;) {
        const step = await withTimeout(steps.next(), limitMs, fail).catch(error => { throw safeError(error) })
        if (step.done) return
        yield step.value
      }
    } finally {
      steps.return?.().catch(ignore)
    }
  }

  override close (): MaybePromise<unknown> {
    this.#timer.stopIfIdle()
    return this.inner.close()
  }

  protected intercept<Result> (key: string | undefined, call: Call | undefined, send: Send<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const timed = this.#timer.start(key, storeIsSilent => {
        reject(new (storeIsSilent ? SilenceError : Error)(`no answer within ${this.#timeoutMs} ms`))
      })
      Promise.resolve(send(this.inner, timed)).then(result => {
        this.#timer.answered(timed)
        if (timed.abandoned) call?.answeredLate?.(result)
        else resolve(result)
      }, error => {
        if (!timed.abandoned) this.#timer.remove(timed)
        reject(safeError(error))
      })
    })
  }

  /** Tells one slow call from a store that has stopped, where there is no other traffic to show it. */
  #probeIfDue (key: string | undefined): void {
    if (networkClock.now() < this.#probeDueAt) return
    const dueAt = this.#probeDueAt = networkClock.now() + this.#timeoutMs
    const call = { get abandoned () { return networkClock.now() > dueAt } }
    Promise.resolve(this.inner.probe(key, call)).then(() => {
      this.#probeDueAt = 0
      this.#timer.answered()
    }, ignore)
  }
}
