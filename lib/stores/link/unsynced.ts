import type { DatedCharge } from '../../algorithms/algorithm.ts'
import type { Lockout } from '../../algorithms/lockout.ts'
import { clamp } from '../../numbers.ts'
import { bare, needsOwner, type Claim } from '../claim.ts'
import type { Entry } from '../decide.ts'
import type { Decision, Synced } from '../decision.ts'
import type { NumberedSync } from '../shared-store.ts'
import { refundOf, type Change, type RefundChange } from '../store.ts'

/** Further refunds of a key join the last. */
const MAX_REFUNDS = 256

const nothingSynced = (): Synced => ({ skewMs: 0, cut: 0, since: 0 })

/** The refund of a fallback's charge first uses up what its sync had no room for, which was never charged. */
export function lessCut (refund: RefundChange): RefundChange {
  const synced = refund.receipt?.synced
  if (synced === undefined || refundOf(refund).at! < synced.since) return refund
  refund = { ...refund, ...synced.restate?.(refund.amount, refund.receipt!) }
  const absorbed = Math.min(refund.amount, synced.cut)
  synced.cut -= absorbed
  return { ...refund, amount: refund.amount - absorbed }
}

/** What the store has yet to hear of one key. For as long as this exists, the replica decides that key. */
export class Unsynced {
  claim: Claim
  /** A change such as a pause comes without a request, so its claim may have another rule than the key. */
  #hasOwnRule = false
  /** How many times each of our admissions counts, which leaves the other processes their shares. */
  readonly weight
  /** The leases or tickets that this process held at first. */
  readonly held
  /** The store may count leases or tickets of ours. */
  hasHeld: boolean
  /** A sync that has been sent. It stays the same until it is answered, so that the store can tell a repeat. */
  sync: NumberedSync | undefined
  /** Resolves once the sync in flight has ended, with the error if it failed. */
  syncing: Promise<Error | undefined> | undefined
  /** Set once a call has been kept waiting in vain, until a sync gets through. */
  overdue: Error | undefined
  /** What the store makes of that sync's charges. */
  sent = nothingSynced()
  /** A token bucket as it was when that sync was made. It alone can tell what refills had repaid of each charge. */
  bucket?: Entry | false

  // The rest is what has happened since that sync was made.
  hasChanged = false
  /** The replica's decisions point to this, and it becomes `sent` when their sync is made. */
  next = nothingSynced()
  /** Only a sum: the replica knows when these charges were made, and which of them time has given back. */
  charged = 0
  hasLockout = false
  readonly doubted = new Set<number>()
  readonly refunds: Array<RefundChange & { readonly batch: number, readonly madeAt: number }> = []
  #overdraft = 0

  constructor (claim: Claim, weight: number) {
    this.claim = bare(claim)
    this.weight = weight
    this.held = claim.owner.held
    this.hasHeld = this.held > 0
  }

  /** Goes by the rule of a request's claim from now on. */
  follow (claim: Claim): void {
    this.claim = bare(claim)
    this.#hasOwnRule = true
  }

  admitted ({ claim: { cost }, status, used }: Decision): void {
    this.charged += cost
    const before = Math.floor(used / this.weight) - cost
    // An overdraft that time has given back must not let this charge pass the limit. A dry run's refusal may.
    this.#overdraft = status === 'fits' ? clamp(before, 0, this.#overdraft) : this.#overdraft + cost
  }

  /** Notes a change that was part of `batch`, and gives the change to make in the replica. */
  changed (change: Change, batch: number, { used }: Entry, now: number): Change {
    if (change.type === 'charge') {
      this.charged += change.amount
      this.#overdraft += change.amount
    }
    if (change.type === 'reset') this.charged = this.#overdraft = 0
    if (change.type === 'release' || change.type === 'reset') this.hasHeld = needsOwner(this.claim)
    // The replica takes the owner's word for what it holds.
    if (change.type === 'release') return { type: 'renew' }
    if (change.type !== 'refund') return change

    const { amount, receipt } = change
    if (!receipt) this.next.at = now
    const isOurs = !receipt || receipt.synced === this.next
    const cancelled = isOurs && batch === 0 ? Math.min(amount, this.charged) : 0
    this.charged -= cancelled
    this.#overdraft = Math.min(this.#overdraft, this.charged)
    if (cancelled < amount) {
      const rest = amount - cancelled + (this.refunds.splice(MAX_REFUNDS - 1)[0]?.amount ?? 0)
      this.refunds.push({ ...change, amount: rest, batch, madeAt: now })
    }
    // The store takes the rest from its own count. Taken from our other charges too, it would count twice.
    const most = this.charged > 0 ? Math.max(0, used - this.charged * this.weight) : Infinity
    return { ...change, amount: cancelled * this.weight + Math.min(most, amount - cancelled) }
  }

  /** Turns all that has happened into a sync, and starts afresh. */
  seal (after: number, held: number, skewMs: number, charges: DatedCharge[], lockout?: Lockout): NumberedSync {
    const since = this.claim.rule.algorithm.endsAtOnce ? charges[0]?.[0] : 0
    this.sent = Object.assign(this.next, { skewMs, since })
    this.next = nothingSynced()
    const refunds = this.refunds.splice(0).map(({ batch, madeAt, ...change }) => {
      const refund = refundOf(lessCut(change))
      return { ...refund, at: refund.at ?? madeAt + skewMs, batch }
    })
    const type = this.#hasOwnRule || this.hasHeld || held > 0 ? 'sync' : 'merge'
    this.sync = { type, after, charges, lockout, doubted: [...this.doubted], refunds, overdraft: this.#overdraft }
    this.hasHeld = held > 0
    this.doubted.clear()
    this.charged = this.#overdraft = 0
    this.hasLockout = this.hasChanged = false
    return this.sync
  }
}
