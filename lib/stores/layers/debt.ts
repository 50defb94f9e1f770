import { networkClock } from '../../network-clock.ts'
import { bare, type Claim } from '../claim.ts'
import type { Change } from '../store.ts'

/** Further refunds of a key are added to its oldest. That errs towards too little, as its window ends first. */
const MAX_REFUNDS = 16

/** Owed charges on their way to the store. */
export interface Payment {
  readonly amount: number
  /** When the store applied it, on the store's clock. `Infinity` until the store has confirmed it. */
  madeAt: number
  /** Resolves when it has been answered or has failed. */
  ended: Promise<unknown>
}

/** A debt at the moment that a call on its key was sent, just behind the payment of all that was owed. */
export interface DebtSnapshot {
  readonly debt: Debt
  readonly total: number
  readonly payments: readonly Payment[]
}

/** What one key was charged and refunded without the store. */
export class Debt {
  claim: Claim
  /** The charges that have yet to be sent. Time may have given some of them back. */
  owed = 0
  /** The part of `owed` that came from `settle` and `charge`, and so may pass the limit. */
  overdraft = 0
  /** All that was charged and not cancelled. Paying leaves it, so it shows what was charged during a call. */
  total = 0
  /** By `networkClock.now()`. */
  changedAt = networkClock.now()
  /** The payments under way. The list is replaced and never altered, since snapshots keep it. */
  payments: readonly Payment[] = []
  /** Amounts, by when their charge was made on the store's clock. */
  #refunds: Map<number, number> | undefined

  constructor (claim: Claim) {
    this.claim = bare(claim)
  }

  get hasRefunds (): boolean {
    return this.#refunds !== undefined
  }

  addRefund (amount: number, spentAt: number): void {
    const refunds = this.#refunds ??= new Map<number, number>()
    const at = refunds.size < MAX_REFUNDS || refunds.has(spentAt) ? spentAt : Math.min(...refunds.keys())
    refunds.set(at, (refunds.get(at) ?? 0) + amount)
  }

  takeRefunds (): Change[] {
    const refunds = [...this.#refunds ?? []]
    this.#refunds = undefined
    return refunds.map(([at, amount]) => ({ type: 'refund', amount, receipt: { at, resetMs: 0, source: 'store' } }))
  }

  /** Takes up to `amount` off what is owed, and gives how much that was. */
  reduce (amount: number): number {
    const taken = Math.min(amount, this.owed)
    this.owed -= taken
    this.overdraft = Math.max(0, this.overdraft - taken)
    return taken
  }

  /** Like `reduce`, for charges that were refunded: the store does not miss those. */
  cancel (amount: number): number {
    const taken = this.reduce(amount)
    this.total -= taken
    return taken
  }

  snapshot (): DebtSnapshot {
    return { debt: this, total: this.total, payments: this.payments }
  }

  /** The charges that the store lacked when it decided a call at `decidedAt`. `snapshot` is that call's. */
  missedBy (snapshot: DebtSnapshot | undefined, decidedAt: number): number {
    if (snapshot?.debt !== this) return this.total
    const overtaken = snapshot.payments.filter(({ madeAt }) => madeAt > decidedAt)
    return Math.max(0, overtaken.reduce((sum, { amount }) => sum + amount, this.total - snapshot.total))
  }
}
