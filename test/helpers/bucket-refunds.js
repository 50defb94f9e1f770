// What a token bucket may lack after refunds, worked out from every charge. It gains one token a second.
import fc from 'fast-check'
import { between, listOf } from './property.js'

export const BUCKET = { algorithm: 'token-bucket', max: 30, refill: 1, timeWindow: 1000 }

export const stepsWith = (...more) => listOf(fc.oneof(
  { weight: 3, arbitrary: fc.record({ take: between(1, 10) }) },
  { weight: 3, arbitrary: fc.record({ seconds: between(1, 6) }) },
  { weight: 2, arbitrary: fc.record({ settle: fc.nat(), keep: between(0, 2) }) },
  ...more
), 40)

export class BucketModel {
  #charges = []
  #now = 0

  /** Gives the function that refunds the charge. */
  charge (cost) {
    const charge = { at: this.#now, cost, owed: cost }
    this.#charges.push(charge)
    return amount => {
      charge.cost -= amount
      charge.owed = Math.max(0, charge.owed - amount)
    }
  }

  pass (seconds) {
    this.#now += seconds
    for (const charge of this.#charges) {
      const repaid = Math.min(seconds, charge.owed)
      charge.owed -= repaid
      seconds -= repaid
    }
  }

  /** As if what was refunded had never been charged. */
  get least () {
    let total = 0
    return Math.max(0, ...this.#charges.toReversed().map(({ at, cost }) => (total += cost) - (this.#now - at)))
  }

  /** Refills repay the oldest charges first, and a refund takes what is left of its own. */
  get most () {
    return this.#charges.reduce((sum, { owed }) => sum + owed, 0)
  }
}
