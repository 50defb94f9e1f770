import { randomBytes } from 'node:crypto'
import type { MaybePromise } from '../../../types/policy.ts'
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import { all, andThen, ignore, isPromise } from '../../maybe-async.ts'
import { nextTurn } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import { NO_HOLDER, type Budget, type Claim } from '../claim.ts'
import type { Change, StoreDriver } from '../store.ts'
import { outcomeOf, spends, takesTicket, uncounted, type Verdict } from '../verdict.ts'
import { Holding } from './holding.ts'
import { Layer } from './layer.ts'
import { WHOLE } from './parts.ts'

/** Two renewals may fail before a lease expires. */
const RENEWALS_PER_LEASE = 3
/** Keys are renewed this many at a time, each step after the last one's answer. */
const KEYS_PER_STEP = 64
const RETRY_MS = 250
/** A key that the store cannot read fails for good. */
const MAX_RETRIES = 20

interface Options {
  /** Leases in memory need no expiry, since they end with the process. */
  readonly leasesExpire: boolean
  readonly partOf?: (key: string) => string
}

interface PolicyHoldings {
  readonly byKey: Map<string, Holding>
  cancelRenewal: () => void
}

/**
 * Keeps count of the leases and tickets that this limiter holds. The store has one entry for all of them on a key,
 * which each call mends from this count. Leases are renewed, or the store would take this process for dead.
 */
export class Holdings extends Layer {
  readonly #id = randomBytes(6).toString('base64url')
  readonly #options: Options
  readonly #byPolicy = new Map<Budget, PolicyHoldings>()
  readonly #partsDown = new Set<string>()
  readonly #doubted = new Set<Holding>()
  #cancelRetry: (() => void) | undefined
  #closed = false

  constructor (inner: StoreDriver, options: Options) {
    super(inner)
    this.#options = options
  }

