import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import type { Budget, Claim, StoredKey } from '../claim.ts'
import type { Change, StoreDriver } from '../store.ts'
import type { Verdict } from '../verdict.ts'

/** A store around a store. It passes every call on, so that a layer holds only what it does differently. */
export class Layer<Inner extends StoreDriver = StoreDriver> implements StoreDriver {
  protected readonly inner: Inner

  constructor (inner: Inner) {
    this.inner = inner
  }

  acquire (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.inner.acquire(claims)
  }

  peek (claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.inner.peek(claims)
  }

  adjust (claim: Claim, change: Change): MaybePromise<Verdict> {
    return this.inner.adjust(claim, change)
  }

  watch (claim: Claim, wake: () => void): () => void {
    return this.inner.watch(claim, wake)
  }

  keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    return this.inner.keys(policies)
  }

  update (key: string, names: string[], change: StoreChange): MaybePromise<unknown> {
    return this.inner.update(key, names, change)
  }

  probe (key?: string): MaybePromise<unknown> {
    return this.inner.probe(key)
  }

  close (): MaybePromise<unknown> {
    return this.inner.close()
  }
}
