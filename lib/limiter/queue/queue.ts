import type { RefusalReason } from '../../../types/policy.ts'
import { andThen, ignore } from '../../maybe-async.ts'
import { bare, type Claim } from '../../stores/claim.ts'
import { rollBack, type StoreDriver } from '../../stores/store.ts'
import { after } from '../../timer.ts'
import type { Monitor } from '../monitor.ts'
import type { Policy, PolicyClaim, PolicyDecision } from '../policy.ts'
import type { Effect, Event } from './events.ts'
import { Scheduler } from './scheduler.ts'
import { makeTrip, type TripHost } from './trip.ts'
import type { Waiter } from './waiter.ts'

/** A queue stands still during a policy's async function. One tenant's must not hold the others up for longer. */
const FAIR_RENEWAL_TIMEOUT_MS = 100

/** What a queue needs of the limiter's `Queues`. */
export interface QueueHost extends TripHost {
  readonly store: StoreDriver
  readonly monitor: Monitor
  /** Whether its timers keep the process alive. */
  readonly keepsAlive: boolean
  enqueue (waiter: Waiter, decisions: readonly PolicyDecision[]): void
  answer (waiter: Waiter, decisions: readonly PolicyDecision[]): void
  answerClosed (waiter: Waiter, decision: PolicyDecision): void
  refuse (waiter: Waiter, reason: RefusalReason): void
  discard (waiter: Waiter, decisions: readonly PolicyDecision[]): void
}

/** Where a queue sends its events. */
export interface Dispatcher {
  dispatch (queue: Queue, event: Event): void
  wake (queue: Queue): void
}

/** Carries out the effects of one scheduler: its timers, its trips to the store, and what users are told. */
export class Queue {
  readonly name: string
  readonly policy: Policy
  readonly scheduler: Scheduler
  hasSeveralTenants = false
  readonly firstTenant: string | undefined
  readonly #host: QueueHost
  readonly #dispatcher: Dispatcher
  readonly #watched: Claim
  readonly #cancelTimer = { woken: ignore, turnDue: ignore }
  #unwatch: () => void = ignore

  constructor (name: string, claim: PolicyClaim, host: QueueHost, dispatcher: Dispatcher) {
    this.name = name
    this.policy = claim.policy
    this.firstTenant = claim.standing.tenant
    this.scheduler = new Scheduler(claim, host.tripTime)
    this.#host = host
    this.#dispatcher = dispatcher
    this.#watched = bare(claim)
  }

  perform (effect: Effect): void {
    const host = this.#host
    const { policy } = this
    switch (effect.type) {
      case 'watch':
        this.#unwatch = host.store.watch(this.#watched, () => this.#dispatcher.wake(this))
        return
      case 'unwatch':
        return this.#unwatch()
      case 'timer':
        this.#cancelTimer[effect.event]()
        this.#cancelTimer[effect.event] = this.#after(effect.delayMs, { type: effect.event })
        return
      case 'deadline':
        effect.waiter.cancelDeadline = this.#after(effect.delayMs, { type: 'expired', waiter: effect.waiter })
        return
      case 'retry':
        return this.#retry(effect.waiters)
      case 'enqueued':
        return effect.waiter.inContext(() => host.monitor.queued(effect.claim))
      case 'evicted':
        return effect.waiter.inContext(() => host.monitor.waiterEvicted(effect.claim))
      case 'dequeued':
        policy.stats.waitMs += effect.waitedMs
        return effect.waiter.dequeued(policy, effect.waitedMs)
      case 'rollBack':
        rollBack(host.store, effect.decisions)
        return
      case 'close':
        return host.answerClosed(effect.waiter, effect.decision)
      case 'answer':
        effect.waiter.addWait(policy, effect.bookedMs)
        return host.answer(effect.waiter, effect.decisions)
      case 'move':
        effect.waiter.onDone.add(this.#sendFinished)
        return host.enqueue(effect.waiter, effect.decisions)
      case 'refuse':
        return host.refuse(effect.waiter, effect.reason)
      case 'discard':
        return host.discard(effect.waiter, effect.decisions)
    }
  }

  #retry (waiters: readonly Waiter[]): void {
    this.policy.adaptive?.limited(this.#watched.key)
    const trip = makeTrip(this.policy, waiters, this.#host, this.hasSeveralTenants ? FAIR_RENEWAL_TIMEOUT_MS : Infinity)
    andThen(trip, replies => this.#send({ type: 'answered', replies }))
  }

  #send (event: Event): void {
    this.#dispatcher.dispatch(this, event)
  }

  readonly #sendFinished = (waiter: Waiter): void => this.#send({ type: 'finished', waiter })

  #after (delayMs: number, event: Event): () => void {
    if (delayMs === Infinity) return ignore
    return after(delayMs, () => this.#send(event), { unref: !this.#host.keepsAlive })
  }
}
