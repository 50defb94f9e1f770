import { AsyncResource } from 'node:async_hooks'
import type { MaybePromise } from '../../../types/policy.ts'
import { ignore, isPromise, mapInOrder } from '../../maybe-async.ts'
import { outcomeOf, takesTicket } from '../../stores/decision.ts'
import { after } from '../../timer.ts'
import type { Policy, PolicyClaim, PolicyDecision } from '../policy.ts'

/** Arranges for `leave` to be called, perhaps at once, if the caller goes away. Gives a function that ends that. */
export type WhenGone = (leave: () => void) => () => void

/** How long a request has waited. */
export interface WaitTimes {
  /** Also at earlier hooks. `maxWait` counts this. */
  readonly waitedMs: number
  waitedMsFor (policy: Policy): number
}

export interface Caller {
  readonly whenGone: WhenGone
  /** How long it has waited at earlier hooks. */
  readonly waitedMs: number
  /** The claim under today's limits, or `undefined` if its client is exempt by now. */
  renew (claim: PolicyClaim): MaybePromise<PolicyClaim | undefined>
  /** One of these two is called, once. */
  answer (decisions: readonly PolicyDecision[], times: WaitTimes): void
  abandon (): void
}

/** A request that waits. It has spent nothing, and is in the queue of one policy at a time. */
export class Waiter implements WaitTimes {
  /** Its number among the limiter's waiters. */
  readonly arrival: number
  waitedMs: number
  claims: readonly PolicyClaim[]
  /** The decision for which it joined its latest queue. */
  lastDecision: PolicyDecision
  /** Its caller has had an answer, or has left. */
  isDone = false
  cancelDeadline: () => void = ignore
  /** Called once it is done. */
  readonly onDone = new Set<(waiter: Waiter) => void>()
  readonly #caller: Caller
  /** Policy functions and listeners may read an AsyncLocalStorage, and a retry starts from a timer or a release. */
  readonly #context = new AsyncResource('fastify-limiter:waiter')
  readonly #waitedMsByPolicy = new Map<string, number>()
  /** The claims under which it holds tickets in leaky buckets. */
  #tickets: PolicyClaim[] = []
  #stopWatching: () => void = ignore
  #abandonRenewal: () => void = ignore

  /** `decisions` are those that told it to wait. */
  constructor (arrival: number, decisions: readonly PolicyDecision[], caller: Caller) {
    this.arrival = arrival
    this.waitedMs = caller.waitedMs
    this.claims = decisions.map(({ claim }) => claim)
    this.lastDecision = decisions[0]
    this.#caller = caller
    this.keepTickets(decisions)
  }

  /** `onLeave` is called, perhaps at once, if the caller leaves before it has an answer. */
  watchCaller (onLeave: () => void): void {
    this.#stopWatching = this.#caller.whenGone(() => this.#finish(() => {
      onLeave()
      this.#caller.abandon()
    }))
  }

  answer (decisions: readonly PolicyDecision[]): void {
    this.#finish(() => this.inContext(() => this.#caller.answer(decisions, this)))
  }

  inContext<Result> (call: () => Result): Result {
    return this.#context.runInAsyncScope(call)
  }

  /** Gets today's limits. If a policy's function fails or outlasts `timeoutMs`, its earlier answer holds. */
  renewClaims (timeoutMs: number): MaybePromise<void> {
    const keep = (claims: PolicyClaim[]): void => { this.claims = claims }
    try {
      const renewed = this.inContext(() => mapInOrder(this.claims, this.#caller.renew))
      if (!isPromise(renewed)) return keep(renewed)
      return new Promise<void>(resolve => {
        const cancelTimeout = after(timeoutMs, resolve, { unref: true })
        const end = this.#abandonRenewal = () => resolve(cancelTimeout())
        renewed.then(keep, ignore).then(end)
      })
    } catch {}
  }

  /** It has left a queue, which must not go on waiting for a function of this request that never answers. */
  dequeued (policy: Policy, waitedMs: number): void {
    this.addWait(policy, waitedMs)
    this.cancelDeadline()
    this.#abandonRenewal()
  }

  addWait (policy: Policy, waitedMs: number): void {
    this.waitedMs += waitedMs
    this.#waitedMsByPolicy.set(policy.name, this.waitedMsFor(policy) + waitedMs)
  }

  waitedMsFor ({ name }: Policy): number {
    return this.#waitedMsByPolicy.get(name) ?? 0
  }

  hasTicket ({ name }: Policy): boolean {
    return this.#tickets.some(({ policy }) => policy.name === name)
  }

  keepTickets (decisions: readonly PolicyDecision[]): void {
    for (const { claim, status } of decisions) if (takesTicket(claim, status, 'waits')) this.#tickets.push(claim)
  }

  /** An admission uses up the tickets that it was asked with. Gives the same decisions. */
  spendTickets (decisions: readonly PolicyDecision[]): readonly PolicyDecision[] {
    if (this.#tickets.length === 0 || outcomeOf(decisions) !== 'admitted') return decisions
    const spent = decisions.filter(({ claim }) => claim.place.hasTicket).map(({ claim }) => claim.policy.name)
    this.#tickets = this.#tickets.filter(({ policy }) => !spent.includes(policy.name))
    return decisions
  }

  /** Takes out its tickets, for the caller to return, but for one in the bucket of `kept`. */
  takeTickets (kept?: Policy): PolicyClaim[] {
    const taken = this.#tickets.filter(({ policy }) => policy.name !== kept?.name)
    this.#tickets = this.#tickets.filter(ticket => !taken.includes(ticket))
    return taken
  }

  #finish (tellCaller: () => void): void {
    if (this.isDone) return
    this.isDone = true
    this.#stopWatching()
    tellCaller()
    for (const listener of this.onDone) listener(this)
  }
}
