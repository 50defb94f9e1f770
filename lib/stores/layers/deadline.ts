import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import type { Budget, Claim, StoredKey } from '../claim.ts'
import { safeError, SilenceError } from '../store-errors.ts'
import type { Call, Change, StoreDriver } from '../store.ts'
import { withTimeout } from '../timeout.ts'
import type { Verdict } from '../verdict.ts'
import { Layer } from './layer.ts'
import { CEILING, SilenceTimer } from './silence.ts'

/**
 * Rejects a call that the store has left unanswered for `timeoutMs`, and hands a later answer to `answeredLate`.
 * The error is a `SilenceError` if the store answered nothing else in that time either.
 */
export class Deadline extends Layer {
  readonly #timeoutMs: number
  readonly #timer: SilenceTimer
  #probeDueAt = 0

  constructor (inner: StoreDriver, timeoutMs: number) {
    super(inner)
    this.#timeoutMs = timeoutMs
    this.#timer = new SilenceTimer(timeoutMs, key => this.#probeForLife(key))
  }

  override acquire (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    return this.#within(claims[0].key, call, timed => this.inner.acquire(claims, timed))
  }

  override peek (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    return this.#within(claims[0].key, call, timed => this.inner.peek(claims, timed))
  }

  override adjust (claim: Claim, change: Change, call?: Call): Promise<Verdict> {
    return this.#within(claim.key, call, timed => this.inner.adjust(claim, change, timed))
  }

  override update (key: string, names: string[], change: StoreChange, call?: Call): Promise<unknown> {
    return this.#within(key, call, timed => this.inner.update(key, names, change, timed))
  }

  override probe (key?: string, call?: Call): Promise<unknown> {
    return this.#within(key, call, timed => this.inner.probe(key, timed))
  }

  /** No request waits for these steps, and a backend's first one may be a long query, so each has the ceiling. */
  override async * keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    const steps = this.inner.keys(policies)[Symbol.asyncIterator]()
    const limitMs = CEILING * this.#timeoutMs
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
    this.#timer.rest()
    return this.inner.close()
  }

  #within<Result> (
    key: string | undefined, call: Call | undefined, run: (timed: Call) => MaybePromise<Result>
  ): Promise<Result> {
    return new Promise((resolve, reject) => {
      const pending = this.#timer.start(key, storeIsSilent => {
        reject(new (storeIsSilent ? SilenceError : Error)(`no answer within ${this.#timeoutMs} ms`))
      })
      Promise.resolve(run(pending)).then(result => {
        this.#timer.answered(pending)
        if (pending.abandoned) call?.answeredLate?.(result)
        else resolve(result)
      }, error => {
        if (!pending.abandoned) this.#timer.stop(pending)
        reject(safeError(error))
      })
    })
  }

  /** Tells one slow call from a store that has stopped, where there is no other traffic to show it. */
  #probeForLife (key: string | undefined): void {
    if (networkClock.now() < this.#probeDueAt) return
    const dueAt = this.#probeDueAt = networkClock.now() + this.#timeoutMs
    const call = { get abandoned () { return networkClock.now() > dueAt } }
    Promise.resolve(this.inner.probe(key, call)).then(() => {
      this.#probeDueAt = 0
      this.#timer.answered()
    }, ignore)
  }
}
