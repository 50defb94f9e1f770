import { ignore } from '../../maybe-async.ts'
import { networkClock, nextTurn } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import { bare, nameEnding, type Claim, type StoredKey } from '../claim.ts'
import { NotSentError, UnreadableKeyError } from '../store-errors.ts'
import type { Change, StoreDriver, StoreListener } from '../store.ts'
import type { Decision } from '../decision.ts'
import { CallsUnderWay } from './calls-under-way.ts'
import { Debt, type DebtSnapshot, type Payment } from './debt.ts'
import type { LastHeard } from './last-heard.ts'
import type { Outages } from './outages.ts'
import { MAX_TIMEOUTS } from './silence.ts'

/** Debts are paid this many keys at a time, each step after the last one's answer. */
const KEYS_PER_STEP = 64
const RETRY_MS = 250
/** Each new debt and each call checks this many old debts for removal, so that no timer is needed. */
const SWEPT_PER_USE = 2

const nameOf = ({ key, policy }: StoredKey): string => key + nameEnding(policy)

/**
 * The charges and refunds that a shared store has missed, by key, and the sending of them. A debt is only a sum:
 * `LastHeard` knows when its charges were made, and which of them time has given back. So a debt goes when
 * `LastHeard` drops its key, which bounds the debts and keeps the heaviest.
 */
export class Debts {
  readonly #store: StoreDriver
  readonly #outages: Outages
  readonly #lastHeard: LastHeard
  readonly #listener: StoreListener
  /** No call is under way for longer. A paid debt is kept this long, for the snapshots of earlier calls. */
  readonly #longestCallMs: number
  readonly #byName = new Map<string, Debt>()
  readonly #unpaid = new Set<Debt>()
  readonly #changesUnderWay = new CallsUnderWay()
  #swept = this.#byName.values()
  #paying: Promise<void> = Promise.resolve()
  #cancelRetry: (() => void) | undefined
  /** Set by `close`: when to stop paying. */
  #giveUpAt = Infinity
  #isClosed = false

  constructor (store: StoreDriver, outages: Outages, lastHeard: LastHeard, timeoutMs: number, listener: StoreListener) {
    this.#store = store
    this.#outages = outages
    this.#lastHeard = lastHeard
    this.#listener = listener
    this.#longestCallMs = MAX_TIMEOUTS * timeoutMs
    outages.on('up', () => this.payAll())
  }

  get size (): number {
    return this.#byName.size
  }

  find (key: StoredKey): Debt | undefined {
    return this.#byName.size === 0 ? undefined : this.#byName.get(nameOf(key))
  }

  /** Notes a charge that the fallback has admitted. */
  admitted ({ claim, used }: Decision): void {
    const debt = this.#open(claim)
    debt.total += claim.cost
    // An overdraft that time has given back must not let this charge pass the limit.
    debt.overdraft = Math.min(debt.overdraft, Math.max(0, used - claim.cost))
    this.#owe(debt, claim.cost, 0)
  }

  /** Notes a change that has failed. In doubt, a charge is sent again and a refund is not. */
  failed (claim: Claim, change: Change, error: Error): void {
    if (change.type === 'charge' && !(error instanceof UnreadableKeyError)) {
      const debt = this.#open(claim)
      debt.total += change.amount
      this.#owe(debt, change.amount, change.amount)
    } else if (change.type === 'refund' && error instanceof NotSentError) {
      const debt = this.#open(claim)
      debt.addRefund(change.amount, change.receipt!.at)
      this.#owe(debt, 0, 0)
    }
  }

  /** Drops the key's debt, and gives whether any of it was unpaid. */
  forget (key: StoredKey): boolean {
    const debt = this.find(key)
    if (debt === undefined) return false
    this.#byName.delete(nameOf(key))
    return this.#unpaid.delete(debt)
  }

