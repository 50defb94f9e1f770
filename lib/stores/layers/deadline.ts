import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import type { Budget, Claim, StoredKey } from '../claim.ts'
import { safeError, SilenceError } from '../store-errors.ts'
import { takeBack, type Call, type Change, type StoreDriver } from '../store.ts'
import { outcomeOf, type Verdict } from '../verdict.ts'
import { Layer } from './layer.ts'
import { CEILING, SilenceTimer } from './silence.ts'

/**
 * Rejects a call that the store has left unanswered for `timeoutMs`, and takes back what a late answer charged.
 * The error is a `SilenceError` if the store answered nothing else in that time either.
 */
export class Deadline extends Layer {
  readonly #timeoutMs: number
  readonly #timer: SilenceTimer
  #witnessDueAt = 0

  constructor (inner: StoreDriver, timeoutMs: number) {
    super(inner)
    this.#timeoutMs = timeoutMs
    this.#timer = new SilenceTimer(timeoutMs, key => this.#callWitness(key))
  }

  override acquire (claims: readonly Claim[]): Promise<Verdict[]> {
    return this.#within(claims[0].key, call => this.inner.acquire(claims, call), this.#takeBack)
  }

  override peek (claims: readonly Claim[]): Promise<Verdict[]> {
    return this.#within(claims[0].key, call => this.inner.peek(claims, call))
  }

  override adjust (claim: Claim, change: Change): Promise<Verdict> {
    return this.#within(claim.key, call => this.inner.adjust(claim, change, call), async receipt => {
      if (change.type === 'charge') await this.inner.adjust(claim, { type: 'refund', amount: change.amount, receipt })
    })
  }

  override update (key: string, names: string[], change: StoreChange): Promise<unknown> {
    return this.#within(key, call => this.inner.update(key, names, change, call))
  }

  override probe (key?: string): Promise<unknown> {
    return this.#within(key, call => this.inner.probe(key, call))
  }

  /** No request waits for these steps, and a backend's first one may be a long query, so each has the ceiling. */
  override async * keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    const steps = this.inner.keys(policies)[Symbol.asyncIterator]()
    const limitMs = CEILING * this.#timeoutMs
    try {
      for (;;) {
        const step = await new Promise<IteratorResult<StoredKey[]>>((resolve, reject) => {
          const timer = networkClock.setTimeout(() => reject(new Error(`no answer within ${limitMs} ms`)), limitMs)
          steps.next().then(resolve, error => reject(safeError(error))).finally(() => networkClock.clearTimeout(timer))
        })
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
    key: string | undefined, run: (call: Call) => MaybePromise<Result>, undo?: (result: Result) => Promise<unknown>
  ): Promise<Result> {
    return new Promise((resolve, reject) => {
      const pending = this.#timer.start(key, storeIsSilent => {
        reject(new (storeIsSilent ? SilenceError : Error)(`no answer within ${this.#timeoutMs} ms`))
      })
      Promise.resolve(run(pending)).then(result => {
        this.#timer.answered(pending)
        if (pending.abandoned) undo?.(result).catch(ignore)
        else resolve(result)
      }, error => {
        if (!pending.abandoned) this.#timer.stop(pending)
        reject(safeError(error))
      })
    })
  }

  /** Leases are left out, since their holder's next call sets the record straight. */
  readonly #takeBack = async (verdicts: Verdict[]): Promise<void> => {
    if (outcomeOf(verdicts) !== 'admitted') return
    const charges = verdicts.filter(({ claim, status }) => status === 'fits' && claim.rule.algorithm.holds !== 'leases')
    await takeBack(this.inner, charges)
  }

  /** Tells one slow call from a store that has stopped, where there is no other traffic to show it. */
  #callWitness (key: string | undefined): void {
    if (networkClock.now() < this.#witnessDueAt) return
    const dueAt = this.#witnessDueAt = networkClock.now() + this.#timeoutMs
    const call = { get abandoned () { return networkClock.now() > dueAt } }
    Promise.resolve(this.inner.probe(key, call)).then(() => {
      this.#witnessDueAt = 0
      this.#timer.answered()
    }, ignore)
  }
}
