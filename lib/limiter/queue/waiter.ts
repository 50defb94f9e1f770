import { AsyncResource } from 'node:async_hooks'
import { andThen, ignore, isPromise, mapInOrder } from '../../maybe-async.ts'
import { outcomeOf, takesTicket } from '../../stores/decision.ts'
import type { Cancel } from '../../timer.ts'
import type { Decisions, Policy, PolicyClaim, PolicyDecision, Standing } from '../policy.ts'

/** Arranges for `leave` to be called, perhaps at once, if the caller goes away. Gives a function that ends that. */
export type WhenGone = (leave: () => void) => Cancel

/** Called once. `decisions` is `undefined` if the caller has left. */
export type OnAnswer = (waiter: Waiter, decisions?: Decisions) => void

/** A request that waits. It has spent nothing, and is in the queue of one policy at a time. */
export class Waiter {
  /** Its number among the limiter's waiters. */
  readonly arrival
  /** In earlier queues and at earlier hooks. `maxWait` counts this too. */
  waitedMs: number
  claims: readonly PolicyClaim[]
  /** The latest decision of the policy in whose queue it waits. */
  decision: PolicyDecision
  /** Its place among equals in that queue. */
  sequence = 0
  /** When it joined that queue, and how long the key had been paused in all by then. */
  joinedAt = 0
  earlierPausesMs = 0
  cancelDeadline = ignore
  /** The claims under which it holds tickets in leaky buckets, by the policy's name. */
  readonly tickets = new Map<string, PolicyClaim>()
  /** Its caller has had an answer, or has left. */
  isDone = false
  readonly onAnswer = new Set<OnAnswer>()
  /** Policy functions and listeners may read an AsyncLocalStorage, and a retry starts from a timer or a release. */
  readonly #context = new AsyncResource('fastify-limiter:waiter')
  readonly #waitedMsByPolicy = new Map<string, number>()
  /** Renewals are numbered, since a slow one may end after a later one. */
  #renewals = 0
  #latestKept = 0

  /** `decisions` are those that told it to wait. */
  constructor (arrival: number, decisions: Decisions, waitedMs: number) {
    this.arrival = arrival
    this.waitedMs = waitedMs
    this.claims = decisions.map(({ claim }) => claim)
    this.decision = decisions[0]
    this.keepTickets(decisions)
  }

  get cost (): number {
    return this.decision.claim.cost
  }

  get standing (): Standing {
    return this.decision.claim.standing
  }

  answer (decisions?: Decisions): void {
    if (this.isDone) return
    this.isDone = true
    for (const listener of this.onAnswer) this.inContext(() => listener(this, decisions))
  }

  inContext<Result> (call: () => Result): Result {
    return this.#context.runInAsyncScope(call)
  }

  /**
   * Takes up the limits of the moment. If a policy's function fails, its earlier answer holds. Where one is async,
   * this gives a promise of whether the limits have changed.
   */
  renewClaims (): PromiseLike<boolean | void> | undefined {
    const renewal = ++this.#renewals
    const keep = (claims: PolicyClaim[]): boolean => {
      if (renewal < this.#latestKept) return false
      this.#latestKept = renewal
      const hasChanged = this.claims.some(({ rule }, index) => rule !== claims[index]?.rule)
      this.claims = claims
      return hasChanged
    }
    try {
      const renewed = this.inContext(() => mapInOrder(this.claims, ({ policy, client, cost, standing }) => {
        const { overrides } = policy.host
        // In memory a retry stays synchronous, so that one tick of a fake timer serves all who are due.
        const loading = overrides?.isRemote ? overrides.loading : undefined
        return andThen(loading, () => policy.claimAt(client, cost, standing))
      }))
      if (isPromise(renewed)) return renewed.then(keep, ignore)
      keep(renewed)
    } catch {}
  }

  /** Counts the time from `since` to now as waited for the policy, and gives it. */
  addWait (policy: Policy, since: number): number {
    const waitedMs = Math.max(0, Date.now() - since)
    this.waitedMs += waitedMs
    this.#waitedMsByPolicy.set(policy.name, this.waitedMsFor(policy) + waitedMs)
    return waitedMs
  }

  waitedMsFor ({ name }: Policy): number {
    return this.#waitedMsByPolicy.get(name) ?? 0
  }

  keepTickets (decisions: Decisions): void {
    for (const { claim, status } of decisions) {
      if (takesTicket(claim, status, 'waits')) this.tickets.set(claim.policy.name, claim)
    }
  }

  /** An admission uses up the tickets that it was asked with. */
  spendTickets (decisions: Decisions): void {
    if (outcomeOf(decisions) !== 'admitted') return
    for (const { claim } of decisions) if (claim.place.hasTicket) this.tickets.delete(claim.policy.name)
  }
}
