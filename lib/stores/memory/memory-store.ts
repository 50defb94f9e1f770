import { randomUUID } from 'node:crypto'
import { Store, type MemoryStoreOptions } from '../../../types/store.ts'
import type { Owner } from '../../algorithms/algorithm.ts'
import { ignore } from '../../maybe-async.ts'
import { memoryStoreSchema } from '../../options/store-schemas.ts'
import { validate, type Checked } from '../../options/validate.ts'
import { isForSlots, keyName, needsOwner, NO_OWNER, type Claim } from '../claim.ts'
import { uncounted } from '../decision.ts'
import type { StoreDriver } from '../store.ts'
import { Clock } from './clock.ts'
import { Counters, DEFAULT_MAX_KEYS } from './counters.ts'

/**
 * One limiter between two of its resets. Memory loses no lease or ticket and ends with the process, so this owner keeps
 * no count and renews nothing. Only claims point to one that has ended, so it is freed with the last.
 */
interface Epoch extends Owner {
  end?: { readonly resetName: string, readonly next: Epoch }
}

/** Counts in this process, for at most `maxKeys` keys, without a timer. */
export class MemoryStore extends Store {
  readonly #clock = new Clock()
  readonly #counters
  /** What `update` keeps, such as overrides. */
  readonly #texts = new Map<string, string>()

  constructor (options: MemoryStoreOptions = {}) {
    super()
    const { maxKeys } = validate<Checked<MemoryStoreOptions>>(memoryStoreSchema, options, 'MemoryStore options')
    this.#counters = new Counters(this.#clock, maxKeys ?? DEFAULT_MAX_KEYS, (policy, key) => policy.keyEvicted?.(key))
  }

  /** The number of keys held, some of which may have expired. */
  get size (): number {
    return this.#counters.size
  }

  /** @internal The store's operations, for one limiter. */
  driver (): StoreDriver {
    const counters = this.#counters
    let owner: Epoch = { ...NO_OWNER, id: randomUUID(), pending: Infinity, leaseMs: Infinity }
    const owned = (claim: Claim): Claim => ({ ...claim, owner })
    // This owner keeps no total of its releases, so each is taken off its lease here.
    const release = (claim: Claim, amount: number) =>
      counters.adjust(claim, isForSlots(claim) ? { type: 'charge', amount: -amount } : { type: 'release', amount })
    return {
      acquire: claims => counters.acquire(claims.some(needsOwner) ? claims.map(owned) : claims),
      peek: claims => counters.peek(claims.map(owned)),
      adjust (claim, change) {
        const { type } = change
        // What a reset has ended must not free what was taken since.
        if (type === 'release') return wasReset(claim) ? uncounted(claim, 'fits') : release(claim, change.amount)
        if (type === 'reset' && needsOwner(claim)) {
          const next = { ...owner }
          owner.end = { resetName: keyName(claim), next }
          owner = next
        }
        if (type !== 'reset' || !isForSlots(claim)) return counters.adjust(owned(claim), change)
        // Other limiters keep their leases. In a shared store they would restore them, but here nothing is renewed.
        counters.adjust(claim, { type: 'unblock' })
        return release(owned(claim), Infinity)
      },
      watch: (claim, wake) => counters.watch(claim, wake),
      keys: policies => counters.keys(policies),
      update: (names, change) => {
        for (const { key, value } of change(names.map(name => this.#texts.get(name)), this.#clock.now())) {
          if (value === null) this.#texts.delete(key)
          else this.#texts.set(key, value)
        }
      },
      probe: ignore,
      close: ignore
    }
  }
}

function wasReset (claim: Claim): boolean {
  let { end } = claim.owner as Epoch
  while (end !== undefined && end.resetName !== keyName(claim)) end = end.next.end
  return end !== undefined
}
