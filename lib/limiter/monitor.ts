import type { LimiterEvents, PolicyStats } from '../../types/limiter.ts'
import type { Logger } from '../../types/options.ts'
import { attempt } from '../maybe-async.ts'
import { callback, oneOf } from '../options/schema.ts'
import { validate } from '../options/validate.ts'
import { retryAfterOf, type Bid } from './bid.ts'
import type { Policy } from './policy.ts'

type Events = LimiterEvents<unknown>
type Listeners = { [Event in keyof Events]: ReadonlyArray<(details: Events[Event]) => unknown> }

/** Tells users what happens: counters, events and log lines. No line holds a client's key, which may be a secret. */
export class Monitor {
  readonly #logger: Logger | undefined
  readonly #stats = new Map<string, PolicyStats>()
  readonly #listeners: Listeners = { allowed: [], rejected: [], queued: [], blocked: [], evicted: [], storeDown: [], storeUp: [] }
  #warnedOfUnreadableKey = false

  constructor (logger: Logger | undefined) {
    this.#logger = logger
  }

  statsOf (policy: string): PolicyStats {
    if (!this.#stats.has(policy)) {
      this.#stats.set(policy, {
        allowed: 0,
        rejected: 0,
        dryRunRejected: 0,
        blocked: 0,
        queued: 0,
        waiting: 0,
        inFlight: 0,
        waitMs: 0,
        evictedKeys: 0,
        evictedWaiters: 0,
        storeErrors: 0
      })
    }
    return this.#stats.get(policy)!
  }

  snapshot (): Record<string, PolicyStats> {
    return Object.fromEntries([...this.#stats].map(([policy, stats]) => [policy, { ...stats }]))
  }

  listen (event: keyof Events, listener: (details: never) => unknown, listening: boolean): void {
    validate(oneOf(...Object.keys(this.#listeners)), event, 'the event', 'INVALID_ARGUMENT')
    validate(callback, listener, 'the listener', 'INVALID_ARGUMENT')
    const others = (this.#listeners[event] as readonly unknown[]).filter(other => other !== listener)
    Object.assign(this.#listeners, { [event]: listening ? [...others, listener] : others })
  }

  allowed (bid: Bid, waitedMs: number): void {
    bid.policy.stats.allowed++
    if (this.#listeners.allowed.length > 0) this.#emit('allowed', { ...describe(bid), remaining: bid.verdict.remaining, waitedMs })
  }

  rejected (bid: Bid): void {
    const { stats, dryRun } = bid.policy
    if (dryRun) stats.dryRunRejected++
    else stats.rejected++
    if (this.#listeners.rejected.length > 0) this.#emit('rejected', { ...describe(bid), reason: bid.reason!, retryAfterMs: retryAfterOf(bid), dryRun })
    if (bid.verdict.status === 'locking') this.blocked(bid.policy, bid.client.key, retryAfterOf(bid))
  }

  queued (bid: Bid): void {
    bid.policy.stats.queued++
    this.#emit('queued', describe(bid))
  }

  blocked ({ name, stats, dryRun }: Policy, key: string, retryAfterMs: number | undefined): void {
    stats.blocked++
    this.#emit('blocked', { policy: name, key, retryAfterMs, dryRun })
  }

  evicted ({ name, stats }: Policy, key: string, from: 'store' | 'queue'): void {
    stats[from === 'store' ? 'evictedKeys' : 'evictedWaiters']++
    this.#emit('evicted', { policy: name, key, from })
  }

  storeFailed (policies: string[], unreadable: boolean): void {
    for (const policy of policies) this.statsOf(policy).storeErrors++
    if (!unreadable || this.#warnedOfUnreadableKey) return
    this.#warnedOfUnreadableKey = true
    this.#logger?.warn({ policies }, 'fastify-limiter: a key in the store holds something else, so onStoreError decides for it until it is reset')
  }

  storeDown (error: Error): void {
    this.#logger?.error({ err: error }, 'fastify-limiter: the store is down, so onStoreError decides')
    this.#emit('storeDown', { error })
  }

  storeUp (downMs: number): void {
    this.#logger?.info({ downMs }, 'fastify-limiter: the store is up again')
    this.#emit('storeUp', { downMs })
  }

  #emit<Event extends keyof Events> (event: Event, details: Events[Event]): void {
    for (const listener of this.#listeners[event]) {
      attempt(() => listener(details), err => this.#logger?.error({ err }, `fastify-limiter: a listener of '${event}' failed`))
    }
  }
}

const describe = ({ policy, client, cost }: Bid): Events['queued'] => ({ policy: policy.name, key: client.key, cost, request: client.request })
