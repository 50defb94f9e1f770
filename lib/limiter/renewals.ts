import { ignore } from '../maybe-async.ts'
import { after } from '../timer.ts'
import type { Bid } from './bid.ts'

/** Two renewals may fail before a lease expires. */
const RENEWALS_PER_LEASE = 3

/** Keeps alive the leases that a shared store would otherwise take for those of a dead process. */
export class Renewals {
  readonly #renew: (bid: Bid) => void
  readonly #cancels = new Map<Bid, () => void>()
  #stopped = false

  constructor (renew: (bid: Bid) => void) {
    this.#renew = renew
  }

  start (bid: Bid): void {
    if (this.#stopped) return
    this.#cancels.set(bid, after(bid.rule.leaseMs / RENEWALS_PER_LEASE, () => {
      this.#renew(bid)
      this.start(bid)
    }, { unref: true }))
  }

  stop (bid: Bid): void {
    (this.#cancels.get(bid) ?? ignore)()
    this.#cancels.delete(bid)
  }

  /** After an outage, in which the store may have lost them. */
  renewAll (): void {
    for (const bid of this.#cancels.keys()) this.#renew(bid)
  }

  stopAll (): void {
    this.#stopped = true
    for (const bid of this.#cancels.keys()) this.stop(bid)
  }
}
