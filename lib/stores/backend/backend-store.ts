import type { SharedStoreOptions, Store as StoreHandle, StoreBackend } from '../../../types/store.ts'
import { backendSchema, sharedStoreSchema } from '../../options/store-schemas.ts'
import { validate } from '../../options/validate.ts'
import { SharedStore, type RemoteStore } from '../shared-store.ts'
import { BackendDriver } from './driver.ts'

/** Makes a store, with every algorithm, from one atomic read-modify-write. */
export function createStore (backend: StoreBackend, options: SharedStoreOptions = {}): StoreHandle {
  validate(backendSchema, backend, 'createStore backend')
  validate(sharedStoreSchema, options, 'createStore options')
  return new BackendStore(backend, options)
}

class BackendStore extends SharedStore {
  readonly #driver: BackendDriver

  constructor (backend: StoreBackend, options: SharedStoreOptions) {
    super(options)
    this.#driver = new BackendDriver(backend, this.timeoutMs)
  }

  open (): RemoteStore {
    return this.#driver
  }
}
