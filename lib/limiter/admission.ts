import type { MaybePromise } from '../../types/policy.ts'
import { all, andThen, ignore } from '../maybe-async.ts'
import type { StoreDriver } from '../stores/store.ts'
import { Charge, isLease, withFigures, type Grant } from './grant.ts'
import type { Policy, PolicyVerdict } from './policy.ts'

/** The answer to a request: a verdict for each policy, and a refusal or else the grants. */
export class Admission<Own extends Policy = Policy> {
  /** The verdict that answers for a refused request: that with the longest wait. */
  readonly refusal: PolicyVerdict<Own> | undefined
  /** At this hook and all earlier ones. */
  readonly waitedMs: number
  readonly #store: StoreDriver
  #verdicts: ReadonlyArray<PolicyVerdict<Own>>
  /** In the order of the verdicts. Most charges are never touched again, so their grants are made on demand. */
  #grants: Array<Grant | undefined> | undefined

  constructor (
    store: StoreDriver,
    verdicts: ReadonlyArray<PolicyVerdict<Own>>,
    refusal: PolicyVerdict<Own> | undefined,
    grants: Array<Grant | undefined> | undefined,
    waitedMs: number
  ) {
    this.waitedMs = waitedMs
    this.refusal = refusal
    this.#store = store
    this.#verdicts = verdicts
    this.#grants = grants
  }

  /** With the figures after any correction. */
  get verdicts (): ReadonlyArray<PolicyVerdict<Own>> {
    return this.#verdicts
  }

  /** `undefined` for a policy that exempts the client. */
  indexOf (policy: string): number | undefined {
    const index = this.#verdicts.findIndex(({ claim }) => claim.policy.name === policy)
    return index < 0 ? undefined : index
  }

  costAt (index: number): number {
    return this.#grants?.[index]?.cost ?? this.#verdicts[index].claim.cost
  }

  /** `undefined` for a policy that has charged nothing. */
  grantAt (index: number): Grant | undefined {
    const grants = this.#grants ??= []
    const verdict = this.#verdicts[index]
    if (this.refusal === undefined && verdict.status === 'fits') grants[index] ??= new Charge(this.#store, verdict)
    return grants[index]
  }

  settle (index: number, actualCost: number): MaybePromise<void> {
    const grant = this.grantAt(index)
    return grant && andThen(grant.settle(actualCost), () => this.#takeFigures(index, grant.verdict))
  }

  /** Forgets the charges and the lockout of the key. It never rejects: a failure has been counted and logged. */
  reset (index: number): MaybePromise<void> {
    // Its own charge is gone with the rest, so a later refund of it would be taken from others.
    this.grantAt(index)?.forget()
    const reset = this.#store.adjust(this.#verdicts[index].claim, { type: 'reset' })
    const done = andThen(reset, after => this.#takeFigures(index, after as PolicyVerdict))
    return done && done.then(undefined, ignore)
  }

  /** Gives back the leases. */
  release (failed: boolean): MaybePromise<unknown> {
    return all<unknown>(this.#verdicts.map((verdict, at) => isLease(verdict) && this.#grants?.[at]?.giveBack(failed)))
  }

  /** Gives back everything, for a request that does not go ahead after all. */
  cancel (): MaybePromise<unknown> {
    return all(this.#verdicts.map((_, index) => this.grantAt(index)?.giveBack(true)))
  }

  #takeFigures (index: number, after: PolicyVerdict): void {
    this.#verdicts = this.#verdicts.with(index, withFigures(this.#verdicts[index], after) as PolicyVerdict<Own>)
  }
}
