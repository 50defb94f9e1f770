// What a token bucket may lack after refunds, worked out from every charge. It gains one token a second.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { between, listOf } from './property.js'

export const BUCKET = { algorithm: 'token-bucket', max: 30, refill: 1, timeWindow: 1000 }

export const stepsWith = (...more) => listOf(fc.oneof(
  { weight: 3, arbitrary: fc.record({ take: between(1, 10) }) },
  { weight: 3, arbitrary: fc.record({ seconds: between(1, 6) }) },
  { weight: 2, arbitrary: fc.record({ settle: fc.nat(), keep: between(0, 2) }) },
  ...more
), 40)

/** Makes calls on one key, and checks its count after each. */
export class Calls {
  #limiter
  #target
  #charges = []
  #now = 0

  constructor (limiter, ...target) {
    this.#limiter = limiter
    this.#target = target
  }

  /** `seconds` have passed before the step. */
  async play ({ seconds, take, settle, keep }) {
    this.#refill(seconds)
    const open = this.#charges.filter(({ result }) => result?.allowed)
    if (take) {
      const result = await this.#limiter.tryAcquire(...this.#target, { cost: take })
      if (result.allowed) this.#charges.push({ result, at: this.#now, cost: take, owed: take })
    } else if (settle !== undefined && open.length > 0) {
      const charge = open[settle % open.length]
      const cost = Math.min(charge.cost, keep)
      await charge.result.settle(this.#target[0], cost)
      Object.assign(charge, { result: undefined, cost, owed: Math.max(0, charge.owed - (charge.cost - cost)) })
    }
    const { used } = await this.#limiter.peek(...this.#target)
    assert.ok(used >= this.#least && used <= this.#most, `${used} used, and not ${this.#least} to ${this.#most}`)
  }

  #refill (seconds) {
    this.#now += seconds
    for (const charge of this.#charges) {
      const repaid = Math.min(seconds, charge.owed)
      charge.owed -= repaid
      seconds -= repaid
    }
  }

  /** As if what was refunded had never been charged. */
  get #least () {
    let total = 0
    return Math.max(0, ...this.#charges.toReversed().map(({ at, cost }) => (total += cost) - (this.#now - at)))
  }

  /** Refills repay the oldest charges first, and a refund takes what is left of its own. */
  get #most () {
    return this.#charges.reduce((sum, { owed }) => sum + owed, 0)
  }
}
