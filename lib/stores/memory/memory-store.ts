import { Store, type MemoryStoreOptions } from '../../../types/store.ts'
import { memoryStoreSchema } from '../../options/store-schemas.ts'
import { validate } from '../../options/validate.ts'
import { Counters, DEFAULT_MAX_KEYS } from './counters.ts'

/** Counts in this process, for at most `maxKeys` keys, without a timer. */
export class MemoryStore extends Store {
  /** @internal */
  readonly counters: Counters

  constructor (options: MemoryStoreOptions = {}) {
    super()
    validate(memoryStoreSchema, options, 'MemoryStore options')
    this.counters = new Counters(options.maxKeys ?? DEFAULT_MAX_KEYS, (policy, key) => policy.keyEvicted(key))
  }

  /** The number of keys held, some of which may have expired. */
  get size (): number {
    return this.counters.size
  }
}
