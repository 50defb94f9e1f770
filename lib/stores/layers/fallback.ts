import type { MaybePromise } from '../../../types/policy.ts'
import { LATEST } from '../../algorithms/algorithm.ts'
import { ignore } from '../../maybe-async.ts'
import { nextTurn } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import type { Budget, Claim, StoredKey } from '../claim.ts'
import { NotSentError, UnreadableKeyError } from '../store-errors.ts'
import type { Change, StoreDriver, StoreListener } from '../store.ts'
import { outcomeOf, spends, uncounted, type Receipt, type Verdict } from '../verdict.ts'
import { Debts } from './debts.ts'
import type { LastHeard } from './last-heard.ts'
import { Layer } from './layer.ts'

/** Debts are paid this many keys at a time, each step after the last one's answer. */
const KEYS_PER_STEP = 64
const RETRY_MS = 250

type Guarded = StoreDriver & { readonly outage: Error | undefined }

/** A look tells nothing of who holds what, nor of a refusal. One without a say is part of a survey of all keys. */
const isWorthLearning = ({ claim: { policy, rule, dryRun } }: Verdict): boolean =>
  policy.onStoreError === 'fallback' && rule.algorithm.holds === undefined && !dryRun

/**
 * Answers for a store that fails, as each policy's `onStoreError` says, and tells the store afterwards what it has
 * missed. `acquire` never rejects. Nor does a change that can reach the store later: a charge, the refund of one,
 * a release or a renewal. Any other change is made locally, and rejects.
 */
export class Fallback extends Layer<Guarded> {
  readonly #lastHeard: LastHeard
  readonly #onFailure: StoreListener['failed']
  readonly #debts: Debts
  readonly #changesUnderWay = new Set<Promise<unknown>>()
  #payer: 'idle' | 'due' | 'paying' | 'closed' = 'idle'
  #cancelPayment: () => void = ignore

  constructor (inner: Guarded, lastHeard: LastHeard, onFailure: StoreListener['failed']) {
    super(inner)
    this.#lastHeard = lastHeard
    this.#onFailure = onFailure
    this.#debts = new Debts(lastHeard)
  }

  override acquire (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    if (this.inner.outage !== undefined) return this.#standIn(claims, this.inner.outage)
    this.#payFirst(claims)
    return Promise.resolve(this.inner.acquire(claims)).then(this.#learn, error => this.#standIn(claims, error))
  }

  /** A look that fails gives the fallback's estimate, or what `onStoreError` would say. */
  override async peek (claims: readonly Claim[]): Promise<Verdict[]> {
    this.#payFirst(claims)
    try {
      const verdicts = await this.inner.peek(claims)
      this.#learn(verdicts.filter(isWorthLearning))
      return verdicts
    } catch (error) {
      this.#onFailure(claims, error as Error)
      return claims.map(claim => this.#byMode(claim) ?? this.#lastHeard.peek(claim))
    }
  }

  override adjust (claim: Claim, change: Change): MaybePromise<Verdict> {
    if (change.type === 'refund' && change.receipt !== undefined && change.receipt.source !== 'store') {
      return this.#refundLocalCharge(claim, change.amount, change.receipt)
    }
    if (change.type === 'reset') this.#debts.take(claim)
    this.#payFirst([claim])
    return this.#send(claim, change).then(verdict => {
      this.#lastHeard.follow(verdict, change)
      return verdict
    }, error => this.#adjustLocally(claim, change, error))
  }

  override watch (claim: Claim, wake: () => void): () => void {
    const stops = [this.inner.watch(claim, wake), this.#lastHeard.watch(claim, wake)]
    return () => stops.forEach(stop => stop())
  }

  /** Debts go first, so that the keys which only the fallback has charged are among them. */
  override async * keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    await this.#payAll()
    yield * this.inner.keys(policies)
  }

  /** Ends once the last changes have left, so that the user may close the client next. */
  override async close (): Promise<void> {
    this.#payer = 'closed'
    this.#cancelPayment()
    await this.#payAll()
    await Promise.allSettled(this.#changesUnderWay)
    await this.inner.close()
  }

  /** To be called when the store is back. */
  payDebts (): void {
    if (this.#payer === 'paying' || this.#payer === 'closed') return
    this.#cancelPayment()
    this.#payer = 'paying'
    this.#payAll().then(() => {
      if (this.#payer === 'paying') this.#payer = 'idle'
      this.#payLater()
    })
  }

  readonly #learn = (verdicts: Verdict[]): Verdict[] => {
    for (const verdict of verdicts) this.#lastHeard.learn(verdict)
    return verdicts
  }

  /** Still all or nothing. */
  #standIn (claims: readonly Claim[], error: Error): Verdict[] {
    const byMode = claims.map(claim => this.#byMode(claim))
    const local = claims.filter((_, index) => byMode[index] === undefined)
    const othersAdmit = outcomeOf(byMode.filter(verdict => verdict !== undefined)) === 'admitted'
    const counted = othersAdmit ? this.#lastHeard.acquire(local) : local.map(claim => this.#lastHeard.peek(claim))
    const verdicts = byMode.map(verdict => verdict ?? counted.shift()!)

    const outcome = outcomeOf(verdicts)
    for (const { claim, status, source } of verdicts) {
      const isCharge = spends(claim, status, outcome) && claim.rule.algorithm.holds !== 'leases'
      if (isCharge && source === 'fallback') this.#owe(claim, { type: 'charge', amount: claim.cost }, error)
    }
    this.#onFailure(claims, error)
    return verdicts
  }

  /** `undefined` for a claim that the fallback counts. In every mode, a client that was refused stays refused. */
  #byMode (claim: Claim): Verdict | undefined {
    const { onStoreError } = claim.policy
    if (onStoreError === 'fallback') return undefined
    const status = onStoreError === 'reject' && !claim.dryRun ? 'unavailable' : 'fits'
    return this.#lastHeard.standingRefusal(claim) ?? uncounted(claim, status)
  }

