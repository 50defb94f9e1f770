import type { Owner } from '../algorithms/algorithm.ts'
import type { LeaseLimits } from '../algorithms/concurrency.ts'
import { ignore } from '../maybe-async.ts'
import { randomId } from '../random-id.ts'
import { after } from '../timer.ts'
import { bare, isForSlots, keyName, needsOwner, type Claim } from './claim.ts'
import { outcomeOf, spends, takesTicket, type Decision } from './decision.ts'
import type { Change } from './store.ts'

/** Two renewals may fail before a lease expires. */
const RENEWALS_PER_LEASE = 3

type Renew = (claim: Claim) => unknown

let serials = 0

/** What one limiter holds of one key. */
class KeyOwner implements Owner {
  readonly serial = ++serials
  held = 0
  released = 0
  unconfirmed = 0
  pending = 0
  /** How many of its calls are in flight. */
  calls = 0
  /** It has been dropped, and the key may have another owner. */
  hasEnded = false
  readonly id
  readonly name
  readonly leaseMs
  /** For renewals and syncs. It holds on to no request. */
  readonly claim
  stopRenewing = ignore

  constructor (id: string, name: string, claim: Claim) {
    this.id = id
    this.name = name
    this.leaseMs = (claim.rule as Partial<LeaseLimits>).leaseMs ?? Infinity
    this.claim = bare(claim, this)
  }
}

/** Counts the leases and tickets that one limiter holds, so that a store can be told them again if it loses them. */
export class Owners {
  /** Names this limiter in every store value. */
  readonly id = randomId()
  /** By the key's name. */
  all = new Map<string, KeyOwner>()
  #renew
  #openedSinceCopy = 0

  constructor (renew: Renew) {
    this.#renew = renew
  }

  find (claim: Claim): KeyOwner | undefined {
    return this.#isLive(claim.owner) ? claim.owner : this.all.get(keyName(claim))
  }

  /** Gives the claim with its owner, which lasts until `detach`. So no call in flight reads one that has ended. */
  readonly attach = (claim: Claim): Claim => {
    if (!needsOwner(claim)) return claim
    const owner = this.#isLive(claim.owner) ? claim.owner : this.#open(claim)
    owner.calls++
    owner.pending += claim.cost
    return { ...claim, owner }
  }

  readonly detach = ({ owner, cost }: Claim): void => {
    if (!(owner instanceof KeyOwner)) return
    owner.pending -= cost
    if (--owner.calls + owner.held === 0) this.#drop(owner)
  }

  /** Detaches the claims of a call that has ended, and books what it took. */
  count (decisions: Decision[], type: string): Decision[] {
    const outcome = type === 'acquire' ? outcomeOf(decisions) : 'refused'
    for (const { claim, claim: { owner, cost }, status } of decisions) {
      if (!(owner instanceof KeyOwner)) continue
      if (isForSlots(claim) ? spends(claim, status, outcome) : takesTicket(claim, status, outcome)) owner.held += cost
      if (claim.place.hasTicket && spends(claim, status, outcome)) owner.held = Math.max(0, owner.held - cost)
      if (type === 'release') owner.unconfirmed -= cost
      this.detach(claim)
    }
    return decisions
  }

  /** Books a change that is about to be made. Gives whether it is still to be made. */
  book (claim: Claim, change: Change): boolean {
    if (change.type === 'reset') this.#drop(this.find(claim))
    if (change.type !== 'release') return true
    const { owner } = claim
    // A reset has freed what the old owner held, so its release must not free what was taken since.
    if (!this.#isLive(owner)) return false
    owner.released += change.amount
    owner.unconfirmed += claim.cost
    owner.held = Math.max(0, owner.held - change.amount)
    return true
  }

  close (): void {
    this.#renew = ignore
    for (const owner of this.all.values()) owner.stopRenewing()
  }

  #isLive (owner: Owner): owner is KeyOwner {
    return owner instanceof KeyOwner && !owner.hasEnded
  }

  #open (claim: Claim): KeyOwner {
    const name = keyName(claim)
    const known = this.all.get(name)
    if (known !== undefined) return known
    // V8 links each table that a Map outgrows to the next, so one in old space would keep all later owners alive.
    if (++this.#openedSinceCopy > 4 * this.all.size + 256) {
      this.all = new Map(this.all)
      this.#openedSinceCopy = 0
    }
    const owner = new KeyOwner(this.id, name, claim)
    this.all.set(name, owner)
    this.#keepRenewing(owner)
    return owner
  }

  #keepRenewing (owner: KeyOwner): void {
    owner.stopRenewing = after(owner.leaseMs / RENEWALS_PER_LEASE, () => {
      this.#keepRenewing(owner)
      this.#renew(owner.claim)
    }, { unref: true })
  }

  #drop (owner: KeyOwner | undefined): void {
    if (owner === undefined || owner.hasEnded) return
    owner.hasEnded = true
    owner.stopRenewing()
    this.all.delete(owner.name)
  }
}
