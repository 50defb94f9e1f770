import type { MaybePromise } from '../../types/policy.ts'
import type { Store, StoreChange } from '../../types/store.ts'
import { getOrInsert } from '../maps.ts'
import { all } from '../maybe-async.ts'
import type { Cancel } from '../timer.ts'
import { acquireAcross, onOneShard, peekAcross } from './across-shards.ts'
import type { Claim, StoredKey, StorePolicy } from './claim.ts'
import type { Decision } from './decision.ts'
import { Link } from './link/link.ts'
import { MemoryStore } from './memory/memory-store.ts'
import { SharedStore } from './shared-store.ts'
import type { Change, StoreDriver, StoreListener } from './store.ts'

/** All stores of one limiter as one: each claim goes to its policy's store, and all else to the main one. */
export class Router implements StoreDriver {
  readonly #listener
  readonly #drivers = new Map<Store | undefined, StoreDriver>()
  readonly #main

  constructor (main: Store, listener: StoreListener) {
    this.#listener = listener
    this.#main = this.add(main)
  }

  add (store: Store): StoreDriver {
    return getOrInsert(this.#drivers, store, () => {
      if (store instanceof SharedStore) return new Link(store, this.#listener)
      // The compat entry's adapter of a store class is a driver itself.
      return store instanceof MemoryStore ? store.driver() : store as unknown as StoreDriver
    })
  }

  acquire (claims: readonly Claim[]): MaybePromise<Decision[]> {
    return this.#soleDriverOf(claims)?.acquire(claims) ?? acquireAcross(this, claims, this.#driverOf)
  }

  peek (claims: readonly Claim[]): MaybePromise<Decision[]> {
    return this.#soleDriverOf(claims)?.peek(claims) ?? peekAcross(this, claims, this.#driverOf)
  }

  adjust (claim: Claim, change: Change): MaybePromise<Decision> {
    return this.#driverOf(claim).adjust(claim, change)
  }

  watch (claim: Claim, wake: () => void): Cancel {
    return this.#driverOf(claim).watch(claim, wake)
  }

  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    for (const driver of this.#drivers.values()) {
      const own = policies.filter(policy => this.#driverOf({ policy }) === driver)
      if (own.length > 0) yield * driver.keys(own)
    }
  }

  update (names: string[], change: StoreChange): MaybePromise<unknown> {
    return this.#main.update(names, change)
  }

  probe (): MaybePromise<unknown> {
    return all([...this.#drivers.values()].map(driver => driver.probe()))
  }

  close (): MaybePromise<unknown> {
    return all([...this.#drivers.values()].map(driver => driver.close()))
  }

  /** A policy without a store of its own has the main one. */
  readonly #driverOf = ({ policy }: Pick<Claim, 'policy'>): StoreDriver => this.#drivers.get(policy.store) ?? this.#main

  #soleDriverOf (claims: readonly Claim[]): StoreDriver | undefined {
    if (this.#drivers.size === 1) return this.#main
    return onOneShard(claims, this.#driverOf) ? this.#driverOf(claims[0]) : undefined
  }
}
