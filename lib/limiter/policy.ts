import type { PolicyStats } from '../../types/limiter.ts'
import type { Dynamic as DynamicOption, MaybePromise, RefusalReason, StoreErrorMode } from '../../types/policy.ts'
import type { Algorithm, Place } from '../algorithms/algorithm.ts'
import { algorithms } from '../algorithms/registry.ts'
import type { Rule } from '../algorithms/rule.ts'
import { andThen } from '../maybe-async.ts'
import { monthWarning } from '../options/hints.ts'
import { minOf, type PolicyOptions } from '../options/policy-options.ts'
import { wholeNumber } from '../schema.ts'
import { NO_OWNER, NO_QUEUE, type StorePolicy, type Claim } from '../stores/claim.ts'
import { isRefusal, type Decision } from '../stores/decision.ts'
import { AdaptiveLimits } from './adaptive/limits.ts'
import { compileAllowList, type AllowList } from './allow-list.ts'
import type { Client } from './client.ts'
import { checkedCall, type Dynamic } from './dynamic.ts'
import type { Overrides } from './overrides/overrides.ts'
import { WHOLE_POLICY, type Overridden, type OverrideTable } from './overrides/table.ts'
import { PLAIN_STANDING, type Standing } from './queue/order/entry.ts'
import { queueSettingsOf, type QueueSettings } from './queue/settings.ts'
import { Rules, withLearntLimit } from './rules.ts'
import { compileStanding, hasStanding, type GivenStanding, type StandingOf } from './standing.ts'

/** A claim with what stores need not know: its client, and its priority and tenant in a queue. */
export interface PolicyClaim<Own extends Policy = Policy> extends Claim {
  readonly policy: Own
  readonly client: Client
  readonly standing: Standing
  /** `refusal` is the reason to give if the claim does not fit, where that is not simply the limit. */
  readonly place: Place & { readonly refusal?: RefusalReason }
}

/** A store gives each claim back with its decision. */
export type PolicyDecision<Own extends Policy = Policy> = Decision<PolicyClaim<Own>>

/** The decision of one policy, unless that is a dry run. */
export const decisionFor = ({ name }: Policy, decisions: readonly PolicyDecision[]): PolicyDecision | undefined =>
  decisions.find(({ claim }) => claim.policy.name === name && !claim.dryRun)

/** What a policy needs of its limiter. */
export interface PolicyHost {
  readonly overrides: Overrides | undefined
  readonly monitor: {
    statsOf (policy: string): PolicyStats
    keyEvicted (policy: Policy, key: string): void
    adapted (policy: Policy, key: string, limit: number): void
    warn (message: string): void
  }
}

type Cost = DynamicOption<number, unknown>

/** The overrides of a key, if it has any. With constant limits they make one rule, which is kept with them. */
type KeyOverrides = Overridden & { rule?: Rule } | undefined

/** A checked policy, ready to turn requests into claims. */
export class Policy implements StorePolicy {
  readonly name: string
  readonly options: PolicyOptions
  readonly algorithm: Algorithm
  readonly onStoreError: StoreErrorMode
  readonly ipv6Subnet: number
  readonly queue: QueueSettings | undefined
  readonly adaptive: AdaptiveLimits | undefined
  readonly stats: PolicyStats
  readonly #host: PolicyHost
  readonly #rules: Rules
  readonly #overrides: OverrideTable | undefined
  readonly #allowList: AllowList | undefined
  readonly #standingOf: StandingOf
  /** It has an allow list, or a queue with a priority or shares. */
  readonly #hasClientFunctions: boolean
  readonly #cost: Cost
  readonly #dryRun: boolean
  /** The checked form of each cost function: the policy's own, and those of the routes and calls that use it. */
  readonly #costFunctions = new WeakMap<object, Dynamic<number>>()

