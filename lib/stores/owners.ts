import { randomBytes } from 'node:crypto'
import type { Owner } from '../algorithms/algorithm.ts'
import type { LeaseLimits } from '../algorithms/concurrency.ts'
import { ignore } from '../maybe-async.ts'
import { after } from '../timer.ts'
import { bare, isForSlots, needsOwner, NO_OWNER, type Claim } from './claim.ts'
import { outcomeOf, spends, takesTicket, type Decision } from './decision.ts'
import type { Change } from './store.ts'

/** Two renewals may fail before a lease expires. */
const RENEWALS_PER_LEASE = 3

/** What one limiter holds of one key. */
class KeyOwner implements Owner {
  held = 0
  pending = 0
  readonly id: string
  readonly leaseMs: number
  /** For renewals and releases. It holds on to no request. */
  claim: Claim

  constructor (id: string, leaseMs: number, claim: Claim) {
    this.id = id
    this.leaseMs = leaseMs
    this.claim = bare(claim, this)
  }
}

interface PolicyOwners {
  readonly byKey: Map<string, KeyOwner>
  cancelRenewal?: () => void
}

type Renew = (claims: Claim[]) => void

/** Counts the leases and tickets that one limiter holds, so that a shared store can be told them again if it loses them. */
export class Owners {
  /** Names this limiter in every store value. */
  readonly id = randomBytes(6).toString('base64url')
  readonly #byPolicy = new Map<string, PolicyOwners>()
  #renew: Renew

  constructor (renew: Renew) {
    this.#renew = renew
  }

  /** A claim on each key that has an owner. */
  get claims (): Claim[] {
    return [...this.#byPolicy.values()].flatMap(claimsOf)
  }

  find ({ policy, key }: Claim): KeyOwner | undefined {
    return this.#byPolicy.get(policy.name)?.byKey.get(key)
  }

  /** Gives the claim with its owner, for a call that takes nothing. */
  readonly lookUp = (claim: Claim): Claim =>
    needsOwner(claim) ? { ...claim, owner: this.find(claim) ?? NO_OWNER } : claim

  /** Gives the claim with its owner, for an `acquire` whose decisions then go to `count`. */
  readonly attach = (claim: Claim): Claim => {
    if (!needsOwner(claim)) return claim
    const owner = this.find(claim) ?? this.#open(claim)
    owner.pending += claim.cost
    // A release advances the key too, so under an outdated rule it would drain a leaky bucket at the wrong pace.
    if (claim.rule !== owner.claim.rule) owner.claim = bare(claim, owner)
    return { ...claim, owner }
  }

  /** Books what an `acquire` took, and ends its pending cost. */
  count (decisions: readonly Decision[]): void {
    for (const { claim, claim: { owner, cost }, status } of decisions) {
      if (!(owner instanceof KeyOwner)) continue
      const outcome = outcomeOf(decisions)
      if (isForSlots(claim) ? spends(claim, status, outcome) : takesTicket(claim, status, outcome)) owner.held += cost
      else if (claim.place.hasTicket && spends(claim, status, outcome)) owner.held = Math.max(0, owner.held - cost)
      owner.pending -= cost
      this.#dropIfEmpty(owner)
    }
  }

  /** Gives the claim to make a change with, or nothing if there is nothing to do. */
  before (claim: Claim, change: Change): Claim | undefined {
    if (change.type === 'reset') this.#drop(claim)
    if (change.type !== 'release') return this.lookUp(claim)
    const owner = this.find(claim)
    // A reset has freed what the old owner held, so its release must not free what was taken since.
    if (owner !== claim.owner) return undefined
    owner.held = Math.max(0, owner.held - change.amount)
    this.#dropIfEmpty(owner)
    return owner.claim
  }

  close (): void {
    this.#renew = ignore
    for (const { cancelRenewal } of this.#byPolicy.values()) cancelRenewal?.()
  }

  #open (claim: Claim): KeyOwner {
    const { leaseMs = Infinity } = claim.rule as Partial<LeaseLimits>
    const owner = new KeyOwner(this.id, leaseMs, claim)
    let owners = this.#byPolicy.get(claim.policy.name)
    if (owners === undefined) this.#byPolicy.set(claim.policy.name, owners = { byKey: new Map() })
    if (owners.byKey.size === 0) this.#keepRenewing(owners, leaseMs)
    owners.byKey.set(owner.claim.key, owner)
    return owner
  }

  #keepRenewing (owners: PolicyOwners, leaseMs: number): void {
    owners.cancelRenewal = after(leaseMs / RENEWALS_PER_LEASE, () => {
      this.#keepRenewing(owners, leaseMs)
      this.#renew(claimsOf(owners))
    }, { unref: true })
  }

  #dropIfEmpty (owner: KeyOwner): void {
    if (owner.held === 0 && owner.pending === 0 && this.find(owner.claim) === owner) this.#drop(owner.claim)
  }

  #drop ({ policy, key }: Claim): void {
    const owners = this.#byPolicy.get(policy.name)
    if (owners?.byKey.delete(key) && owners.byKey.size === 0) owners.cancelRenewal?.()
  }
}

const claimsOf = ({ byKey }: PolicyOwners): Claim[] => [...byKey.values()].map(({ claim }) => claim)
