import type { RefusalReason } from '../../../types/policy.ts'
import { andThen, ignore } from '../../maybe-async.ts'
import { bare, type Claim } from '../../stores/claim.ts'
import { takeBack, type StoreDriver } from '../../stores/store.ts'
import { after } from '../../timer.ts'
import type { Monitor } from '../monitor.ts'
import type { Policy, PolicyClaim, PolicyVerdict } from '../policy.ts'
import type { Effect, Event } from './events.ts'
import { Scheduler } from './scheduler.ts'
import { makeTrip, type TripHost } from './trip.ts'
import type { Waiter } from './waiter.ts'

/** What a queue needs of the limiter's `Queues`. */
export interface QueueHost extends TripHost {
  readonly store: StoreDriver
  readonly monitor: Monitor
  /** Whether its timers keep the process alive. */
  readonly keepsAlive: boolean
  dispatch (queue: Queue, event: Event): void
  wake (queue: Queue): void
  enqueue (waiter: Waiter, verdicts: readonly PolicyVerdict[]): void
  answer (waiter: Waiter, verdicts: readonly PolicyVerdict[]): void
  answerClosed (waiter: Waiter, verdict: PolicyVerdict): void
  refuse (waiter: Waiter, reason: RefusalReason): void
  discard (waiter: Waiter, verdicts: readonly PolicyVerdict[]): void
}

/** Carries out the effects of one scheduler: its timers, its trips to the store, and what users are told. */
export class Queue {
  readonly name: string
  readonly policy: Policy
  readonly scheduler: Scheduler
  /** It has had requests of more than one tenant. */
  isFair = false
  readonly firstTenant: string | undefined
  readonly #host: QueueHost
  readonly #watched: Claim
  readonly #cancelTimer = { woken: ignore, turnDue: ignore }
  #unwatch: () => void = ignore

  constructor (name: string, claim: PolicyClaim, host: QueueHost) {
    this.name = name
    this.policy = claim.policy
    this.firstTenant = claim.standing.tenant
    this.scheduler = new Scheduler(claim, host.tripTime)
    this.#host = host
    this.#watched = bare(claim)
  }

  perform (effect: Effect): unknown {
    const host = this.#host
    const { policy } = this
    switch (effect.type) {
      case 'watch':
        return (this.#unwatch = host.store.watch(this.#watched, () => host.wake(this)))
      case 'unwatch':
        return this.#unwatch()
      case 'timer':
        this.#cancelTimer[effect.event]()
        return (this.#cancelTimer[effect.event] = this.#after(effect.delayMs, { type: effect.event }))
      case 'deadline':
        return (effect.waiter.cancelDeadline = this.#after(effect.delayMs, { type: 'expired', waiter: effect.waiter }))
      case 'retry':
        policy.adaptive?.limited(this.#watched.key)
        return andThen(makeTrip(policy, effect.waiters, host), replies =>
          host.dispatch(this, { type: 'answered', replies }))
      case 'enqueued':
        return effect.waiter.inContext(() => host.monitor.queued(effect.claim))
      case 'evicted':
        return effect.waiter.inContext(() => host.monitor.waiterEvicted(effect.claim))
      case 'dequeued':
        policy.stats.waitMs += effect.waitedMs
        return effect.waiter.dequeued(policy, effect.waitedMs)
      case 'takeBack':
        return takeBack(host.store, effect.verdicts)
      case 'close':
        return host.answerClosed(effect.waiter, effect.verdict)
      case 'answer':
        effect.waiter.addWait(policy, effect.bookedMs)
        return host.answer(effect.waiter, effect.verdicts)
      case 'move':
        return host.enqueue(effect.waiter, effect.verdicts)
      case 'refuse':
        return host.refuse(effect.waiter, effect.reason)
      case 'discard':
        return host.discard(effect.waiter, effect.verdicts)
    }
  }

  #after (delayMs: number, event: Event): () => void {
    if (delayMs === Infinity) return ignore
    return after(delayMs, () => this.#host.dispatch(this, event), { unref: !this.#host.keepsAlive })
  }
}
