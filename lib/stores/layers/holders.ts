import { randomBytes } from 'node:crypto'
import type { MaybePromise } from '../../../types/policy.ts'
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import { all, ignore, isPromise } from '../../maybe-async.ts'
import { nextTurn } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import { isForSlots, needsOwner, NO_OWNER, type Claim } from '../claim.ts'
import { rollBack, type Call, type Change, type StoreDriver, type StoreListener } from '../store.ts'
import { outcomeOf, spends, takesTicket, uncounted, type Decision } from '../decision.ts'
import { KeyHolder } from './owner.ts'
import { Layer } from './layer.ts'
import type { Outages } from './outages.ts'

/** Two renewals may fail before a lease expires. */
const RENEWALS_PER_LEASE = 3
/** Keys are renewed this many at a time, each step after the last one's answer. */
const KEYS_PER_STEP = 64
const RETRY_MS = 250
/** A key that the store cannot read fails for good. */
const MAX_RETRIES = 20

/** For a shared store. Leases in memory need no expiry or renewal, since they end with the process. */
interface Shared {
  readonly outages: Outages
  readonly warn: StoreListener['warn']
}

interface PolicyHolders {
  readonly byKey: Map<string, KeyHolder>
  cancelRenewal: () => void
}

/**
 * Keeps count of the leases and tickets that this limiter holds. The store has one entry for all of them on a key,
 * which each call mends from this count. Leases are renewed, or the store would take this process for dead.
 */
export class Holders extends Layer {
  /** It is the property name of our leases. `Object.keys` gives the interned string, which V8 looks up faster. */
  readonly #id = Object.keys({ [randomBytes(6).toString('base64url')]: 0 })[0]
  readonly #shared: Shared | undefined
  /** By the policy's name, as in the store. */
  readonly #byPolicy = new Map<string, PolicyHolders>()
  readonly #doubted = new Set<KeyHolder>()
  #cancelRetry: (() => void) | undefined
  #closed = false

  constructor (inner: StoreDriver, shared?: Shared) {
    super(inner)
    this.#shared = shared
    // The store may have lost its records, and has missed what was taken and given up meanwhile.
    shared?.outages.on('up', () => this.#renewInSteps(this.#all()))
  }

  override acquire (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    if (!claims.some(needsOwner)) return this.inner.acquire(claims, call)
    return this.#ask(claims.map(this.#withHolder), call)
  }

  /** What remains of a learnt limit depends on this limiter's own leases. */
  override peek (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    return this.inner.peek(claims.map(claim =>
      claim.rule.ceiling === undefined ? claim : { ...claim, owner: this.#find(claim) ?? NO_OWNER }), call)
  }

  override adjust (claim: Claim, change: Change, call?: Call): MaybePromise<Decision> {
    if (change.type === 'release') return this.#release(claim, change)
    if (change.type !== 'reset') return this.inner.adjust(claim, change, call)
    this.#forget(this.#find(claim))
    // Without a owner, or the store would restore its entry from what it held.
    return this.inner.adjust({ ...claim, owner: NO_OWNER }, change, call)
  }

  override close (): MaybePromise<unknown> {
    return this.#allDoubted().length === 0 ? this.#close() : this.#renewDoubted().then(() => this.#close())
  }

  /** The store may still count slots that were released while it was away, and nobody else will correct that. */
  async #renewDoubted (): Promise<void> {
    await this.#shared?.outages.probeBeforeClose()
    await this.#renewInSteps(this.#allDoubted())
    const left = this.#allDoubted().length
    if (left === 0) return
    this.#shared?.warn(`closed before the store could be told of the slots and queue places on ${left} key(s). ` +
      'They stay taken until they expire.')
  }

  #close (): MaybePromise<unknown> {
    this.#closed = true
    this.#cancelRetry?.()
    for (const { cancelRenewal } of this.#byPolicy.values()) cancelRenewal()
    const busy = this.#all().filter(({ isQuiet }) => !isQuiet)
    return busy.length === 0 ? this.inner.close() : this.#drain(busy).then(() => this.inner.close())
  }

  #allDoubted (): KeyHolder[] {
    return this.#all().filter(({ record }) => record === 'doubted')
  }

  #all (): KeyHolder[] {
    return [...this.#byPolicy.values()].flatMap(({ byKey }) => [...byKey.values()])
  }

  /**
   * Peeks queue behind calls in flight, so awaiting one drains them. What those calls were granted too late is
   * then given back before the user closes the client.
   */
  async #drain (holders: KeyHolder[]): Promise<void> {
    await Promise.allSettled(holders.map(({ claim }) => this.inner.peek([claim])))
    await nextTurn()
  }

