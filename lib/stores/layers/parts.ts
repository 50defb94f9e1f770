import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import { acquireAcross, inOneGroup, peekAcross } from '../across-groups.ts'
import type { Claim } from '../claim.ts'
import type { Change, StoreDriver } from '../store.ts'
import type { Verdict } from '../verdict.ts'
import { Layer } from './layer.ts'

/** The part for calls that have no key, and for keys whose part is not known yet. */
export const WHOLE = ''

/** Gives each part of a store, such as a master of a Cluster, layers of its own, so that a fault stays there. */
export class Parts extends Layer {
  readonly #partOf: (key: string) => string
  readonly #guard: (part: string) => StoreDriver
  readonly #stores: Map<string, StoreDriver>

  constructor (partOf: (key: string) => string, guard: (part: string) => StoreDriver) {
    super(guard(WHOLE))
    this.#partOf = partOf
    this.#guard = guard
    this.#stores = new Map([[WHOLE, this.inner]])
  }

  override acquire (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    if (!inOneGroup(claims, this.#partOf)) return acquireAcross(this, claims, this.#partOf)
    return this.#storeOf(claims[0].key).acquire(claims)
  }

  override peek (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    if (!inOneGroup(claims, this.#partOf)) return peekAcross(this, claims, this.#partOf)
    return this.#storeOf(claims[0].key).peek(claims)
  }

  override adjust (claim: Claim, change: Change): MaybePromise<Verdict> {
    return this.#storeOf(claim.key).adjust(claim, change)
  }

  override update (key: string, names: string[], change: StoreChange): MaybePromise<unknown> {
    return this.#storeOf(key).update(key, names, change)
  }

  override close (): Promise<unknown> {
    return Promise.all([...this.#stores.values()].map(store => store.close()))
  }

  #storeOf (key: string): StoreDriver {
    const part = this.#partOf(key)
    let store = this.#stores.get(part)
    if (store === undefined) this.#stores.set(part, store = this.#guard(part))
    return store
  }
}
