import type { LimiterEvents, PolicyStats } from '../../types/limiter.ts'
import type { Logger } from '../../types/options.ts'
import { attempt } from '../maybe-async.ts'
import { validate } from '../options/validate.ts'
import { callback, oneOf } from '../schema.ts'
import type { Policy, PolicyClaim, PolicyVerdict } from './policy.ts'
import { reasonOf, retryAfterOf } from './result.ts'

type Events = LimiterEvents<unknown>
type Listeners = { [Event in keyof Events]: ReadonlyArray<(details: Events[Event]) => unknown> }

/** Tells users what happens: counters, events and log lines. No line holds a client's key, which may be a secret. */
export class Monitor {
  readonly #logger: Logger | undefined
  readonly #stats = new Map<string, PolicyStats>()
  readonly #warnings = new Set<string>()
  readonly #listeners: Listeners =
    { allowed: [], rejected: [], queued: [], blocked: [], evicted: [], storeDown: [], storeUp: [] }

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

  allowed ({ claim, remaining }: PolicyVerdict, waitedMs: number): void {
    claim.policy.stats.allowed++
    if (this.#listeners.allowed.length > 0) this.emit('allowed', { ...describe(claim), remaining, waitedMs })
  }

  rejected (verdict: PolicyVerdict): void {
    const { claim, claim: { dryRun, policy: { stats } } } = verdict
    const retryAfterMs = retryAfterOf(verdict)
    if (dryRun) stats.dryRunRejected++
    else stats.rejected++
    if (this.#listeners.rejected.length > 0) {
      this.emit('rejected', { ...describe(claim), reason: reasonOf(verdict)!, retryAfterMs, dryRun })
    }
    if (verdict.status === 'locking') this.blocked(claim, retryAfterMs)
  }

  queued (claim: PolicyClaim): void {
    claim.policy.stats.queued++
    this.emit('queued', describe(claim))
  }

  blocked ({ policy, client, dryRun }: PolicyClaim, retryAfterMs: number | undefined): void {
    policy.stats.blocked++
    this.emit('blocked', { policy: policy.name, key: client.key, retryAfterMs, dryRun })
  }

  evicted ({ name, stats }: Policy, key: string, from: 'store' | 'queue'): void {
    stats[from === 'store' ? 'evictedKeys' : 'evictedWaiters']++
    this.emit('evicted', { policy: name, key, from })
  }

  log (level: keyof Logger, details: object, message: string): void {
    this.#logger?.[level](details, `fastify-limiter: ${message}`)
  }

  /** Once for each message. */
  warn (message: string): void {
    if (!this.#warnings.has(message)) this.log('warn', {}, message)
    this.#warnings.add(message)
  }

  emit<Event extends keyof Events> (event: Event, details: Events[Event]): void {
    for (const listener of this.#listeners[event]) {
      attempt(() => listener(details), err => this.log('error', { err }, `a listener of '${event}' failed`))
    }
  }
}

const describe = ({ policy, client, cost }: PolicyClaim): Events['queued'] =>
  ({ policy: policy.name, key: client.key, cost, request: client.request })
