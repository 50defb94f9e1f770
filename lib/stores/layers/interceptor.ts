import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import type { Claim } from '../claim.ts'
import type { Call, Change, StoreDriver } from '../store.ts'
import type { Decision } from '../decision.ts'
import { Layer } from './layer.ts'

/** Makes the intercepted call on `store`. */
export type Send<Result> = (store: StoreDriver, call: Call | undefined) => MaybePromise<Result>

/** A layer that treats all calls on keys alike. */
export abstract class Interceptor extends Layer {
  /** `key` is the call's first. */
  protected abstract intercept<Result> (key: string, call: Call | undefined, send: Send<Result>): MaybePromise<Result>

  override acquire (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    return this.intercept(claims[0].key, call, (store, call) => store.acquire(claims, call))
  }

  override peek (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    return this.intercept(claims[0].key, call, (store, call) => store.peek(claims, call))
  }

  override adjust (claim: Claim, change: Change, call?: Call): MaybePromise<Decision> {
    return this.intercept(claim.key, call, (store, call) => store.adjust(claim, change, call))
  }

  override update (key: string, names: string[], change: StoreChange, call?: Call): MaybePromise<unknown> {
    return this.intercept(key, call, (store, call) => store.update(key, names, change, call))
  }
}
