import type { Owner } from '../../algorithms/algorithm.ts'
import { bare, isForSlots, type Claim } from '../claim.ts'

/** What one limiter holds of one key, in leases or in tickets, and how far the store is known to agree. */
export class KeyHolder implements Owner {
  readonly id: string
  readonly leaseMs: number
  /** For the calls that no request makes. */
  claim: Claim
  held = 0
  pending = 0
  /**
   * - `unsent`: the store has been down since this began, so it has no record.
   * - `agreed`: its record is right, but for the calls under way.
   * - `crossed`: calls were under way together, and may have run in another order.
   * - `doubted`: a call failed, so its record may be wrong until a renewal mends it.
   */
  record: 'unsent' | 'agreed' | 'crossed' | 'doubted' = 'unsent'
  /** Renewals that were tried since the store last confirmed a call. */
  retries = 0
  /** It was empty, or its key was reset. The key's next call makes a new owner. */
  isForgotten = false
  #calls = 0

  constructor (id: string, leaseMs: number, claim: Claim) {
    this.id = id
    this.leaseMs = leaseMs
    this.claim = bare(claim, this)
  }

  get isQuiet (): boolean {
    return this.#calls === 0
  }

  /** Those calls advance the key too, so under an outdated rule they would drain a leaky bucket at the wrong pace. */
  follow ({ rule }: Claim): void {
    if (rule !== this.claim.rule) this.claim = { ...this.claim, rule }
  }

  callBegins (amount: number, storeIsDown: boolean): void {
    if (this.record === 'unsent' && !storeIsDown) this.record = 'agreed'
    const mayCross = this.#calls > 0 && isForSlots(this.claim)
    if (this.record === 'agreed' && mayCross) this.record = 'crossed'
    this.#calls++
    this.pending += amount
  }

  /** A renewal makes the record exact only if no other call is under way. Otherwise it must be repeated. */
  renewalBegins (storeIsDown: boolean): void {
    if (this.isQuiet && this.record !== 'unsent') this.record = 'agreed'
    this.callBegins(0, storeIsDown)
    if (this.#calls > 1 && this.record === 'agreed') this.record = 'crossed'
  }

  callEnds (amount: number, confirmed: boolean): void {
    this.#calls--
    this.pending -= amount
    if (confirmed) this.retries = 0
    if (confirmed && this.record === 'unsent') this.record = 'agreed'
    if (!confirmed && this.record !== 'unsent') this.record = 'doubted'
  }

  add (amount: number): void {
    this.held = Math.max(0, this.held + amount)
  }
}
