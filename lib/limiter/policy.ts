import type { PolicyStats } from '../../types/limiter.ts'
import type { Dynamic as DynamicOption, MaybePromise, RefusalReason, StoreErrorMode } from '../../types/policy.ts'
import type { Algorithm, Place } from '../algorithms/algorithm.ts'
import { algorithms } from '../algorithms/registry.ts'
import type { Rule } from '../algorithms/rule.ts'
import { andThen, isPromise } from '../maybe-async.ts'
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

/** The overrides of a key, if it has any. With constant limits they make one rule, which is kept with them. */
type Overrule = Overridden & { rule?: Rule } | undefined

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
  readonly #asksAboutClients: boolean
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
    const priority = options.queue?.priority
    this.#priority = priority && checkedCall(priority, 'queue.priority', name, prioritySchema)
    this.#asksAboutClients = this.#allowList !== undefined || this.#priority !== undefined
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
    if (this.#asksAboutClients || typeof cost !== 'number' || this.#host.overrides?.loading !== undefined) {
      return this.#claimByAsking(client, cost, priority)
    }
    return this.#claimAt(client, cost, priority ?? 0)
  }

  /** For a call that never waits, and so calls none of the queue's functions. */
  claimWithoutWaiting (client: Client, cost: Cost | undefined): MaybePromise<PolicyClaim<this> | undefined> {
    return this.claim(client, cost, 0)
  }

  /** The same demand under today's limits, for a request that has waited. */
  renewed ({ client, cost, priority }: PolicyClaim): MaybePromise<PolicyClaim<this> | undefined> {
    return this.#claimAt(client, cost, priority)
  }

  /** For a call that needs no limits, and so calls none of the policy's functions. */
  claimWithoutRequest (client: Client): PolicyClaim<this> {
    const overridden = this.#overrides?.for(client.storeKey)
    return this.#claimOf(client, this.#rules.withoutRequest(overridden), overridden, 0, 0)
  }

  keyEvicted (key: string): void {
    this.#host.monitor.evicted(this, key, 'store')
  }

  /** The user's functions are called in this order, and none for a client that has turned out exempt. */
  #claimByAsking (client: Client, cost: Cost, priority?: number): MaybePromise<PolicyClaim<this> | undefined> {
    const loading = this.#host.overrides?.loading
    if (loading !== undefined) return loading.then(() => this.claim(client, cost, priority))
    const withDemand = (claim: PolicyClaim<this>): MaybePromise<PolicyClaim<this>> =>
      andThen(typeof cost === 'number' ? cost : this.#costFunction(cost)(client), cost =>
        andThen(priority ?? this.#priority?.(client) ?? 0, priority => ({ ...claim, cost, priority })))
    return andThen(this.#allowList?.(client), isExempt =>
      isExempt ? undefined : andThen(this.#claimAt(client, 0, 0), claim => claim && withDemand(claim)))
  }

  #claimAt (client: Client, cost: number, priority: number): MaybePromise<PolicyClaim<this> | undefined> {
    const overridden = this.#overrides?.for(client.storeKey)
    const rule = overridden?.mode === 'off' ? undefined : this.#ruleFor(client, overridden)
    if (isPromise(rule)) return this.#claimLater(client, rule, overridden, cost, priority)
    return rule && this.#claimOf(client, rule, overridden, cost, priority)
  }

  async #claimLater (
    client: Client, rule: PromiseLike<Rule | undefined>, overridden: Overrule, cost: number, priority: number
  ): Promise<PolicyClaim<this> | undefined> {
    const resolved = await rule
    return resolved && this.#claimOf(client, resolved, overridden, cost, priority)
  }

  #ruleFor (client: Client, overridden: Overrule): MaybePromise<Rule | undefined> {
    const { constant } = this.#rules
    if (constant === undefined) return this.#rules.for(client, overridden)
    if (overridden === undefined) return constant
    overridden.rule ??= this.#rules.withoutRequest(overridden)
    return overridden.rule
  }

  #costFunction (cost: Exclude<Cost, number>): Dynamic<number> {
    if (!this.#costFunctions.has(cost)) this.#costFunctions.set(cost, checkedCall(cost, 'cost', this.name, COST))
    return this.#costFunctions.get(cost)!
  }

  #claimOf (client: Client, rule: Rule, overridden: Overrule, cost: number, priority: number): PolicyClaim<this> {
    const dryRun = overridden?.mode === undefined ? this.#dryRun : overridden.mode === 'dry-run'
    const key = client.storeKey
    return { policy: this, key, rule, cost, dryRun, place: NO_QUEUE, holder: NO_HOLDER, client, priority }
  }
}

const COST = wholeNumber(0)

function monthWarnings (fields: object, path: string): string[] {
  return Object.entries(fields).flatMap(([name, value]) => name === 'block' || name === 'queue'
    ? monthWarnings(value ?? {}, `${path}.${name}`)
    : monthWarning(value, `${path}.${name}`) ?? [])
}
