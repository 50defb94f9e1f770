import type { PolicyStats } from '../../types/limiter.ts'
import type { Dynamic as DynamicOption, MaybePromise, RefusalReason, StoreErrorMode } from '../../types/policy.ts'
import type { Algorithm, Place } from '../algorithms/algorithm.ts'
import { algorithms } from '../algorithms/registry.ts'
import type { Rule } from '../algorithms/rule.ts'
import { andThen } from '../maybe-async.ts'
import { monthWarning } from '../options/hints.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { priority as prioritySchema } from '../options/policy-schemas.ts'
import { wholeNumber } from '../schema.ts'
import { NO_HOLDER, NO_QUEUE, type Budget, type Claim } from '../stores/claim.ts'
import type { Verdict } from '../stores/verdict.ts'
import { compileAllowList, type AllowList } from './allow-list.ts'
import type { Client } from './client.ts'
import { checkedCall, type Dynamic } from './dynamic.ts'
import type { Overrides } from './overrides/overrides.ts'
import { WHOLE_POLICY, type OverrideTable } from './overrides/table.ts'
import { queueSettingsOf, type QueueSettings } from './queue/settings.ts'
import { Rules, type Overridden } from './rules.ts'

/** A claim as the limiter knows it: with its client. */
export interface PolicyClaim<Own extends Policy = Policy> extends Claim {
  readonly policy: Own
  readonly client: Client
  readonly priority: number
  /** `refusal` is the reason to give if the claim does not fit, where that is not simply the limit. */
  readonly place: Place & { readonly refusal?: RefusalReason }
}

/** A store gives each claim back with its verdict. */
export type PolicyVerdict<Own extends Policy = Policy> = Verdict<PolicyClaim<Own>>

/** What a policy needs of its limiter. */
export interface PolicyHost {
  readonly overrides: Overrides | undefined
  readonly monitor: {
    statsOf (policy: string): PolicyStats
    evicted (policy: Policy, key: string, from: 'store'): void
    warn (message: string): void
  }
}

type Cost = DynamicOption<number, unknown>

/** A checked policy, ready to turn requests into claims. */
export class Policy implements Budget {
  readonly name: string
  readonly options: PolicyOptions
  readonly algorithm: Algorithm
  readonly onStoreError: StoreErrorMode
  readonly ipv6Subnet: number
  readonly queue: QueueSettings | undefined
  readonly stats: PolicyStats
  readonly #host: PolicyHost
  readonly #rules: Rules
  readonly #overrides: OverrideTable | undefined
  readonly #allowList: AllowList | undefined
  readonly #priority: Dynamic<number> | undefined
  readonly #cost: Cost
  readonly #dryRun: boolean
  /** Those of the policy itself, and of the routes and calls that use it. */
  readonly #costFunctions = new WeakMap<object, Dynamic<number>>()

  /** `path` is where the user wrote the policy. */
  constructor (name: string, options: PolicyOptions, path: string, host: PolicyHost) {
    this.name = name
    this.options = options
    this.algorithm = algorithms[options.algorithm]
    this.onStoreError = options.onStoreError ?? 'fallback'
    this.ipv6Subnet = options.ipv6Subnet ?? 64
    this.queue = queueSettingsOf(this.algorithm, options)
    this.stats = host.monitor.statsOf(name)
    this.#host = host
    this.#rules = new Rules(name, this.algorithm, options)
    this.#overrides = host.overrides?.replica.tableOf(name)
    this.#allowList = compileAllowList(options.allowList, `${path}.allowList`)
    this.#priority = options.queue?.priority && checkedCall(options.queue.priority, 'queue.priority', name, prioritySchema)
    this.#cost = options.cost ?? 1
    this.#dryRun = options.dryRun ?? false
    for (const warning of monthWarnings(options, path)) host.monitor.warn(warning)
  }

  /** Whether it can refuse a client that has no override of its own. */
  get isEnforced (): boolean {
    const mode = this.#overrides?.for(WHOLE_POLICY)?.mode
    return mode === undefined ? !this.#dryRun : mode === 'enforce'
  }

  /** `undefined` for a client that is exempt. `cost` and `priority` stand in for the policy's own. */
  claim (client: Client, cost = this.#cost, priority?: number): MaybePromise<PolicyClaim<this> | undefined> {
    const rule = this.#rules.constant
    const isPlain = this.#allowList === undefined && this.#priority === undefined && this.#host.overrides?.loading === undefined
    if (isPlain && rule !== undefined && typeof cost === 'number' && this.#overrides?.for(client.storeKey) === undefined) {
      return this.#claimOf(client, rule, cost, priority ?? 0, undefined)
    }
    return this.#claimByFunctions(client, cost, priority)
  }

  /** The same demand under today's limits, for a request that has waited. */
  renewed ({ client, cost, priority }: PolicyClaim): MaybePromise<PolicyClaim<this> | undefined> {
    return this.#withRule(client, (rule, overridden) => this.#claimOf(client, rule, cost, priority, overridden))
  }

  /** For a call that needs no limits, and so calls none of the policy's functions. */
  claimWithoutRequest (client: Client): PolicyClaim<this> {
    const overridden = this.#overrides?.for(client.storeKey)
    return this.#claimOf(client, this.#rules.withoutRequest(overridden), 0, 0, overridden)
  }

  keyEvicted (key: string): void {
    this.#host.monitor.evicted(this, key, 'store')
  }

  #claimByFunctions (client: Client, cost: Cost, priority?: number): MaybePromise<PolicyClaim<this> | undefined> {
    const loading = this.#host.overrides?.loading
    if (loading !== undefined) return loading.then(() => this.#claimByFunctions(client, cost, priority))
    return andThen(this.#allowList?.(client), isExempt => isExempt
      ? undefined
      : this.#withRule(client, (rule, overridden) =>
        andThen(typeof cost === 'number' ? cost : this.#costFunction(cost)(client), cost =>
          andThen(priority ?? this.#priority?.(client) ?? 0, priority => this.#claimOf(client, rule, cost, priority, overridden)))))
  }

  /** Gives `undefined` in place of calling `next` where the client has no limit. */
  #withRule<Result> (
    client: Client, next: (rule: Rule, overridden: Overridden | undefined) => MaybePromise<Result>
  ): MaybePromise<Result | undefined> {
    const overridden = this.#overrides?.for(client.storeKey)
    if (overridden?.mode === 'off') return undefined
    const rule = (overridden === undefined ? this.#rules.constant : undefined) ?? this.#rules.for(client, overridden)
    return andThen(rule, rule => rule && next(rule, overridden))
  }

  #costFunction (cost: Exclude<Cost, number>): Dynamic<number> {
    if (!this.#costFunctions.has(cost)) this.#costFunctions.set(cost, checkedCall(cost, 'cost', this.name, COST))
    return this.#costFunctions.get(cost)!
  }

  #claimOf (client: Client, rule: Rule, cost: number, priority: number, overridden?: Overridden): PolicyClaim<this> {
    const dryRun = overridden?.mode === undefined ? this.#dryRun : overridden.mode === 'dry-run'
    return { policy: this, key: client.storeKey, rule, cost, dryRun, place: NO_QUEUE, holder: NO_HOLDER, client, priority }
  }
}

const COST = wholeNumber(0)

function monthWarnings (fields: object, path: string): string[] {
  return Object.entries(fields).flatMap(([name, value]) => name === 'block' || name === 'queue'
    ? monthWarnings(value ?? {}, `${path}.${name}`)
    : monthWarning(value, `${path}.${name}`) ?? [])
}
