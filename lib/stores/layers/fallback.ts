import type { MaybePromise } from '../../../types/policy.ts'
import { LATEST } from '../../algorithms/algorithm.ts'
import { isForSlots, needsHolder, type Budget, type Claim, type StoredKey } from '../claim.ts'
import { NotSentError, UnreadableKeyError } from '../store-errors.ts'
import { takeBack, type Change, type StoreDriver, type StoreListener } from '../store.ts'
import { outcomeOf, spends, uncounted, type Outcome, type Receipt, type Verdict } from '../verdict.ts'
import type { Debt, DebtSnapshot } from './debt.ts'
import { Debts } from './debts.ts'
import { LastHeard } from './last-heard.ts'
import { Layer } from './layer.ts'
import type { Outages } from './outages.ts'

interface FallbackOptions {
  readonly outages: Outages
  readonly listener: StoreListener
  readonly timeoutMs: number
  readonly share: number
  readonly maxKeys?: number
}

/** One for each claim of a call whose key had a debt. `undefined` if there were no debts at all. */
type Snapshots = ReadonlyArray<DebtSnapshot | undefined> | undefined

interface SentAcquire {
  readonly claims: readonly Claim[]
  readonly snapshots: Snapshots
  readonly callNumber: number
  readonly isSecondTry: boolean
}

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
  #callsSent = 0

  constructor (inner: StoreDriver, { outages, listener, timeoutMs, share, maxKeys }: FallbackOptions) {
    super(inner)
    this.#outages = outages
    this.#listener = listener
    this.#lastHeard = new LastHeard(share, (policy, key) => this.#evicted(policy, key), maxKeys)
    this.#debts = new Debts(inner, outages, this.#lastHeard, timeoutMs, listener)
  }

  override acquire (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.#ask(claims, false)
  }

  /** A peek that fails gives the fallback's estimate, or what `onStoreError` would say. */
  override async peek (claims: readonly Claim[]): Promise<Verdict[]> {
    const snapshots = this.#debts.payAheadOf(claims)
    const callNumber = ++this.#callsSent
    try {
      const verdicts = await this.inner.peek(claims)
      verdicts.forEach((verdict, index) => {
        const isComplete = this.#missedBy(verdict, snapshots?.[index]) === 0
        if (isComplete && isWorthLearning(verdict)) this.#lastHeard.learn(verdict, callNumber)
      })
      return verdicts
    } catch (error) {
      this.#listener.failed(claims, error as Error)
      return claims.map(claim => this.#fixedVerdict(claim) ?? this.#lastHeard.peek(claim))
    }
  }

  override adjust (claim: Claim, change: Change): MaybePromise<Verdict> {
    if (change.type === 'refund' && change.receipt !== undefined && change.receipt.source !== 'store') {
      return this.#refundLocalCharge(claim, change.amount, change.receipt)
    }
    if (change.type === 'reset') this.#debts.forget(claim)
    const snapshot = this.#debts.payAheadOf([claim])?.[0]
    const callNumber = ++this.#callsSent
    // A charge that timed out has become a debt. If the store made it after all, it would count twice.
    const answeredLate = (receipt: Verdict): unknown =>
      change.type === 'charge' && this.#debts.sendOrOwe(claim, { type: 'refund', amount: change.amount, receipt })
    return this.#debts.send(claim, change, answeredLate).then(verdict => {
      this.#lastHeard.follow(verdict, change, this.#missedBy(verdict, snapshot) === 0, callNumber)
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
    await this.#debts.close()
    await this.inner.close()
  }

  #ask (claims: readonly Claim[], isSecondTry: boolean): MaybePromise<Verdict[]> {
    const outage = this.#outages.errorFor(claims[0].key)
    if (outage !== undefined) return this.#decideLocally(claims, outage)

    const snapshots = this.#debts.payAheadOf(claims)
    const sent = { claims, snapshots, callNumber: ++this.#callsSent, isSecondTry }
    // Set when the call fails. `#debts` may have paid and removed them by the time of a late answer.
    let debts: Array<Debt | undefined> | undefined
    const answeredLate = (verdicts: Verdict[]): void => this.#takeBack(verdicts, snapshots, debts)

    return Promise.resolve(this.inner.acquire(claims, { abandoned: false, answeredLate })).then(verdicts => {
      // Whether the store knew of a debt that was sent ahead shows only in that payment's answer.
      const payments = snapshots?.flatMap(snapshot => snapshot?.payments.map(({ ended }) => ended) ?? [])
      if (!payments?.length) return this.#accept(verdicts, sent)
      return Promise.all(payments).then(() => this.#accept(verdicts, sent))
    }, error => {
      const verdicts = this.#decideLocally(claims, error)
      debts = claims.map(claim => this.#debts.find(claim))
      return verdicts
    })
  }

  /** Takes the store's answer, unless it admits what no longer fits beside the charges that it missed. */
  #accept (verdicts: Verdict[], { claims, snapshots, callNumber, isSecondTry }: SentAcquire): MaybePromise<Verdict[]> {
    const outcome = outcomeOf(verdicts)
    if (this.#debts.size === 0) {
      for (const verdict of verdicts) this.#lastHeard.learn(verdict, callNumber, spentBy(verdict, outcome))
      return verdicts
    }

    const missed = verdicts.map((verdict, index) => this.#missedBy(verdict, snapshots?.[index]))
    const isOver = (verdict: Verdict, index: number): boolean =>
      spends(verdict.claim, verdict.status, outcome) && !verdict.claim.dryRun && !leavesRoomFor(verdict, missed[index])
    if (verdicts.some(isOver)) {
      this.#takeBack(verdicts, snapshots)
      if (!isSecondTry) return this.#ask(claims, true)
      return this.#decideLocally(claims, new Error('its answer came after the fallback had used up the same key'))
    }

    return verdicts.map((verdict, index) => {
      const { claim, status, remaining, used } = verdict
      if (missed[index] === 0) {
        this.#lastHeard.learn(verdict, callNumber, spentBy(verdict, outcome))
        return verdict
      }
      // `learn` would replace the local count, and so lose the charges that the store has missed.
      if (spends(claim, status, outcome)) this.#lastHeard.adjust(claim, { type: 'charge', amount: claim.cost })
      return { ...verdict, remaining: Math.max(0, remaining - missed[index]), used: used + missed[index] }
    })
  }

  /**
   * Refunds what the store charged for an answer that is not used. A payment fills a key only to its limit, so this
   * charge may have crowded one out. It then stays, in that payment's place.
   */
  #takeBack (verdicts: Verdict[], snapshots: Snapshots, debts?: Array<Debt | undefined>): void {
    if (outcomeOf(verdicts) !== 'admitted') return
    const unused = verdicts.filter((verdict, index) => {
      // After a late answer the fallback has decided, and the holder's renewal will correct its slots.
      if (isForSlots(verdict.claim)) return debts === undefined
      const debt = debts?.[index] ?? this.#debts.find(verdict.claim)
      const missed = debt?.missedBy(snapshots?.[index], verdict.at) ?? 0
      return verdict.status === 'fits' && (missed <= (debt?.owed ?? 0) || leavesRoomFor(verdict, missed))
    })
    takeBack({ adjust: (claim, change) => this.#debts.sendOrOwe(claim, change) }, unused)
  }

  #missedBy ({ claim, at }: Verdict, snapshot: DebtSnapshot | undefined): number {
    return this.#debts.find(claim)?.missedBy(snapshot, at) ?? 0
  }

  /** Like the store, it charges all claims or none. */
  #decideLocally (claims: readonly Claim[], error: Error): Verdict[] {
    const fixed = claims.map(claim => this.#fixedVerdict(claim))
    const local = claims.filter((_, index) => fixed[index] === undefined)
    const othersAdmit = outcomeOf(fixed.filter(verdict => verdict !== undefined)) === 'admitted'
    const counted = othersAdmit ? this.#lastHeard.acquire(local) : local.map(claim => this.#lastHeard.peek(claim))
    const verdicts = fixed.map(verdict => verdict ?? counted.shift()!)

    const outcome = outcomeOf(verdicts)
    for (const verdict of verdicts) {
      const { claim, status, source } = verdict
      // Slots are no debt: `Holders` renews them in the store.
      const isCharged = source === 'fallback' && spends(claim, status, outcome) && !isForSlots(claim)
      if (isCharged && !(error instanceof UnreadableKeyError)) this.#debts.admitted(verdict)
    }
    this.#listener.failed(claims, error)
    return verdicts
  }

  /** The verdict of `'allow'` and `'reject'`, under which a refused client stays refused. `'fallback'` has none. */
  #fixedVerdict (claim: Claim): Verdict | undefined {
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
    // The store may have made this refund. Here it would come off the debt, and so count twice.
    if (change.type === 'refund' && !(error instanceof NotSentError)) throw error
    const verdict = this.#lastHeard.adjust(claim, change)
    if (change.type === 'charge') this.#debts.failed(claim, change, error)
    else if (change.type !== 'release' && change.type !== 'renew') throw error
    return verdict
  }

  /** Refunds a charge that the fallback took: from what is still owed, and the rest in the store. */
  #refundLocalCharge (claim: Claim, amount: number, receipt: Receipt): MaybePromise<Verdict> {
    if (receipt.source === 'nobody' || Date.now() >= receipt.at + receipt.resetMs) return uncounted(claim, 'fits')
    const paid = amount - (this.#debts.find(claim)?.cancel(amount) ?? 0)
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

const spentBy = ({ claim, status }: Verdict, outcome: Outcome): number =>
  spends(claim, status, outcome) ? claim.cost : 0

/** A leaky bucket never has room: its `remaining` counts places in the queue, and not requests that may start. */
const leavesRoomFor = ({ claim, remaining }: Verdict, amount: number): boolean =>
  amount <= (claim.rule.algorithm.queue === undefined ? remaining : 0)

/** A peek does not say who holds the slots or tickets. Dry-run peeks come from `list()`, and would crowd out keys. */
const isWorthLearning = ({ claim }: Verdict): boolean =>
  claim.policy.onStoreError === 'fallback' && !needsHolder(claim) && !claim.dryRun
