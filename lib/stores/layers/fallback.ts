import type { MaybePromise } from '../../../types/policy.ts'
import { LATEST } from '../../algorithms/algorithm.ts'
import { isForSlots, needsHolder, type Budget, type Claim, type StoredKey } from '../claim.ts'
import { UnreadableKeyError } from '../store-errors.ts'
import { takeBack, type Change, type StoreDriver, type StoreListener } from '../store.ts'
import { outcomeOf, spends, uncounted, type Receipt, type Verdict } from '../verdict.ts'
import type { Debt, Mark } from './debt.ts'
import { Debts } from './debts.ts'
import { LastHeard } from './last-heard.ts'
import { Layer } from './layer.ts'
import type { Outages } from './outages.ts'

export interface FallbackOptions {
  readonly outages: Outages
  readonly listener: StoreListener
  readonly timeoutMs: number
  readonly share: number
  readonly maxKeys?: number
}

/** For each claim of a call, if any key had a debt when it left. */
type Marks = ReadonlyArray<Mark | undefined> | undefined

/**
 * Answers for a store that fails, as each policy's `onStoreError` says, and tells the store afterwards what it has
 * missed. `acquire` never rejects. Nor does a change that can reach the store later: a charge, the refund of one,
 * a release or a renewal. Any other change is made locally, and rejects.
 *
 * One process admits nothing over its limit, because each side's admissions are checked against the other's. The
 * fallback counts on from every answer of the store, and an answer of the store must leave room for whatever the
 * fallback admitted while it was on its way.
 */
export class Fallback extends Layer {
  readonly #outages: Outages
  readonly #listener: StoreListener
  readonly #lastHeard: LastHeard
  readonly #debts: Debts

  constructor (inner: StoreDriver, { outages, listener, timeoutMs, share, maxKeys }: FallbackOptions) {
    super(inner)
    this.#outages = outages
    this.#listener = listener
    this.#lastHeard = new LastHeard(share, (policy, key) => this.#evicted(policy, key), maxKeys)
    this.#debts = new Debts(inner, outages, this.#lastHeard, timeoutMs)
  }

  override acquire (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.#ask(claims, false)
  }

  /** A peek that fails gives the fallback's estimate, or what `onStoreError` would say. */
  override async peek (claims: readonly Claim[]): Promise<Verdict[]> {
    const marks = this.#debts.payAheadOf(claims)
    try {
      const verdicts = await this.inner.peek(claims)
      verdicts.forEach((verdict, index) => {
        if (isWorthLearning(verdict) && this.#unknownTo(verdict, marks?.[index]) === 0) this.#lastHeard.learn(verdict)
      })
      return verdicts
    } catch (error) {
      this.#listener.failed(claims, error as Error)
      return claims.map(claim => this.#byMode(claim) ?? this.#lastHeard.peek(claim))
    }
  }

  override adjust (claim: Claim, change: Change): MaybePromise<Verdict> {
    if (change.type === 'refund' && change.receipt !== undefined && change.receipt.source !== 'store') {
      return this.#refundLocalCharge(claim, change.amount, change.receipt)
    }
    if (change.type === 'reset') this.#debts.forget(claim)
    const mark = this.#debts.payAheadOf([claim])?.[0]
    // By the time of a late answer, the charge is owed as well.
    const answeredLate = (receipt: Verdict): unknown =>
      change.type === 'charge' && this.#debts.sendOrOwe(claim, { type: 'refund', amount: change.amount, receipt })
    return this.#debts.send(claim, change, answeredLate).then(verdict => {
      this.#lastHeard.follow(verdict, change, this.#unknownTo(verdict, mark) === 0)
      return verdict
    }, error => this.#adjustLocally(claim, change, error))
  }

  override watch (claim: Claim, wake: () => void): () => void {
    const unwatchers = [this.inner.watch(claim, wake), this.#lastHeard.watch(claim, wake)]
    return () => unwatchers.forEach(unwatch => unwatch())
  }

  /** Debts go first, so that the keys which only the fallback has charged are among them. */
  override async * keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    await this.#debts.payAll()
    yield * this.inner.keys(policies)
  }

  /** Ends once the last changes have been answered, so that the user may close the client next. */
  override async close (): Promise<void> {
    const lost = await this.#debts.close()
    if (lost > 0) {
      this.#listener.warn(`closed before the store could be told what the fallback counted for ${lost} key(s). ` +
        'Those charges and refunds are lost.')
    }
    await this.inner.close()
  }

  #ask (claims: readonly Claim[], isSecondTry: boolean): MaybePromise<Verdict[]> {
    const outage = this.#outages.errorFor(claims[0].key)
    if (outage !== undefined) return this.#decideLocally(claims, outage)

    const marks = this.#debts.payAheadOf(claims)
    // Kept here, since a late answer may come after these debts have been paid and removed.
    let debts: Array<Debt | undefined> | undefined
    const answeredLate = (verdicts: Verdict[]): void => this.#takeBack(verdicts, marks, debts)

