// For a store whose parts fail alone, such as the masters of a Cluster.
import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import { acquireAcross, inOneGroup, peekAcross } from '../across-groups.ts'
import type { Claim } from '../claim.ts'
import type { Call, Change, StoreDriver } from '../store.ts'
import type { Verdict } from '../verdict.ts'
import { Layer } from './layer.ts'
import { WHOLE } from './outages.ts'

type PartOf = (key: string) => string

/** Splits a request whose keys lie in several parts, so that only the keys of a part that is down fall back. */
export class SplitByPart extends Layer {
  readonly #partOf: PartOf

  constructor (inner: StoreDriver, partOf: PartOf) {
    super(inner)
    this.#partOf = partOf
  }

  override acquire (claims: readonly Claim[], call?: Call): MaybePromise<Verdict[]> {
    if (inOneGroup(claims, this.#partOf)) return this.inner.acquire(claims, call)
    return acquireAcross(this, claims, this.#partOf, call)
  }

  override peek (claims: readonly Claim[], call?: Call): MaybePromise<Verdict[]> {
    if (inOneGroup(claims, this.#partOf)) return this.inner.peek(claims, call)
    return peekAcross(this, claims, this.#partOf, call)
  }
}

/** Gives each part layers of its own, so that a fault stays there. The keys of a call must lie in one part. */
export class PerPart extends Layer {
  readonly #partOf: PartOf
  readonly #layersFor: (part: string) => StoreDriver
  readonly #stores: Map<string, StoreDriver>

  constructor (partOf: PartOf, layersFor: (part: string) => StoreDriver) {
    super(layersFor(WHOLE))
    this.#partOf = partOf
    this.#layersFor = layersFor
    this.#stores = new Map([[WHOLE, this.inner]])
  }

  override acquire (claims: readonly Claim[], call?: Call): MaybePromise<Verdict[]> {
    return this.#storeOf(claims[0].key).acquire(claims, call)
  }

  override peek (claims: readonly Claim[], call?: Call): MaybePromise<Verdict[]> {
    return this.#storeOf(claims[0].key).peek(claims, call)
  }

  override adjust (claim: Claim, change: Change, call?: Call): MaybePromise<Verdict> {
    return this.#storeOf(claim.key).adjust(claim, change, call)
  }

  override update (key: string, names: string[], change: StoreChange, call?: Call): MaybePromise<unknown> {
    return this.#storeOf(key).update(key, names, change, call)
  }

  override close (): Promise<unknown> {
    return Promise.all([...this.#stores.values()].map(store => store.close()))
  }

  #storeOf (key: string): StoreDriver {
    const part = this.#partOf(key)
    let store = this.#stores.get(part)
    if (store === undefined) this.#stores.set(part, store = this.#layersFor(part))
    return store
  }
}
