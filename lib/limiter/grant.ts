// What an admitted request holds of one policy.
import type { MaybePromise } from '../../types/policy.ts'
import { all, andThen } from '../maybe-async.ts'
import { isForSlots } from '../stores/claim.ts'
import type { Decision } from '../stores/decision.ts'
import type { Change } from '../stores/store.ts'
import type { PolicyClaim, PolicyDecision } from './policy.ts'
import type { Queues } from './queue/queues.ts'

/** Where the key stands after a change. `undefined` if there was nothing to change. */
export type Adjusted = MaybePromise<Decision | undefined>

export const adjust = (claim: PolicyClaim, change: Change): MaybePromise<Decision> =>
  claim.policy.host.store.adjust(claim, change)

/** None of its calls rejects: what the store cannot take now reaches it later. A base class would slow each lease. */
export interface Grant {
  readonly decision: PolicyDecision
  /** As it was last settled. */
  readonly cost?: number
  /** Refunds the charge or releases the lease, once. `failed` tells an adaptive limit that the work went wrong. */
  release (failed?: boolean): Adjusted
  /** Corrects a charge, up or down. */
  settle? (actualCost: number): Adjusted
  /** The key has been reset, and a charge has gone with the rest. A lease stays, since its work is still running. */
  forget? (): void
}

/** A part of the cost, and when it was charged. Each `settle` upwards adds one, perhaps in a later window. */
interface Portion {
  amount: number
  readonly receipt: MaybePromise<Decision>
}

/** A charge that time gives back. */
export class Charge implements Grant {
  readonly decision: PolicyDecision
  cost: number
  /** The latest first. Empty if the store holds nothing of it. */
  #portions: Portion[]

  constructor (decision: PolicyDecision) {
    this.decision = decision
    this.cost = decision.claim.cost
    this.#portions = decision.source === 'nobody' ? [] : [{ amount: this.cost, receipt: decision }]
  }

  settle (actualCost: number): Adjusted {
    const amount = actualCost - this.cost
    this.cost = actualCost
    if (this.#portions.length === 0) return
    if (amount <= 0) return this.#refund(this.#portions, -amount)
    const receipt = adjust(this.decision.claim, { type: 'charge', amount })
    this.#portions.unshift({ amount, receipt })
    return receipt
  }

  release (): Adjusted {
    return this.#refund(this.#portions.splice(0), this.cost)
  }

  forget (): void {
    this.#portions = []
  }

  /** The latest portion first, and each from the window that it was charged to. */
  #refund (portions: Portion[], total: number): Adjusted {
    const refunds = portions.flatMap(portion => {
      const amount = Math.min(total, portion.amount)
      portion.amount -= amount
      total -= amount
      if (amount === 0) return []
      return andThen(portion.receipt, receipt => adjust(this.decision.claim, { type: 'refund', amount, receipt }))
    })
    return andThen(all(refunds), decisions => decisions.at(-1))
  }
}

/** Slots of a concurrency policy, which only `release` returns. The store renews it until then. */
export class Lease implements Grant {
  readonly decision: PolicyDecision
  /** They share out slots by how long each tenant holds them. */
  readonly #queues
  /** For an adaptive policy, which learns from how long slots are held. */
  readonly #finishCall?: (failed: boolean) => void
  #isHeld = true

  constructor (decision: PolicyDecision, queues: Queues | undefined) {
    const { policy, client, rule, cost } = decision.claim
    policy.stats.inFlight += cost
    this.decision = decision
    this.#queues = queues
    if (cost > 0) this.#finishCall = policy.adaptive?.started(client, rule.values.max, cost)
  }

  release (failed = false): Adjusted {
    if (!this.#isHeld) return
    this.#isHeld = false
    const { claim, claim: { policy, cost } } = this.decision
    policy.stats.inFlight -= cost
    this.#finishCall?.(failed)
    this.#queues?.released(claim)
    if (cost > 0) return adjust(claim, { type: 'release', amount: cost })
  }
}

export const isLease = ({ claim }: Decision): boolean => isForSlots(claim)
