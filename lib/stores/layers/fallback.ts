import type { MaybePromise } from '../../../types/policy.ts'
import { LATEST } from '../../algorithms/algorithm.ts'
import { isForSlots, needsOwner, type StorePolicy, type Claim, type StoredKey } from '../claim.ts'
import { NotSentError, UnreadableKeyError } from '../store-errors.ts'
import { rollBack, type Change, type StoreDriver, type StoreListener } from '../store.ts'
import { outcomeOf, spends, uncounted, type Outcome, type Receipt, type Decision } from '../decision.ts'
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

  override acquire (claims: readonly Claim[]): MaybePromise<Decision[]> {
    return this.#ask(claims, false)
  }

  /** A peek that fails gives the fallback's estimate, or what `onStoreError` would say. */
  override async peek (claims: readonly Claim[]): Promise<Decision[]> {
    const snapshots = this.#debts.payAheadOf(claims)
    const callNumber = ++this.#callsSent
    try {
      const decisions = await this.inner.peek(claims)
      decisions.forEach((decision, index) => {
        const isComplete = this.#missedBy(decision, snapshots?.[index]) === 0
        if (isComplete && isWorthLearning(decision)) this.#lastHeard.learn(decision, callNumber)
      })
      return decisions
    } catch (error) {
      this.#listener.failed(claims, error as Error)
      return claims.map(claim => this.#fixedDecision(claim) ?? this.#lastHeard.peek(claim))
    }
  }

  override adjust (claim: Claim, change: Change): MaybePromise<Decision> {
    if (change.type === 'refund' && change.receipt !== undefined && change.receipt.source !== 'store') {
      return this.#refundLocalCharge(claim, change.amount, change.receipt)
    }
    if (change.type === 'reset') this.#debts.forget(claim)
    const snapshot = this.#debts.payAheadOf([claim])?.[0]
    const callNumber = ++this.#callsSent
    // A charge that timed out has become a debt. If the store made it after all, it would count twice.
    const answeredLate = (receipt: Decision): unknown =>
      change.type === 'charge' && this.#debts.sendOrOwe(claim, { type: 'refund', amount: change.amount, receipt })
    return this.#debts.send(claim, change, answeredLate).then(decision => {
      this.#lastHeard.follow(decision, change, this.#missedBy(decision, snapshot) === 0, callNumber)
      return decision
    }, error => this.#adjustLocally(claim, change, error))
  }

  override watch (claim: Claim, wake: () => void): () => void {
    const unwatchers = [this.inner.watch(claim, wake), this.#lastHeard.watch(claim, wake)]
    return () => unwatchers.forEach(unwatch => unwatch())
  }

  /** Debts go first, so that the keys which only the fallback has charged are among them. */
  override async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    await this.#debts.payAll()
    yield * this.inner.keys(policies)
  }

  /** Ends once the last changes have been answered, so that the user may close the client next. */
  override async close (): Promise<void> {
    await this.#debts.close()
    await this.inner.close()
  }

  #ask (claims: readonly Claim[], isSecondTry: boolean): MaybePromise<Decision[]> {
    const outage = this.#outages.errorFor(claims[0].key)
    if (outage !== undefined) return this.#decideLocally(claims, outage)

    const snapshots = this.#debts.payAheadOf(claims)
    const sent = { claims, snapshots, callNumber: ++this.#callsSent, isSecondTry }
    // Set when the call fails. `#debts` may have paid and removed them by the time of a late answer.
    let debts: Array<Debt | undefined> | undefined
    const answeredLate = (decisions: Decision[]): void => this.#rollBack(decisions, snapshots, debts)

    return Promise.resolve(this.inner.acquire(claims, { abandoned: false, answeredLate })).then(decisions => {
      // Whether the store knew of a debt that was sent ahead shows only in that payment's answer.
      const payments = snapshots?.flatMap(snapshot => snapshot?.payments.map(({ ended }) => ended) ?? [])
      if (!payments?.length) return this.#accept(decisions, sent)
      return Promise.all(payments).then(() => this.#accept(decisions, sent))
    }, error => {
      const decisions = this.#decideLocally(claims, error)
      debts = claims.map(claim => this.#debts.find(claim))
      return decisions
    })
  }

  /** Takes the store's answer, unless it admits what no longer fits beside the charges that it missed. */
  #accept (decisions: Decision[], { claims, snapshots, callNumber, isSecondTry }: SentAcquire): MaybePromise<Decision[]> {
    const outcome = outcomeOf(decisions)
    if (this.#debts.size === 0) {
      for (const decision of decisions) this.#lastHeard.learn(decision, callNumber, spentBy(decision, outcome))
      return decisions
    }

    const missed = decisions.map((decision, index) => this.#missedBy(decision, snapshots?.[index]))
    const isOver = (decision: Decision, index: number): boolean =>
      spends(decision.claim, decision.status, outcome) && !decision.claim.dryRun && !leavesRoomFor(decision, missed[index])
    if (decisions.some(isOver)) {
      this.#rollBack(decisions, snapshots)
      if (!isSecondTry) return this.#ask(claims, true)
      return this.#decideLocally(claims, new Error('its answer came after the fallback had used up the same key'))
    }

    return decisions.map((decision, index) => {
      const { claim, status, remaining, used } = decision
      if (missed[index] === 0) {
        this.#lastHeard.learn(decision, callNumber, spentBy(decision, outcome))
        return decision
      }
      // `learn` would replace the local count, and so lose the charges that the store has missed.
      if (spends(claim, status, outcome)) this.#lastHeard.adjust(claim, { type: 'charge', amount: claim.cost })
      return { ...decision, remaining: Math.max(0, remaining - missed[index]), used: used + missed[index] }
    })
  }

  /**
   * Refunds what the store charged for an answer that is not used. A payment fills a key only to its limit, so this
   * charge may have crowded one out. It then stays, in that payment's place.
   */
  #rollBack (decisions: Decision[], snapshots: Snapshots, debts?: Array<Debt | undefined>): void {
    if (outcomeOf(decisions) !== 'admitted') return
    const unused = decisions.filter((decision, index) => {
      // After a late answer the fallback has decided, and the owner's renewal will correct its slots.
      if (isForSlots(decision.claim)) return debts === undefined
      const debt = debts?.[index] ?? this.#debts.find(decision.claim)
      const missed = debt?.missedBy(snapshots?.[index], decision.at) ?? 0
      return decision.status === 'fits' && (missed <= (debt?.owed ?? 0) || leavesRoomFor(decision, missed))
    })
    rollBack({ adjust: (claim, change) => this.#debts.sendOrOwe(claim, change) }, unused)
  }

  #missedBy ({ claim, at }: Decision, snapshot: DebtSnapshot | undefined): number {
    return this.#debts.find(claim)?.missedBy(snapshot, at) ?? 0
  }

  /** Like the store, it charges all claims or none. */
  #decideLocally (claims: readonly Claim[], error: Error): Decision[] {
    const fixed = claims.map(claim => this.#fixedDecision(claim))
    const local = claims.filter((_, index) => fixed[index] === undefined)
    const othersAdmit = outcomeOf(fixed.filter(decision => decision !== undefined)) === 'admitted'
    const counted = othersAdmit ? this.#lastHeard.acquire(local) : local.map(claim => this.#lastHeard.peek(claim))
    const decisions = fixed.map(decision => decision ?? counted.shift()!)

    const outcome = outcomeOf(decisions)
    for (const decision of decisions) {
      const { claim, status, source } = decision
      // Slots are no debt: `Holders` renews them in the store.
      const isCharged = source === 'fallback' && spends(claim, status, outcome) && !isForSlots(claim)
      if (isCharged && !(error instanceof UnreadableKeyError)) this.#debts.admitted(decision)
    }
    this.#listener.failed(claims, error)
    return decisions
  }

  /** The decision of `'allow'` and `'reject'`, under which a refused client stays refused. `'fallback'` has none. */
  #fixedDecision (claim: Claim): Decision | undefined {
    const { onStoreError } = claim.policy
    if (onStoreError === 'fallback') return undefined
    const status = onStoreError === 'reject' && !claim.dryRun ? 'unavailable' : 'fits'
    return this.#lastHeard.standingRefusal(claim) ?? uncounted(claim, status)
  }

  #adjustLocally (claim: Claim, change: Change, error: Error): Decision {
    if (change.type !== 'renew') this.#listener.failed([claim], error)
    if (change.type === 'refund' && change.receipt !== undefined) {
      // The charge was the store's. Refunding it here would take it off the fallback's own, which are owed.
      this.#debts.failed(claim, change, error)
      return this.#lastHeard.peek(claim)
    }
    // The store may have made this refund. Here it would come off the debt, and so count twice.
    if (change.type === 'refund' && !(error instanceof NotSentError)) throw error
    const decision = this.#lastHeard.adjust(claim, change)
    if (change.type === 'charge') this.#debts.failed(claim, change, error)
    else if (change.type !== 'release' && change.type !== 'renew') throw error
    return decision
  }

  /** Refunds a charge that the fallback took: from what is still owed, and the rest in the store. */
  #refundLocalCharge (claim: Claim, amount: number, receipt: Receipt): MaybePromise<Decision> {
    if (receipt.source === 'nobody' || Date.now() >= receipt.at + receipt.resetMs) return uncounted(claim, 'fits')
    const paid = amount - (this.#debts.find(claim)?.cancel(amount) ?? 0)
    const decision = this.#lastHeard.adjust(claim, { type: 'refund', amount, receipt })
    if (paid === 0) return decision
    return this.adjust(claim, { type: 'refund', amount: paid, receipt: { ...receipt, at: LATEST, source: 'store' } })
  }

  /** While the store answers and nothing is owed, only a copy is lost, and the limit is still exact. */
  #evicted (policy: StorePolicy, key: string): void {
    const wasOwed = this.#debts.forget({ policy, key })
    if (wasOwed || this.#outages.errorFor(key) !== undefined) this.#listener.evicted(policy, key)
  }
}

const spentBy = ({ claim, status }: Decision, outcome: Outcome): number =>
  spends(claim, status, outcome) ? claim.cost : 0

/** A leaky bucket never has room: its `remaining` counts places in the queue, and not requests that may start. */
const leavesRoomFor = ({ claim, remaining }: Decision, amount: number): boolean =>
  amount <= (claim.rule.algorithm.queue === undefined ? remaining : 0)

/** A peek does not say who holds the slots or tickets. Dry-run peeks come from `list()`, and would crowd out keys. */
const isWorthLearning = ({ claim }: Decision): boolean =>
  claim.policy.onStoreError === 'fallback' && !needsOwner(claim) && !claim.dryRun
