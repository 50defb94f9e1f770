import type { SharedStoreOptions, Store, StoreBackend } from '../../../types/store.ts'
import { backendSchema, sharedStoreSchema } from '../../options/store-schemas.ts'
import { validate, type Checked } from '../../options/validate.ts'
import { SharedStore, type RemoteStore } from '../shared-store.ts'
import { Dispatcher } from './dispatcher.ts'
import { BackendDriver } from './driver.ts'

/** Keeps one update short, and its list of locks too. */
const KEYS_PER_UPDATE = 128

/** Makes a store, with every algorithm, from one atomic read-modify-write. */
export function createStore (backend: StoreBackend, options: SharedStoreOptions = {}): Store {
  validate(backendSchema, backend, 'createStore backend')
  return new BackendStore(backend, validate(sharedStoreSchema, options, 'createStore options'))
}

/** @internal */
export class BackendStore extends SharedStore {
  readonly #dispatcher

  constructor (backend: StoreBackend, options: Checked<SharedStoreOptions>) {
    super(options)
    this.#dispatcher = new Dispatcher(backend, KEYS_PER_UPDATE, this.timeoutMs)
  }

  open (): RemoteStore {
    return new BackendDriver(this.#dispatcher)
  }

  /** The store that another process would have on the same backend. Its updates race with this one's. */
  inAnotherProcess (): BackendStore {
    return new BackendStore(this.#dispatcher.backend, { timeout: this.timeoutMs, fallbackShare: this.fallbackShare })
  }
}
