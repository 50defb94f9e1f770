import type { PolicyStats } from '../../types/limiter.ts'
import type { MaybePromise, StoreErrorMode } from '../../types/policy.ts'
import type { Rule } from '../algorithms/algorithm.ts'
import { andThen } from '../maybe-async.ts'
import { toMilliseconds } from '../options/duration.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import type { Budget } from '../stores/store.ts'
import { compileAllowList, type AllowList } from './allow-list.ts'
import { createBid, type Bid, type Client } from './bid.ts'
import { resolve } from './dynamic.ts'
import type { Monitor } from './monitor.ts'
import { compileQueue, type Queue } from './queue.ts'
import { baseRuleOf, withLimits } from './rule.ts'

const DYNAMIC_LIMITS = ['max', 'timeWindow', 'refill'] as const

/** A checked policy, ready to turn requests into bids. */
export class Policy implements Budget {
  readonly name: string
  readonly options: PolicyOptions
  readonly dryRun: boolean
  readonly onStoreError: StoreErrorMode
  readonly ipv6Subnet: number
  readonly queue: Queue | undefined
  readonly stats: PolicyStats
  /** The rule with a stand-in for each limit that is a function. */
  readonly baseRule: Rule
  readonly #dynamic: boolean
  readonly #allowList: AllowList | undefined
  readonly #monitor: Monitor
  /** Requests with equal limits share one rule, which a batch then sends once. */
  #lastRule: Rule

  /** `path` is where the user wrote the policy. */
  constructor (name: string, options: PolicyOptions, path: string, monitor: Monitor) {
    this.name = name
    this.options = options
    this.dryRun = options.dryRun ?? false
    this.onStoreError = options.onStoreError ?? 'fallback'
    this.ipv6Subnet = options.ipv6Subnet ?? 64
    this.queue = compileQueue(options)
    this.baseRule = this.#lastRule = baseRuleOf(options)
    this.#dynamic = DYNAMIC_LIMITS.some(field => typeof options[field] === 'function')
    this.#allowList = compileAllowList(options.allowList, `${path}.allowList`)
    this.#monitor = monitor
    this.stats = monitor.statsOf(name)
  }

  /** `undefined` for a client that is exempt. */
  bid (client: Client, cost = this.options.cost ?? 1): MaybePromise<Bid<this> | undefined> {
    if (this.#allowList === undefined && !this.#dynamic && typeof cost === 'number') return createBid(this, this.baseRule, cost, client)
    return andThen(this.#allowList?.(client), exempt => exempt
      ? undefined
      : andThen(this.ruleFor(client), rule => rule && andThen(resolve(this, 'cost', cost, client), cost => createBid(this, rule, cost, client))))
  }

  /** `undefined` where `max` is `Infinity`. */
  ruleFor (client: Client): MaybePromise<Rule | undefined> {
    if (!this.#dynamic) return this.baseRule
    const { max, timeWindow = this.baseRule.windowMs, refill } = this.options
    return andThen(resolve(this, 'max', max, client), max => max === Infinity
      ? undefined
      : andThen(resolve(this, 'timeWindow', timeWindow, client), timeWindow =>
        andThen(resolve(this, 'refill', refill ?? max, client), refill => this.#ruleWith(max, toMilliseconds(timeWindow), refill))))
  }

  keyEvicted (key: string): void {
    this.#monitor.evicted(this, key, 'store')
  }

  #ruleWith (max: number, windowMs: number, refill: number): Rule {
    const last = this.#lastRule
    if (max !== last.max || windowMs !== last.windowMs || refill !== last.refill) this.#lastRule = withLimits(last, this.options, max, windowMs, refill)
    return this.#lastRule
  }
}
