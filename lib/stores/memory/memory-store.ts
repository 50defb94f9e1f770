import { Store, type MemoryStoreOptions } from '../../../types/store.ts'
import { ignore } from '../../maybe-async.ts'
import { memoryStoreSchema } from '../../options/store-schemas.ts'
import { validate, type Checked } from '../../options/validate.ts'
import { needsOwner } from '../claim.ts'
import { uncounted } from '../decision.ts'
import { Owners } from '../owners.ts'
import type { StoreDriver } from '../store.ts'
import { Clock } from './clock.ts'
import { Counters, DEFAULT_MAX_KEYS } from './counters.ts'

/** Counts in this process, for at most `maxKeys` keys, without a timer. */
export class MemoryStore extends Store {
  readonly #clock = new Clock()
  /** @internal */
  readonly counters: Counters
  /** What `update` keeps, such as overrides. */
  readonly #texts = new Map<string, string>()

  constructor (options: MemoryStoreOptions = {}) {
    super()
    const { maxKeys } = validate<Checked<MemoryStoreOptions>>(memoryStoreSchema, options, 'MemoryStore options')
    this.counters = new Counters(this.#clock, maxKeys ?? DEFAULT_MAX_KEYS, (policy, key) => policy.keyEvicted(key))
  }

  /** The number of keys held, some of which may have expired. */
  get size (): number {
    return this.counters.size
  }

  /** @internal The store's operations, for one limiter. */
  driver (): StoreDriver {
    const { counters } = this
    const owners = new Owners()
    return {
      acquire (claims) {
        if (!claims.some(needsOwner)) return counters.acquire(claims)
        const decisions = counters.acquire(claims.map(owners.attach))
        owners.count(decisions)
        return decisions
      },
      peek: claims => counters.peek(claims.map(owners.lookUp)),
      adjust (asked, change) {
        const claim = owners.before(asked, change)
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
}