  #isDown ({ key }: Claim): boolean {
    return this.#shared?.outages.errorFor(key) !== undefined
  }

  #find ({ policy, key }: Claim): KeyHolder | undefined {
    return this.#byPolicy.get(policy.name)?.byKey.get(key)
  }

  readonly #withHolder = (claim: Claim): Claim => {
    if (!needsOwner(claim)) return claim
    const owner = this.#find(claim) ?? this.#open(claim)
    owner.follow(claim)
    owner.callBegins(claim.cost, this.#isDown(claim))
    return { ...claim, owner }
  }

  #ask (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    const decisions = this.inner.acquire(claims, call)
    return Array.isArray(decisions) ? this.#count(decisions) : decisions.then(this.#count)
  }

  readonly #count = (decisions: Decision[]): MaybePromise<Decision[]> => {
    const outcome = outcomeOf(decisions)
    if (this.#shared !== undefined && outcome === 'admitted' && decisions.some(grantsTooMuch)) {
      rollBack(this.inner, decisions)
      return this.#ask(decisions.map(({ claim }) => claim))
    }
    for (const { claim, status, source } of decisions) {
      const { owner, cost, place } = claim
      if (!(owner instanceof KeyHolder)) continue
      if (takesTicket(claim, status, outcome)) owner.add(cost)
      if (spends(claim, status, outcome)) {
        if (isForSlots(claim)) owner.add(cost)
        else if (place.hasTicket) owner.add(-cost)
      }
      owner.callEnds(cost, source === 'store')
      this.#tidy(owner)
    }
    return decisions
  }

  #release (claim: Claim, change: Change & { amount: number }): MaybePromise<Decision> {
    const { owner } = claim
    // What was held before a reset went with it, and must free nothing that was taken since.
    if (!(owner instanceof KeyHolder) || owner.isForgotten) return uncounted(claim, 'fits')
    owner.add(-change.amount)
    owner.callBegins(change.amount, this.#isDown(claim))
    return this.#send(owner, change, change.amount)
  }

  #renew (owner: KeyHolder): MaybePromise<Decision> | undefined {
    if (this.#closed || owner.isForgotten) return undefined
    owner.renewalBegins(this.#isDown(owner.claim))
    return this.#send(owner, { type: 'renew' }, 0)
  }

  #send (owner: KeyHolder, change: Change, amount: number): MaybePromise<Decision> {
    const answer = this.inner.adjust(owner.claim, change)
    const callEnds = (decision: Decision): Decision => {
      owner.callEnds(amount, decision.source === 'store')
      this.#tidy(owner)
      return decision
    }
    return 'then' in answer ? answer.then(callEnds) : callEnds(answer)
  }

  /** Once no call is under way: mends the store's record if it may be wrong, or lets go of a owner that is empty. */
  #tidy (owner: KeyHolder): void {
    if (!owner.isQuiet) return
    if (owner.record === 'crossed') this.#renew(owner)
    else if (owner.record === 'doubted' && owner.retries < MAX_RETRIES) this.#retryLater(owner)
    else if (owner.held === 0) this.#forget(owner)
  }

  /** For a call that failed alone. After an outage, its end renews all. */
  #retryLater (owner: KeyHolder): void {
    if (this.#isDown(owner.claim) || this.#closed || this.#doubted.has(owner)) return
    owner.retries++
    this.#doubted.add(owner)
    this.#cancelRetry ??= after(RETRY_MS, () => {
      const doubted = [...this.#doubted]
      this.#doubted.clear()
      this.#cancelRetry = undefined
      this.#renewInSteps(doubted)
    }, { unref: true })
  }

  async #renewInSteps (holders: KeyHolder[]): Promise<void> {
    for (let start = 0; start < holders.length; start += KEYS_PER_STEP) {
      const step = all(holders.slice(start, start + KEYS_PER_STEP).map(owner => this.#renew(owner)))
      if (isPromise(step)) await step
    }
  }

  #open (claim: Claim): KeyHolder {
    const { leaseMs = Infinity } = this.#shared ? claim.rule as Partial<LeaseLimits> : {}
    const owner = new KeyHolder(this.#id, leaseMs, claim)
    let own = this.#byPolicy.get(claim.policy.name)
    if (own === undefined) this.#byPolicy.set(claim.policy.name, own = { byKey: new Map(), cancelRenewal: ignore })
    if (own.byKey.size === 0 && leaseMs < Infinity) this.#keepRenewing(own, leaseMs)
    own.byKey.set(owner.claim.key, owner)
    return owner
  }

  #keepRenewing (own: PolicyHolders, leaseMs: number): void {
    if (this.#closed) return
    own.cancelRenewal = after(leaseMs / RENEWALS_PER_LEASE, () => {
      this.#keepRenewing(own, leaseMs)
      this.#renewInSteps([...own.byKey.values()])
    }, { unref: true })
  }

  #forget (owner: KeyHolder | undefined): void {
    if (owner === undefined || owner.isForgotten) return
    owner.isForgotten = true
    const { byKey, cancelRenewal } = this.#byPolicy.get(owner.claim.policy.name)!
    byKey.delete(owner.claim.key)
    if (byKey.size === 0) cancelRenewal()
  }
}

/**
 * Whether slots were granted that do not fit beside those held now. The store counts too few of them while calls
 * that left before the fallback granted one are still under way.
 */
function grantsTooMuch ({ claim, source, used, own }: Decision): boolean {
  const { owner, cost, dryRun, rule: { max, ceiling = max } } = claim
  if (!isForSlots(claim) || cost === 0 || dryRun || source === 'nobody' || owner.held + cost <= own) return false
  const others = source === 'store' ? used - own : 0
  return others + owner.held + cost > ceiling
}
