// What an admitted request holds of one policy.
import type { MaybePromise } from '../../types/policy.ts'
import { all, andThen, ignore } from '../maybe-async.ts'
import { isForSlots } from '../stores/claim.ts'
import type { Change, StoreDriver } from '../stores/store.ts'
import type { Receipt, Decision } from '../stores/decision.ts'
import type { RunningCall } from './adaptive/limits.ts'
import type { PolicyClaim, PolicyDecision } from './policy.ts'

/** None of its calls rejects: what the store cannot take now reaches it later. */
export interface Grant {
  /** The latest figures. */
  readonly decision: PolicyDecision
  readonly cost: number
  /** Corrects the charge, up or down. */
  settle (actualCost: number): MaybePromise<void>
  /** Refunds the charge or releases the lease, once. `failed` tells an adaptive limit that the work went wrong. */
  release (failed?: boolean): MaybePromise<void>
  /** The key has been reset, and its charge has gone with the rest. */
  forget (): void
}

/** A part of the cost, and when it was charged. Each `settle` upwards adds one, perhaps in a later window. */
interface Portion {
  amount: number
  readonly receipt: MaybePromise<Receipt>
}

/** A charge that time gives back. */
export class Charge implements Grant {
  decision: PolicyDecision
  cost: number
  readonly #store: StoreDriver
  /** The latest first. `undefined` once nothing is held. */
  #portions: Portion[] | undefined

  constructor (store: StoreDriver, decision: PolicyDecision) {
    this.decision = decision
    this.cost = decision.claim.cost
    this.#store = store
    this.#portions = decision.source === 'nobody' ? undefined : [{ amount: this.cost, receipt: decision }]
  }

  settle (actualCost: number): MaybePromise<void> {
    const amount = actualCost - this.cost
    this.cost = actualCost
    if (this.#portions === undefined || amount === 0) return
    if (amount < 0) return refund(this.#portions, -amount, this.#adjust)
    const receipt = this.#adjust({ type: 'charge', amount })
    this.#portions.unshift({ amount, receipt })
    return andThen(receipt, ignore)
  }

  release (): MaybePromise<void> {
    const portions = this.#portions
    this.forget()
    return portions && refund(portions, this.cost, this.#adjust)
  }

  forget (): void {
    this.#portions = undefined
  }

  readonly #adjust = (change: Change): MaybePromise<Decision> => {
    return andThen(this.#store.adjust(this.decision.claim, change), after => {
      if (after.source !== 'nobody') this.decision = withFigures(this.decision, after)
      return after
    })
  }
}

export const withFigures = (decision: PolicyDecision, { remaining, used, resetMs }: Decision): PolicyDecision =>
  ({ ...decision, remaining, used, resetMs })

/** The latest portion first, and each from the window that it was charged to. */
function refund (
  portions: Portion[], total: number, adjust: (change: Change) => MaybePromise<unknown>
): MaybePromise<void> {
  const refunds = portions.map(portion => {
    const amount = Math.min(total, portion.amount)
    portion.amount -= amount
    total -= amount
    return amount > 0 && andThen(portion.receipt, receipt => adjust({ type: 'refund', amount, receipt }))
  })
  return andThen(all<unknown>(refunds), ignore)
}

/** Queues share slots by how long they are held. */
interface FairShares {
  released (claim: PolicyClaim): void
}

/** Slots of a concurrency policy, which only `release` returns. The store renews it until then. */
export class Lease implements Grant {
  readonly decision: PolicyDecision
  readonly cost: number
  readonly #store: StoreDriver
  readonly #queues: FairShares | undefined
  /** For an adaptive policy, which learns from how long slots are held. */
  readonly #call: RunningCall | undefined
  #isHeld = true

  constructor (store: StoreDriver, decision: PolicyDecision, queues: FairShares | undefined) {
    this.decision = decision
    this.cost = decision.claim.cost
    this.#store = store
    this.#queues = queues
    const { policy, client, rule } = decision.claim
    policy.stats.inFlight += this.cost
    this.#call = this.cost > 0 ? policy.adaptive?.started(client, rule.values.max, this.cost) : undefined
  }

  /** Slots are not an amount that could be corrected. */
  settle (): void {}

  release (failed = false): MaybePromise<void> {
    if (!this.#isHeld) return
    this.#isHeld = false
    const { claim } = this.decision
    claim.policy.stats.inFlight -= this.cost
    if (this.#call !== undefined) claim.policy.adaptive!.finished(this.#call, failed)
    this.#queues?.released(claim)
    if (this.cost === 0) return
    const released = this.#store.adjust(claim, { type: 'release', amount: this.cost })
    if ('then' in released) return released.then(ignore)
  }

  /** The work is still running. The store sees to it that its release frees no lease that was taken after the reset. */
  forget (): void {}
}

export const isLease = ({ claim }: Decision): boolean => isForSlots(claim)