  #adjustLocally (claim: Claim, change: Change, error: Error): Verdict {
    if (change.type !== 'renew') this.#onFailure([claim], error)
    if (change.type === 'refund' && change.receipt !== undefined) {
      // The store's charge is not told apart here, so its refund must not free what the fallback has charged.
      this.#owe(claim, change, error)
      return this.#lastHeard.peek(claim)
    }
    const verdict = this.#lastHeard.adjust(claim, change)
    if (change.type === 'charge') this.#owe(claim, change, error)
    else if (change.type !== 'release' && change.type !== 'renew') throw error
    return verdict
  }

  /** Refunds a charge that the fallback took, whether or not the store has heard of it by now. */
  #refundLocalCharge (claim: Claim, amount: number, receipt: Receipt): MaybePromise<Verdict> {
    if (receipt.source === 'nobody' || Date.now() >= receipt.at + receipt.resetMs) return uncounted(claim, 'fits')
    const verdict = this.#lastHeard.adjust(claim, { type: 'refund', amount, receipt })
    if (this.#debts.offset(claim, amount)) return verdict
    return this.adjust(claim, { type: 'refund', amount, receipt: { ...receipt, at: LATEST, source: 'store' } })
  }

  /** In doubt, a charge is sent again and a refund is not. */
  #owe (claim: Claim, change: Change, error: Error): void {
    if (error instanceof UnreadableKeyError) return
    if (change.type === 'charge') this.#debts.charge(claim, change.amount)
    if (change.type === 'refund' && error instanceof NotSentError) {
      this.#debts.refund(claim, change.amount, change.receipt!.at)
    }
    this.#payLater()
  }

  /** For calls that failed alone. After an outage, its end starts the payment. */
  #payLater (): void {
    if (this.#payer !== 'idle' || this.#debts.size === 0 || this.inner.outage !== undefined) return
    this.#payer = 'due'
    this.#cancelPayment = after(RETRY_MS, () => this.payDebts(), { unref: true })
  }

  /** A key's debt goes ahead of any call on that key, so that the store judges the call by the whole count. */
  #payFirst (claims: readonly Claim[]): void {
    if (this.#debts.size === 0 || this.inner.outage !== undefined) return
    for (const claim of claims) this.#pay(this.#debts.take(claim))
  }

  /** Stops at the first step that fails. */
  async #payAll (): Promise<void> {
    while (this.#debts.size > 0 && this.inner.outage === undefined) {
      if (!await this.#pay(this.#debts.takeOldest(KEYS_PER_STEP))) return
      await nextTurn()
    }
  }

  /** Gives whether all arrived. */
  async #pay (payments: Array<[Claim, Change]>): Promise<boolean> {
    const arrivals = payments.map(([claim, change]) => this.#send(claim, change).then(() => true, error => {
      this.#owe(claim, change, error)
      return false
    }))
    return !(await Promise.all(arrivals)).includes(false)
  }

  #send (claim: Claim, change: Change): Promise<Verdict> {
    const sent = Promise.resolve(this.inner.adjust(claim, change))
    const forget = (): void => { this.#changesUnderWay.delete(sent) }
    this.#changesUnderWay.add(sent)
    sent.then(forget, forget)
    return sent
  }
}
