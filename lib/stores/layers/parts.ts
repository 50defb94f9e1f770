// For a store whose parts fail alone, such as the masters of a Cluster.
import type { MaybePromise } from '../../../types/policy.ts'
import { acquireAcross, onOneShard, peekAcross } from '../across-shards.ts'
import type { Claim } from '../claim.ts'
import type { Call, StoreDriver } from '../store.ts'
import type { Decision } from '../decision.ts'
import { Interceptor, type Send } from './interceptor.ts'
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

  override acquire (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    if (onOneShard(claims, ({ key }) => this.#partOf(key))) return this.inner.acquire(claims, call)
    return acquireAcross(this, claims, ({ key }) => this.#partOf(key))
  }

  override peek (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    if (onOneShard(claims, ({ key }) => this.#partOf(key))) return this.inner.peek(claims, call)
    return peekAcross(this, claims, ({ key }) => this.#partOf(key))
  }
}

/** Gives each part layers of its own, so that a fault stays there. The keys of a call must lie in one part. */
export class PerPart extends Interceptor {
  readonly #partOf: PartOf
  readonly #layersFor: (part: string) => StoreDriver
  readonly #stores: Map<string, StoreDriver>

  constructor (partOf: PartOf, layersFor: (part: string) => StoreDriver) {
    super(layersFor(WHOLE))
    this.#partOf = partOf
    this.#layersFor = layersFor
    this.#stores = new Map([[WHOLE, this.inner]])
  }

  override close (): Promise<unknown> {
    return Promise.all([...this.#stores.values()].map(store => store.close()))
  }

  protected intercept<Result> (key: string, call: Call | undefined, send: Send<Result>): MaybePromise<Result> {
    const part = this.#partOf(key)
    let store = this.#stores.get(part)
    if (store === undefined) this.#stores.set(part, store = this.#layersFor(part))
    return send(store, call)
  }
}
