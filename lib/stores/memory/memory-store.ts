import { Store, type MemoryStoreOptions } from '../../../types/store.ts'
import type { Owner } from '../../algorithms/algorithm.ts'
import { ignore } from '../../maybe-async.ts'
import { memoryStoreSchema } from '../../options/store-schemas.ts'
import { validate, type Checked } from '../../options/validate.ts'
import { isForSlots, keyName, needsOwner, type Claim } from '../claim.ts'
import { uncounted, type Decision } from '../decision.ts'
import { Owners } from '../owners.ts'
import type { Change, StoreDriver } from '../store.ts'
import { Clock } from './clock.ts'
import { Counters, DEFAULT_MAX_KEYS } from './counters.ts'

/** The time between two resets of slots. Only leases point to one that has ended, so it is freed with the last. */
interface Epoch {
  end?: { readonly resetName: string, readonly next: Epoch }
}

/** Memory loses no lease and ends with the process, so this owner keeps no count and renews nothing. */
interface PlainOwner extends Owner {
  readonly epoch?: Epoch
}

/** Counts in this process, for at most `maxKeys` keys, without a timer. */
export class MemoryStore extends Store {
  readonly #clock = new Clock()
  readonly #counters: Counters
  /** What `update` keeps, such as overrides. */
  readonly #texts = new Map<string, string>()
  #epoch: Epoch = {}

  constructor (options: MemoryStoreOptions = {}) {
    super()
    const { maxKeys } = validate<Checked<MemoryStoreOptions>>(memoryStoreSchema, options, 'MemoryStore options')
    this.#counters = new Counters(this.#clock, maxKeys ?? DEFAULT_MAX_KEYS, (policy, key) => policy.keyEvicted(key))
  }

  /** The number of keys held, some of which may have expired. */
  get size (): number {
    return this.#counters.size
  }

  /** @internal The store's operations, for one limiter. */
  driver (): StoreDriver {
    const counters = this.#counters
    // For the waiters of leaky buckets.
    const tickets = new Owners(ignore)
    const owned = (claim: Claim): Claim => {
      const owner: PlainOwner = { id: tickets.id, held: 0, pending: Infinity, leaseMs: Infinity, epoch: this.#epoch }
      return { ...claim, owner }
    }
    const hasTickets = ({ claim, status }: Decision) =>
      !isForSlots(claim) && (status === 'waits' || tickets.find(claim))
    return {
      acquire (claims) {
        if (!claims.some(needsOwner)) return counters.acquire(claims)
        const decisions = counters.acquire(claims.map(owned))
        // Where nobody waits there are no tickets to count, which would add a third to the cost of a leaky bucket.
        if (!decisions.some(hasTickets)) return decisions
        const counted = decisions.map(each =>
          hasTickets(each) ? { ...each, claim: tickets.attach(each.claim) } : each)
        tickets.count(counted)
        return counted
      },
      peek: claims => counters.peek(claims.map(owned)),
      adjust: (asked, change) => {
        const claim = isForSlots(asked) ? this.#beforeSlotChange(asked, change) : tickets.before(asked, change)
        return claim === undefined ? uncounted(asked, 'fits') : counters.adjust(claim, change)
      },
      watch: (claim, wake) => counters.watch(claim, wake),
      keys: policies => counters.keys(policies),
      update: (_key, names, change) => {
        for (const { key, value } of change(names.map(name => this.#texts.get(name)), this.#clock.now())) {
          if (value === null) this.#texts.delete(key)
          else this.#texts.set(key, value)
        }
      },
      probe: ignore,
      close: ignore
    }
  }

  /** Gives nothing for the release of a lease that a reset has ended, which must not free what was taken since. */
  #beforeSlotChange (claim: Claim, { type }: Change): Claim | undefined {
    if (type === 'reset') this.#epoch = (this.#epoch.end = { resetName: keyName(claim), next: {} }).next
    if (type !== 'release') return claim
    for (let end = (claim.owner as PlainOwner).epoch?.end; end !== undefined; end = end.next.end) {
      if (end.resetName === keyName(claim)) return undefined
    }
    return claim
  }
}