    return Promise.resolve(this.inner.acquire(claims, { abandoned: false, answeredLate })).then(verdicts => {
      // Whether the store knew of a debt that was sent ahead shows only in that payment's answer.
      const payments = marks?.flatMap(mark => mark?.payments.map(({ ended }) => ended) ?? [])
      if (!payments?.length) return this.#accept(claims, verdicts, marks, isSecondTry)
      return Promise.all(payments).then(() => this.#accept(claims, verdicts, marks, isSecondTry))
    }, error => {
      const verdicts = this.#decideLocally(claims, error)
      debts = claims.map(claim => this.#debts.find(claim))
      return verdicts
    })
  }

  /** Takes the store's answer, unless it admits what no longer fits beside the charges that it knew nothing of. */
  #accept (claims: readonly Claim[], verdicts: Verdict[], marks: Marks, isSecondTry: boolean): MaybePromise<Verdict[]> {
    if (this.#debts.size === 0) {
      for (const verdict of verdicts) this.#lastHeard.learn(verdict)
      return verdicts
    }

    const outcome = outcomeOf(verdicts)
    const unknown = verdicts.map((verdict, index) => this.#unknownTo(verdict, marks?.[index]))
    const isOver = (verdict: Verdict, index: number): boolean =>
      spends(verdict.claim, verdict.status, outcome) && !verdict.claim.dryRun && !leavesRoomFor(verdict, unknown[index])
    if (verdicts.some(isOver)) {
      this.#takeBack(verdicts, marks)
      if (!isSecondTry) return this.#ask(claims, true)
      return this.#decideLocally(claims, new Error('its answer came after the fallback had used up the same key'))
    }

    return verdicts.map((verdict, index) => {
      const { claim, status, remaining, used } = verdict
      if (unknown[index] === 0) {
        this.#lastHeard.learn(verdict)
        return verdict
      }
      // Learning these figures would wipe out the charges that they lack.
      if (spends(claim, status, outcome)) this.#lastHeard.adjust(claim, { type: 'charge', amount: claim.cost })
      return { ...verdict, remaining: Math.max(0, remaining - unknown[index]), used: used + unknown[index] }
    })
  }

  /**
   * Gives back what an answer charged that is not used. A debt fills a key only to its limit. So if one has been sent
   * since, and found no room behind this charge, then this charge stands for it and must stay.
   */
  #takeBack (verdicts: Verdict[], marks: Marks, debts?: Array<Debt | undefined>): void {
    if (outcomeOf(verdicts) !== 'admitted') return
    const unused = verdicts.filter((verdict, index) => {
      // After a late answer the fallback has decided, and the holder's renewal will correct its slots.
      if (isForSlots(verdict.claim)) return debts === undefined
      const debt = debts?.[index] ?? this.#debts.find(verdict.claim)
      const unknown = debt?.unknownTo(marks?.[index], verdict.at) ?? 0
      return verdict.status === 'fits' && (unknown <= (debt?.owed ?? 0) || leavesRoomFor(verdict, unknown))
    })
    takeBack({ adjust: (claim, change) => this.#debts.sendOrOwe(claim, change) }, unused)
  }

  #unknownTo ({ claim, at }: Verdict, mark: Mark | undefined): number {
    return this.#debts.find(claim)?.unknownTo(mark, at) ?? 0
  }

  /** Like the store, it charges all claims or none. */
  #decideLocally (claims: readonly Claim[], error: Error): Verdict[] {
    const byMode = claims.map(claim => this.#byMode(claim))
    const local = claims.filter((_, index) => byMode[index] === undefined)
    const othersAdmit = outcomeOf(byMode.filter(verdict => verdict !== undefined)) === 'admitted'
    const counted = othersAdmit ? this.#lastHeard.acquire(local) : local.map(claim => this.#lastHeard.peek(claim))
    const verdicts = byMode.map(verdict => verdict ?? counted.shift()!)

    const outcome = outcomeOf(verdicts)
    for (const verdict of verdicts) {
      const { claim, status, source } = verdict
      // Slots are not owed: their holder tells the store of them, and checks its answers.
      const isCharged = source === 'fallback' && spends(claim, status, outcome) && !isForSlots(claim)
      if (isCharged && !(error instanceof UnreadableKeyError)) this.#debts.admitted(verdict)
    }
    this.#listener.failed(claims, error)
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
    if (change.type !== 'renew') this.#listener.failed([claim], error)
    if (change.type === 'refund' && change.receipt !== undefined) {
      // The charge was the store's. Refunding it here would take it off the fallback's own, which are owed.
      this.#debts.failed(claim, change, error)
      return this.#lastHeard.peek(claim)
    }
    const verdict = this.#lastHeard.adjust(claim, change)
    if (change.type === 'charge') this.#debts.failed(claim, change, error)
    else if (change.type !== 'release' && change.type !== 'renew') throw error
    return verdict
  }

  /** Refunds a charge that the fallback took: from what is still owed, and the rest in the store. */
  #refundLocalCharge (claim: Claim, amount: number, receipt: Receipt): MaybePromise<Verdict> {
    if (receipt.source === 'nobody' || Date.now() >= receipt.at + receipt.resetMs) return uncounted(claim, 'fits')
    const paid = amount - (this.#debts.find(claim)?.reduce(amount) ?? 0)
    const verdict = this.#lastHeard.adjust(claim, { type: 'refund', amount, receipt })
    if (paid === 0) return verdict
    return this.adjust(claim, { type: 'refund', amount: paid, receipt: { ...receipt, at: LATEST, source: 'store' } })
  }

  /** While the store answers and nothing is owed, only a copy is lost, and the limit is still exact. */
  #evicted (policy: Budget, key: string): void {
    const wasOwed = this.#debts.forget({ policy, key })
    if (wasOwed || this.#outages.errorFor(key) !== undefined) this.#listener.evicted(policy, key)
  }
}

/** What remains of a leaky bucket is room to wait, and says nothing of a turn that the fallback has used. */
const leavesRoomFor = ({ claim, remaining }: Verdict, amount: number): boolean =>
  amount <= (claim.rule.algorithm.queue === undefined ? remaining : 0)

/** A peek does not show whose the slots or tickets are. Dry-run peeks come from `list()`, and would crowd out keys. */
const isWorthLearning = ({ claim }: Verdict): boolean =>
  claim.policy.onStoreError === 'fallback' && !needsHolder(claim) && !claim.dryRun
