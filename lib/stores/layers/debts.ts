import { bare, keyName, type Claim } from '../claim.ts'
import type { Change } from '../store.ts'

const MAX_KEYS = 100_000
/** Past this many, a key's refunds are summed under the earliest, which the store is the most likely to ignore. */
const MAX_REFUNDS_PER_KEY = 16

interface Debt {
  readonly claim: Claim
  charged: number
  /** By when their charge was made, on the store's clock. */
  readonly refunds: Map<number, number>
}

/** This process's own count of each key. */
export interface Tally {
  /** How much of a key's charges time has not given back. No more than that is owed. */
  unreturned (claim: Claim): number
  /** The names of the keys whose count here holds charges that the store's lacks. */
  readonly ahead: Set<string>
}

/** The charges and refunds that a shared store has yet to hear of, summed by key. When full, it drops the oldest. */
export class Debts {
  readonly #byName = new Map<string, Debt>()
  /** One iterator for all, since a new one would walk past every deleted entry again. */
  #oldest = this.#byName.values()
  readonly #tally: Tally

  constructor (tally: Tally) {
    this.#tally = tally
  }

  get size (): number {
    return this.#byName.size
  }

  charge (claim: Claim, amount: number): void {
    const debt = this.#debtOf(claim)
    debt.charged = Math.min(debt.charged + amount, this.#tally.unreturned(claim))
    this.#tally.ahead.add(keyName(debt.claim))
  }

  refund (claim: Claim, amount: number, spentAt: number): void {
    const { refunds } = this.#debtOf(claim)
    const at = refunds.size < MAX_REFUNDS_PER_KEY || refunds.has(spentAt) ? spentAt : Math.min(...refunds.keys())
    refunds.set(at, (refunds.get(at) ?? 0) + amount)
  }

  /** Takes a refund off the charges that are owed. Gives whether any were. */
  offset (claim: Claim, amount: number): boolean {
    const debt = this.#byName.get(keyName(claim))
    if (!debt?.charged) return false
    debt.charged = Math.max(0, debt.charged - amount)
    return true
  }

  /** Takes out a key's debt, as the changes that pay it. */
  take (claim: Claim): Array<[Claim, Change]> {
    const debt = this.#byName.get(keyName(claim))
    if (debt === undefined) return []
    this.#byName.delete(keyName(claim))
    this.#tally.ahead.delete(keyName(claim))
    const changes = [...debt.refunds].map(([at, amount]) => refundOf(amount, at))
    const amount = Math.min(debt.charged, this.#tally.unreturned(debt.claim))
    if (amount > 0) changes.push({ type: 'charge', amount })
    return changes.map(change => [debt.claim, change])
  }

  /** Takes out the debts of up to `count` keys, the oldest first. */
  takeOldest (count: number): Array<[Claim, Change]> {
    const payments: Array<[Claim, Change]> = []
    for (let taken = 0; taken < count && this.size > 0; taken++) {
      payments.push(...this.take(this.#oldest.next().value!.claim))
    }
    return payments
  }

  #debtOf (claim: Claim): Debt {
    let debt = this.#byName.get(keyName(claim))
    if (debt === undefined) {
      if (this.size === 0) this.#oldest = this.#byName.values()
      if (this.size === MAX_KEYS) this.takeOldest(1)
      debt = { claim: bare(claim), charged: 0, refunds: new Map() }
      this.#byName.set(keyName(debt.claim), debt)
    }
    return debt
  }
}

const refundOf = (amount: number, at: number): Change =>
  ({ type: 'refund', amount, receipt: { at, resetMs: 0, source: 'store' } })