  /** `path` is where the user wrote the policy. */
  constructor (name: string, options: PolicyOptions, path: string, host: PolicyHost) {
    this.name = name
    this.options = options
    this.algorithm = algorithms[options.algorithm]
    this.onStoreError = options.onStoreError ?? 'fallback'
    this.ipv6Subnet = options.ipv6Subnet ?? 64
    this.queue = queueSettingsOf(this.algorithm, options)
    this.adaptive = options.adaptive
      ? new AdaptiveLimits(minOf(options), (key, limit) => this.#host.monitor.adapted(this, key, limit))
      : undefined
    this.stats = host.monitor.statsOf(name)
    if (options.adaptive) Object.defineProperty(this.stats, 'limit', live(() => this.adaptive!.soleLimit))
    this.#host = host
    this.#rules = new Rules(this, this.algorithm, options)
    this.#overrides = host.overrides?.replica.tableOf(name)
    this.#allowList = compileAllowList(options.allowList, `${path}.allowList`)
    this.#standingOf = compileStanding(options.queue, this)
    this.#hasClientFunctions = this.#allowList !== undefined || hasStanding(options.queue)
    this.#cost = options.cost ?? 1
    this.#dryRun = options.dryRun ?? false
    for (const warning of monthWarnings(options, path)) host.monitor.warn(warning)
  }

  /** Whether it can refuse a client that has no override of its own. */
  get isEnforced (): boolean {
    const mode = this.#overrides?.for(WHOLE_POLICY)?.mode
    return mode === undefined ? !this.#dryRun : mode === 'enforce'
  }

  /** `undefined` for a client that is exempt. `cost` and `given` take the place of the policy's own. */
  claim (client: Client, cost = this.#cost, given?: GivenStanding): MaybePromise<PolicyClaim<this> | undefined> {
    const loading = this.#host.overrides?.loading
    if (loading !== undefined) return this.#claimOnceLoaded(loading, client, cost, given)
    const isPlain = !this.#hasClientFunctions && typeof cost === 'number' && given === undefined
    return isPlain ? this.#claimAtCost(client, cost, PLAIN_STANDING) : this.#claimWithFunctions(client, cost, given)
  }

  /** For a call that never waits, and so calls none of the queue's functions, which may need a request. */
  claimWithoutWaiting (client: Client, cost: Cost | undefined): MaybePromise<PolicyClaim<this> | undefined> {
    return this.claim(client, cost, this.#hasClientFunctions ? PLAIN_STANDING : undefined)
  }

  /** The same client and cost under the limits of the moment, for a request that has waited. */
  renewed ({ client, cost, standing }: PolicyClaim): MaybePromise<PolicyClaim<this> | undefined> {
    return this.#claimAtCost(client, cost, standing)
  }

  /** For a call that needs no limits, and so calls none of the policy's functions. */
  claimWithoutRequest (client: Client): PolicyClaim<this> {
    const overridden = this.#overrides?.for(client.storeKey)
    return this.#claimOf(client, this.#rules.withoutRequest(overridden), overridden, 0, PLAIN_STANDING)
  }

  /** A refusal that is due to a timed override ends with that override, of which the store knows nothing. */
  withOverrideEnd (decision: PolicyDecision): PolicyDecision {
    const { claim: { key, cost }, status, lockout, used, waitMs } = decision
    const overridden = this.#overrides?.for(key)
    const isOverLimit = status === 'never' || (isRefusal(status) && status !== 'closed' && waitMs !== Infinity)
    if (overridden === undefined || !isOverLimit) return decision
    const freeInMs = Math.max(overridden.endsInMs(), lockout?.blockedMs ?? 0, lockout?.pausedMs ?? 0)
    const mayPassAfterwards = this.#dryRun || (overridden.timeWindow ?? overridden.refill) !== undefined ||
      used + cost <= (this.#rules.constant?.max ?? Infinity)
    return mayPassAfterwards && freeInMs < waitMs ? { ...decision, waitMs: freeInMs } : decision
  }

  keyEvicted (key: string): void {
    this.#host.monitor.keyEvicted(this, key)
  }

  warn (message: string): void {
    this.#host.monitor.warn(message)
  }

  #claimOnceLoaded (
    loading: Promise<void>, client: Client, cost: Cost, given: GivenStanding | undefined
  ): Promise<PolicyClaim<this> | undefined> {
    return loading.then(() => this.#claimWithFunctions(client, cost, given))
  }

  /** Calls the user's functions: allow list, limits, cost, standing. It stops once the client turns out exempt. */
  #claimWithFunctions (client: Client, cost: Cost, given?: GivenStanding): MaybePromise<PolicyClaim<this> | undefined> {
    const withCost = (claim: PolicyClaim<this>): MaybePromise<PolicyClaim<this>> =>
      andThen(typeof cost === 'number' ? cost : this.#costFunction(cost)(client), cost =>
        andThen(this.#standingOf(client, given), standing => ({ ...claim, cost, standing })))
    return andThen(this.#allowList?.(client), isExempt => isExempt
      ? undefined
      : andThen(this.#claimAtCost(client, 0, PLAIN_STANDING), claim => claim && withCost(claim)))
  }

  #claimAtCost (client: Client, cost: number, standing: Standing): MaybePromise<PolicyClaim<this> | undefined> {
    const overridden = this.#overrides?.for(client.storeKey)
    const rule = overridden?.mode === 'off' ? undefined : this.#ruleFor(client, overridden)
    if (rule === undefined) return undefined
    if ('then' in rule) return this.#claimLater(client, rule, overridden, cost, standing)
    return this.#claimOf(client, this.#adapted(rule, client), overridden, cost, standing)
  }

  async #claimLater (
    client: Client, rule: PromiseLike<Rule | undefined>, overridden: KeyOverrides, cost: number, standing: Standing
  ): Promise<PolicyClaim<this> | undefined> {
    const resolved = await rule
    return resolved && this.#claimOf(client, this.#adapted(resolved, client), overridden, cost, standing)
  }

  #adapted (rule: Rule, client: Client): Rule {
    return this.adaptive === undefined ? rule : withLearntLimit(rule, this.adaptive.limitOf(client, rule.max))
  }

  #ruleFor (client: Client, overridden: KeyOverrides): MaybePromise<Rule | undefined> {
    const { constant } = this.#rules
    if (constant === undefined) return this.#rules.for(client, overridden)
    if (overridden === undefined) return constant
    overridden.rule ??= this.#rules.withoutRequest(overridden)
    return overridden.rule
  }

  #costFunction (cost: Exclude<Cost, number>): Dynamic<number> {
    if (!this.#costFunctions.has(cost)) this.#costFunctions.set(cost, checkedCall(cost, 'cost', COST, this))
    return this.#costFunctions.get(cost)!
  }

  #claimOf (client: Client, rule: Rule, overridden: KeyOverrides, cost: number, standing: Standing): PolicyClaim<this> {
    const dryRun = overridden?.mode === undefined ? this.#dryRun : overridden.mode === 'dry-run'
    const key = client.storeKey
    return { policy: this, key, rule, cost, dryRun, place: NO_QUEUE, owner: NO_OWNER, client, standing }
  }
}

const COST = wholeNumber(0)

const live = (get: () => unknown): PropertyDescriptor => ({ get, enumerable: true, configurable: true })

function monthWarnings (fields: object, path: string): string[] {
  return Object.entries(fields).flatMap(([name, value]) => name === 'block' || name === 'queue'
    ? monthWarnings(value ?? {}, `${path}.${name}`)
    : monthWarning(value, `${path}.${name}`) ?? [])
}
