import { randomBytes } from 'node:crypto'
import type { Owner } from '../algorithms/algorithm.ts'
import type { LeaseLimits } from '../algorithms/concurrency.ts'
import { ignore } from '../maybe-async.ts'
import { after } from '../timer.ts'
import { bare, isForSlots, needsOwner, type Claim } from './claim.ts'
import { outcomeOf, spends, takesTicket, type Decision } from './decision.ts'
import type { Change } from './store.ts'

/** Two renewals may fail before a lease expires. */
const RENEWALS_PER_LEASE = 3

/** What one limiter holds of one key. */
class KeyOwner implements Owner {
  held = 0
  released = 0
  pending = 0
  /** How many of its calls are in flight. */
  calls = 0
  readonly id: string
  readonly leaseMs: number
  /** For renewals and releases. It holds on to no request. */
  claim: Claim

  constructor (id: string, claim: Claim) {
    this.id = id
    this.leaseMs = (claim.rule as Partial<LeaseLimits>).leaseMs ?? Infinity
    this.claim = bare(claim, this)
  }
}

type Renew = (claims: Claim[]) => void

const claimsOf = (byKey: Map<string, KeyOwner>): Claim[] => Array.from(byKey.values(), ({ claim }) => claim)

/** Counts the leases and tickets that one limiter holds, so that a store can be told them again if it loses them. */
export class Owners {
  /** Names this limiter in every store value. */
  readonly id = randomBytes(6).toString('base64url')
  readonly #byPolicy = new Map<string, Map<string, KeyOwner>>()
  /** By policy, whose leases are renewed together: what cancels the timer. */
  readonly #renewals = new Map<string, () => void>()
  #renew: Renew

  constructor (renew: Renew) {
    this.#renew = renew
  }

  /** A claim on each key that has an owner. */
  get claims (): Claim[] {
    return [...this.#byPolicy.values()].flatMap(claimsOf)
  }

  find (claim: Claim): KeyOwner | undefined {
    return this.#byKey(claim).get(claim.key)
  }

  /** Gives the claim with its owner, which lasts until `detach`. So no call in flight reads one that has ended. */
  attach (claim: Claim, isAcquire: boolean): Claim {
    if (!needsOwner(claim)) return claim
    const owner = this.find(claim) ?? this.#open(claim)
    owner.calls++
    owner.pending += claim.cost
    // A release advances the key too, so under an outdated rule it would drain a leaky bucket at the wrong pace.
    if (isAcquire && claim.rule !== owner.claim.rule) owner.claim = bare(claim, owner)
    return { ...claim, owner }
  }

  readonly detach = ({ owner, cost }: Claim): void => {
    if (!(owner instanceof KeyOwner)) return
    owner.pending -= cost
    if (--owner.calls + owner.held === 0 && this.find(owner.claim) === owner) this.#drop(owner.claim)
  }

  /** Detaches the claims of a call that has ended, and books what it took. */
  count (decisions: Decision[], isAcquire: boolean): Decision[] {
    const outcome = isAcquire ? outcomeOf(decisions) : 'refused'
    for (const { claim, claim: { owner, cost }, status } of decisions) {
      if (!(owner instanceof KeyOwner)) continue
      if (isForSlots(claim) ? spends(claim, status, outcome) : takesTicket(claim, status, outcome)) owner.held += cost
      if (claim.place.hasTicket && spends(claim, status, outcome)) owner.held = Math.max(0, owner.held - cost)
      this.detach(claim)
    }
    return decisions
  }

  /** Gives the claim to make a change with, or nothing if there is nothing to do. */
  before (claim: Claim, change: Change): Claim | undefined {
    if (change.type === 'reset') this.#drop(claim)
    if (change.type !== 'release') return claim
    const owner = this.find(claim)
    // A reset has freed what the old owner held, so its release must not free what was taken since.
    if (owner !== claim.owner) return undefined
    owner.released += change.amount
    owner.held = Math.max(0, owner.held - change.amount)
    return { ...owner.claim, cost: change.amount }
  }

  close (): void {
    this.#renew = ignore
    for (const cancel of this.#renewals.values()) cancel()
  }

  #byKey ({ policy: { name } }: Claim): Map<string, KeyOwner> {
    return this.#byPolicy.get(name) ?? this.#byPolicy.set(name, new Map()).get(name)!
  }

  #open (claim: Claim): KeyOwner {
    const owner = new KeyOwner(this.id, claim)
    const byKey = this.#byKey(claim).set(owner.claim.key, owner)
    if (byKey.size === 1 && owner.leaseMs < Infinity) this.#keepRenewing(owner)
    return owner
  }

  #keepRenewing (first: KeyOwner): void {
    this.#renewals.set(first.claim.policy.name, after(first.leaseMs / RENEWALS_PER_LEASE, () => {
      this.#keepRenewing(first)
      this.#renew(claimsOf(this.#byKey(first.claim)))
    }, { unref: true }))
  }

  #drop (claim: Claim): void {
    const byKey = this.#byKey(claim)
    if (byKey.delete(claim.key) && byKey.size === 0) this.#renewals.get(claim.policy.name)?.()
  }
}