  /** Sends the keys' debts ahead of a call on them, so that the store judges it by the whole count. */
  payAheadOf (claims: readonly Claim[]): Array<DebtSnapshot | undefined> | undefined {
    if (this.#byName.size === 0) return undefined
    this.#sweep()
    return claims.map(claim => {
      const debt = this.find(claim)
      if (debt !== undefined) this.#pay(debt)
      return debt?.snapshot()
    })
  }

  /** Tries to pay each debt once, after earlier calls of this have ended. It never rejects. */
  payAll (): Promise<void> {
    return (this.#paying = this.#paying.then(async () => {
      // The largest first: other processes need those soonest, and a close may not have time for all.
      const debts = [...this.#unpaid].sort((one, other) => other.owed - one.owed)
      for (let start = 0; start < debts.length && networkClock.now() < this.#giveUpAt; start += KEYS_PER_STEP) {
        if (start > 0) await nextTurn()
        await Promise.all(debts.slice(start, start + KEYS_PER_STEP).map(debt => this.#pay(debt)))
      }
    }))
  }

  /** Sends a change that `close` waits for. */
  send (claim: Claim, change: Change, answeredLate: (decision: Decision) => void = ignore): Promise<Decision> {
    const sent = Promise.resolve(this.#store.adjust(claim, change, { abandoned: false, answeredLate }))
    this.#changesUnderWay.add(sent)
    return sent
  }

  /** Sends a change that nobody waits for, and owes it if it fails. */
  sendOrOwe (claim: Claim, change: Change): Promise<unknown> {
    return this.send(claim, change).catch(error => this.failed(claim, change, error))
  }

  /** Pays what it can, and warns of the rest. */
  async close (): Promise<void> {
    this.#giveUpAt = networkClock.now() + this.#longestCallMs
    this.#cancelRetry?.()
    // A change that is under way becomes a debt if it fails.
    await this.#changesUnderWay.ended()
    if ([...this.#unpaid].some(this.#isWorthSending)) await this.#outages.probeBeforeClose()
    await this.payAll()
    await this.#changesUnderWay.ended()
    this.#isClosed = true
    const lost = [...this.#unpaid].filter(this.#isWorthSending).length
    if (lost === 0) return
    this.#listener.warn(`closed before the store could be told what the fallback counted for ${lost} key(s). ` +
      'Those charges and refunds are lost.')
  }

  readonly #isWorthSending = (debt: Debt): boolean =>
    debt.hasRefunds || (debt.owed > 0 && this.#lastHeard.peek(debt.claim).resetMs > 0)

  #open (claim: Claim): Debt {
    let debt = this.find(claim)
    if (debt === undefined) {
      this.#sweep()
      debt = new Debt(claim)
      this.#byName.set(nameOf(debt.claim), debt)
    }
    if (debt.claim.rule !== claim.rule) debt.claim = bare(claim)
    debt.changedAt = networkClock.now()
    return debt
  }

  #owe (debt: Debt, amount: number, overdraft: number): void {
    debt.owed += amount
    debt.overdraft += overdraft
    this.#unpaid.add(debt)
    if (this.#isClosed) this.#listener.warn('a call to the store failed after close, so its charge may be lost.')
    // The end of an outage starts the payment. This timer is for a call that has failed alone.
    if (this.#outages.errorFor(debt.claim.key) !== undefined || this.#giveUpAt < Infinity) return
    this.#cancelRetry ??= after(RETRY_MS, () => {
      this.#cancelRetry = undefined
      this.payAll()
    }, { unref: true })
  }

  /** Refunds go first, since they make room for the charges. */
  #pay (debt: Debt): Promise<unknown> | undefined {
    if (this.#outages.errorFor(debt.claim.key) !== undefined || !this.#unpaid.delete(debt)) return undefined
    debt.changedAt = networkClock.now()
    const refunds = debt.takeRefunds().map(refund => this.sendOrOwe(debt.claim, refund))
    return Promise.all([...refunds, this.#payCharges(debt)])
  }

  #payCharges (debt: Debt): Promise<unknown> | undefined {
    const { claim, owed: amount, overdraft } = debt
    const charges = amount > 0 ? this.#lastHeard.latestCharges(claim, amount) : []
    debt.reduce(amount)
    if (charges.length === 0) return undefined

    // A payment that times out is owed again. A late answer cancels that, unless the key had no room for all of it.
    const answeredLate = ({ remaining }: Decision): unknown => remaining > 0 && debt.reduce(amount)
    const payment: Payment = {
      amount: Math.ceil(charges.reduce((sum, [, amount]) => sum + amount, 0)),
      madeAt: Infinity,
      ended: this.send(claim, { type: 'backdate', charges, overdraft }, answeredLate).then(({ at }) => {
        payment.madeAt = at
      }, error => {
        if (this.find(claim) === debt && !(error instanceof UnreadableKeyError)) this.#owe(debt, amount, overdraft)
      }).then(() => {
        debt.payments = debt.payments.filter(other => other !== payment)
        debt.changedAt = networkClock.now()
      })
    }
    debt.payments = [...debt.payments, payment]
    return payment.ended
  }

  /** Removes debts that are paid, or that time has given back. */
  #sweep (): void {
    const changedBefore = networkClock.now() - this.#longestCallMs
    for (let count = 0; count < SWEPT_PER_USE; count++) {
      const { value: debt } = this.#swept.next()
      if (debt === undefined) this.#swept = this.#byName.values()
      if (debt === undefined || debt.changedAt >= changedBefore || debt.payments.length > 0) continue
      if (!this.#isWorthSending(debt)) this.forget(debt.claim)
    }
  }
}