  override acquire (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    if (!claims.some(holdsSomething)) return this.inner.acquire(claims)
    return andThen(this.inner.acquire(claims.map(this.#withHolder)), this.#count)
  }

  /** What remains of a learnt limit depends on this limiter's own leases. */
  override peek (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.inner.peek(claims.map(claim =>
      claim.rule.ceiling === undefined ? claim : { ...claim, holder: this.#find(claim) ?? NO_HOLDER }))
  }

  override adjust (claim: Claim, change: Change): MaybePromise<Verdict> {
    if (change.type === 'release') return this.#release(claim, change)
    if (change.type !== 'reset') return this.inner.adjust(claim, change)
    this.#forget(this.#find(claim))
    // The store would mend the holder's entry from what it held.
    return this.inner.adjust({ ...claim, holder: NO_HOLDER }, change)
  }

  override close (): MaybePromise<unknown> {
    this.#closed = true
    this.#cancelRetry?.()
    for (const { cancelRenewal } of this.#byPolicy.values()) cancelRenewal()
    const busy = this.#all().filter(({ isQuiet }) => !isQuiet)
    return busy.length === 0 ? this.inner.close() : this.#outlast(busy).then(() => this.inner.close())
  }

  partDown (part: string): void {
    this.#partsDown.add(part)
  }

  /** The store may have lost its records, and has missed what was taken and given up meanwhile. */
  partUp (part: string): void {
    this.#partsDown.delete(part)
    this.#renewInSteps(this.#all())
  }

  #all (): Holding[] {
    return [...this.#byPolicy.values()].flatMap(({ byKey }) => [...byKey.values()])
  }

  /**
   * Ends after the calls under way, since a look is answered behind them. What they were granted too late is then
   * given back before the user closes the client.
   */
  async #outlast (holdings: Holding[]): Promise<void> {
    await Promise.allSettled(holdings.map(({ claim }) => this.inner.peek([claim])))
    await nextTurn()
  }

  #isDown ({ key }: Claim): boolean {
    return this.#partsDown.size > 0 && this.#partsDown.has(this.#options.partOf?.(key) ?? WHOLE)
  }

  #find ({ policy, key }: Claim): Holding | undefined {
    return this.#byPolicy.get(policy)?.byKey.get(key)
  }

  readonly #withHolder = (claim: Claim): Claim => {
    if (!holdsSomething(claim)) return claim
    const holder = this.#find(claim) ?? this.#open(claim)
    holder.callBegins(claim.cost, this.#isDown(claim))
    return { ...claim, holder }
  }

  readonly #count = (verdicts: Verdict[]): Verdict[] => {
    const outcome = outcomeOf(verdicts)
    for (const { claim, status, source } of verdicts) {
      const { holder, cost, place, rule } = claim
      if (!(holder instanceof Holding)) continue
      if (takesTicket(claim, status, outcome)) holder.add(cost)
      if (spends(claim, status, outcome)) {
        if (rule.algorithm.holds === 'leases') holder.add(cost)
        else if (place.hasTicket) holder.add(-cost)
      }
      holder.callEnds(cost, source === 'store')
      this.#tidy(holder)
    }
    return verdicts
  }

  #release (claim: Claim, change: Change & { amount: number }): MaybePromise<Verdict> {
    const holding = this.#find(claim)
    // What was held before a reset went with it, and must free nothing that was taken since.
    if (holding !== claim.holder) return uncounted(claim, 'fits')
    holding.add(-change.amount)
    holding.callBegins(change.amount, this.#isDown(claim))
    return this.#send(holding, change, change.amount)
  }

  #renew (holding: Holding): MaybePromise<Verdict> | undefined {
    if (this.#closed || this.#find(holding.claim) !== holding) return undefined
    holding.renewalBegins(this.#isDown(holding.claim))
    return this.#send(holding, { type: 'renew' }, 0)
  }

  #send (holding: Holding, change: Change, amount: number): MaybePromise<Verdict> {
    return andThen(this.inner.adjust(holding.claim, change), verdict => {
      holding.callEnds(amount, verdict.source === 'store')
      this.#tidy(holding)
      return verdict
    })
  }

  /** Once no call is under way: mends the store's record if it may be wrong, or lets go of a holding that is empty. */
  #tidy (holding: Holding): void {
    if (!holding.isQuiet) return
    if (holding.record === 'crossed') this.#renew(holding)
    else if (holding.record === 'doubted' && holding.retries < MAX_RETRIES) this.#retryLater(holding)
    else if (holding.held === 0) this.#forget(holding)
  }

  /** For a call that failed alone. After an outage, its end renews all. */
  #retryLater (holding: Holding): void {
    if (this.#isDown(holding.claim) || this.#closed || this.#doubted.has(holding)) return
    holding.retries++
    this.#doubted.add(holding)
    this.#cancelRetry ??= after(RETRY_MS, () => {
      const doubted = [...this.#doubted]
      this.#doubted.clear()
      this.#cancelRetry = undefined
      this.#renewInSteps(doubted)
    }, { unref: true })
  }

  async #renewInSteps (holdings: Holding[]): Promise<void> {
    for (let start = 0; start < holdings.length; start += KEYS_PER_STEP) {
      const step = all(holdings.slice(start, start + KEYS_PER_STEP).map(holding => this.#renew(holding)))
      if (isPromise(step)) await step
    }
  }

  #open (claim: Claim): Holding {
    const { leaseMs = Infinity } = this.#options.leasesExpire ? claim.rule as Partial<LeaseLimits> : {}
    const holding = new Holding(this.#id, leaseMs, claim)
    let own = this.#byPolicy.get(claim.policy)
    if (own === undefined) this.#byPolicy.set(claim.policy, own = { byKey: new Map(), cancelRenewal: ignore })
    if (own.byKey.size === 0 && leaseMs < Infinity) this.#keepRenewing(own, leaseMs)
    own.byKey.set(holding.claim.key, holding)
    return holding
  }

  #keepRenewing (own: PolicyHoldings, leaseMs: number): void {
    if (this.#closed) return
    own.cancelRenewal = after(leaseMs / RENEWALS_PER_LEASE, () => {
      this.#keepRenewing(own, leaseMs)
      this.#renewInSteps([...own.byKey.values()])
    }, { unref: true })
  }

  #forget (holding: Holding | undefined): void {
    if (holding === undefined || this.#find(holding.claim) !== holding) return
    const { byKey, cancelRenewal } = this.#byPolicy.get(holding.claim.policy)!
    byKey.delete(holding.claim.key)
    if (byKey.size === 0) cancelRenewal()
  }
}

const holdsSomething = ({ rule }: Claim): boolean => rule.algorithm.holds !== undefined
