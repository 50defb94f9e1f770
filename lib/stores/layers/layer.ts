import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import type { StorePolicy, Claim, StoredKey } from '../claim.ts'
import type { Call, Change, StoreDriver } from '../store.ts'
import type { Decision } from '../decision.ts'

/** A store around a store. It passes every call on, so that a layer holds only what it does differently. */
export class Layer implements StoreDriver {
  protected readonly inner: StoreDriver

  constructor (inner: StoreDriver) {
    this.inner = inner
  }

  acquire (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    return this.inner.acquire(claims, call)
  }

  peek (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    return this.inner.peek(claims, call)
  }

  adjust (claim: Claim, change: Change, call?: Call): MaybePromise<Decision> {
    return this.inner.adjust(claim, change, call)
  }

  watch (claim: Claim, wake: () => void): () => void {
    return this.inner.watch(claim, wake)
  }

  keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    return this.inner.keys(policies)
  }

  update (key: string, names: string[], change: StoreChange, call?: Call): MaybePromise<unknown> {
    return this.inner.update(key, names, change, call)
  }

  probe (key?: string, call?: Call): MaybePromise<unknown> {
    return this.inner.probe(key, call)
  }

  close (): MaybePromise<unknown> {
    return this.inner.close()
  }
}
