import { isIPv6 } from 'node:net'
import type { Dynamic, MaybePromise, Mode, RefusalReason } from '../../types/policy.ts'
import type { Algorithm, Place } from '../algorithms/algorithm.ts'
import { priority, tenant, weight } from '../algorithms/fields.ts'
import { algorithms } from '../algorithms/registry.ts'
import type { Rule } from '../algorithms/rule.ts'
import { andThen } from '../maybe-async.ts'
import { minOf, policyWarnings, type PolicyOptions } from '../options/policy-options.ts'
import { toBoolean, wholeNumber } from '../schema.ts'
import { NO_OWNER, NO_QUEUE, type StorePolicy, type Claim } from '../stores/claim.ts'
import { isRefusal, type Decision } from '../stores/decision.ts'
import type { Router } from '../stores/router.ts'
import { AdaptiveLimits } from './adaptive/limits.ts'
import { compileAllowList } from './allow-list.ts'
import { storeKey, WHOLE_POLICY, type Client } from './client.ts'
import { readerOf } from './dynamic.ts'
import type { Monitor } from './monitor.ts'
import type { Overrides } from './overrides/overrides.ts'
import type { Overridden } from './overrides/replica.ts'
import { queueSettingsOf } from './queue/settings.ts'
import { Rules, withLearntLimit } from './rules.ts'
import type { FindStore } from './stores.ts'

/** What decides a request's place in a queue, beside its time of arrival. */
export interface Standing {
  readonly priority: number
  /** `undefined` where nothing asks for fair shares. Such requests count as the tenant `''`. */
  readonly tenant: string | undefined
  readonly weight: number
}

const PLAIN_STANDING: Standing = { priority: 0, tenant: undefined, weight: 1 }

/** A claim with what stores need not know: its client, and its priority and tenant in a queue. */
export interface PolicyClaim extends Claim {
  readonly policy: Policy
  readonly client: Client
  readonly standing: Standing
  /** `refusal` is the reason to give if the claim does not fit, where that is not simply the limit. */
  readonly place: Place & { readonly refusal?: RefusalReason }
}

/** A store gives each claim back with its decision. */
export type PolicyDecision = Decision<PolicyClaim>

export type Decisions = readonly PolicyDecision[]

/** The decision of one policy, unless that is a dry run. */
export const decisionFor = ({ name }: Policy, decisions: Decisions): PolicyDecision | undefined =>
  decisions.find(({ claim }) => claim.policy.name === name && !claim.dryRun)

/** What a policy needs of its limiter. */
interface PolicyHost {
  readonly mode: Mode
  readonly store: Router
  readonly monitor: Monitor
  readonly overrides: Overrides | undefined
  readonly findStore: FindStore
}

/** What a call from code gives in place of the functions of the policy's `queue`. */
interface GivenStanding {
  readonly priority?: number
  readonly fairBy?: unknown
  readonly weight?: number
}

/** `undefined` for a client that is exempt. */
export type MaybeClaim = MaybePromise<PolicyClaim | undefined>
type Cost = Dynamic<number, unknown>

/** The standing of a call that never waits. It spares the queue's functions, which may need a request. */
export const NOT_WAITING: GivenStanding = {}

/** Dividing by a smaller weight could overflow. */
const SMALLEST_WEIGHT = 1e-12

/** A checked policy, ready to turn requests into claims. */
export class Policy implements StorePolicy {
  readonly name: string
  readonly options: PolicyOptions
  readonly host: PolicyHost
  readonly algorithm: Algorithm
  /** `undefined` for the limiter's own. */
  readonly store
  readonly onStoreError
  readonly queue
  readonly adaptive: AdaptiveLimits | undefined
  readonly stats
  /** Where it applies, such as 'GET /items'. */
  readonly routes = new Set<string>()
  readonly #mode
  readonly #rules
  readonly #allowList
  /** It has no allow list, and no queue with priorities or shares, so that only its limits may be functions. */
  readonly #isPlain
  readonly #read

  /** `path` is where the user wrote the policy. */
  constructor (name: string, options: PolicyOptions, path: string, host: PolicyHost) {
    const { monitor, mode } = host
    const { queue } = options
    this.name = name
    this.options = options
    this.host = host
    this.algorithm = algorithms[options.algorithm]
    this.store = options.store && host.findStore(options.store, path)
    this.onStoreError = options.onStoreError ?? 'fallback'
    this.queue = queueSettingsOf(this.algorithm, options)
    this.stats = monitor.statsOf(name)
    this.#mode = mode === 'enforce' && options.dryRun ? 'dry-run' : mode
    this.#rules = new Rules(name, this.algorithm, options)
    this.#allowList = compileAllowList(options.allowList, `${path}.allowList`, request => this.addressOf(request))
    this.#isPlain = (this.#allowList ?? queue?.priority ?? queue?.fairBy ?? queue?.weight) === undefined
    this.#read = {
      cost: readerOf<number>(name, 'cost', wholeNumber(0)),
      priority: readerOf<number>(name, 'queue.priority', priority),
      tenant: readerOf(name, 'queue.fairBy', tenant),
      weight: readerOf<number>(name, 'queue.weight', weight)
    }
    if (this.store) host.store.add(this.store)
    if (options.adaptive) {
      this.adaptive = new AdaptiveLimits(minOf(options), (key, limit, reason) =>
        monitor.emit('adapted', { policy: name, key, limit, reason }))
      Object.defineProperty(this.stats, 'limit', { get: () => this.adaptive!.soleLimit, enumerable: true })
    }
    for (const warning of policyWarnings(options)) monitor.warn(warning)
  }

  /** For a client that has no override of its own. */
  get mode (): Mode {
    return this.#modeOf(WHOLE_POLICY)
  }

  /** What a request asks of this policy. `cost` and `given` take the place of the policy's own. */
  claim (client: Client, cost = client.options.cost ?? 1, given?: GivenStanding): MaybeClaim {
    try {
      const claim = this.claimOrThrow(client, cost, given)
      return claim && 'then' in claim ? claim.then(undefined, error => this.excuse(error, client.storeKey)) : claim
    } catch (error) {
      return this.excuse(error, client.storeKey)
    }
  }

  /** For a call whose whole purpose is this claim, so that a function's error counts even in a dry run. */
  claimOrThrow (client: Client, cost: Cost, given?: GivenStanding): MaybeClaim {
    const loading = this.host.overrides?.loading
    const isPlain = this.#isPlain && (loading ?? given?.priority ?? given?.weight ?? given?.fairBy) === undefined
    if (isPlain && typeof cost === 'number') return this.claimAt(client, cost, PLAIN_STANDING)
    // The user's functions run in order: allow list, limits, cost, standing. None runs once the client is exempt.
    const exempt = andThen(loading, () => this.#modeOf(client.storeKey) === 'off' || this.#allowList?.(client))
    const limited = andThen(exempt, isExempt =>
      toBoolean(isExempt) ? undefined : this.claimAt(client, 0, PLAIN_STANDING))
    return andThen(limited, claim => claim && andThen(this.#read.cost(cost, client), cost =>
      andThen(this.#standingOf(client, given), standing => ({ ...claim, cost, standing }))))
  }

  /** A claim under the limits of the moment. A request that has waited gets a new one for each retry. */
  claimAt (client: Client, cost: number, standing: Standing): MaybeClaim {
    const overridden = this.#overridden(client.storeKey)
    const mode = overridden?.mode ?? this.#mode
    const rule = mode === 'off' ? undefined : this.#rules.for(client, overridden)
    const claimUnder = (rule: Rule | undefined) => {
      if (rule && this.adaptive) rule = withLearntLimit(rule, this.adaptive.limitOf(client, rule.max))
      return rule && this.#claimOf(client, rule, mode, cost, standing)
    }
    return rule && 'then' in rule ? rule.then(claimUnder) : claimUnder(rule)
  }

  /** For a call that needs no limits, and so calls none of the policy's functions. */
  claimWithoutRequest (client: Client): PolicyClaim {
    const rule = this.#rules.withoutRequest(this.#overridden(client.storeKey))
    return this.#claimOf(client, rule, this.#modeOf(client.storeKey), 0, PLAIN_STANDING)
  }

  /** Throws the error of a user's function again, unless this is a dry run, which must never fail a request. */
  excuse (err: unknown, key = WHOLE_POLICY): undefined {
    if (this.#modeOf(key) === 'enforce') throw err
    this.host.monitor.warnOnceAMinute(`dry run ${this.name}`, { err },
      `a function of policy '${this.name}' failed, so its dry run left the request out`)
  }

  /** A refusal that is due to a timed override ends with that override, of which the store knows nothing. */
  withOverrideEnd (decision: PolicyDecision): PolicyDecision {
    const { claim: { key, cost, client }, status, lockout, used, waitMs } = decision
    const overridden = this.#overridden(key)
    const isOverLimit = status === 'never' || (isRefusal(status) && status !== 'closed' && waitMs !== Infinity)
    if (overridden === undefined || !isOverLimit) return decision
    const { expiresAt = Infinity, whole } = overridden
    const endsInMs = Math.min(expiresAt, whole?.expiresAt ?? Infinity) - this.host.overrides!.replica.now()
    const freeInMs = Math.max(1, endsInMs, lockout?.blockedMs ?? 0, lockout?.pausedMs ?? 0)
    const { max } = client.options
    const mayPassAfterwards = this.#mode !== 'enforce' || (overridden.timeWindow ?? overridden.refill) !== undefined ||
      typeof max !== 'number' || used + cost <= max
    return mayPassAfterwards && freeInMs < waitMs ? { ...decision, waitMs: freeInMs } : decision
  }

  /** Whom the plugin counts a request as. The policies of `createLimiter` cannot tell. */
  identify? (request: unknown): MaybePromise<Client>

  /** The options that hold for a call from code with this request. */
  optionsFor (_request: unknown): PolicyOptions {
    return this.options
  }

  /** The address of a request's client, which an allow list matches. */
  addressOf (request: unknown): unknown {
    return (request as { ip?: unknown }).ip
  }

  /** Whether a key from code is a client's address. 'host:port' may name an upstream, so a port makes it none. */
  readonly isAddress: (key: string) => boolean = isIPv6

  keyEvicted (key: string): void {
    this.host.monitor.keyEvicted(this.name, key, 'memory store')
  }

  #overridden (key: string): Overridden | undefined {
    return this.host.overrides?.replica.find(this.name, key)
  }

  #modeOf (key: string): Mode {
    return this.#overridden(key)?.mode ?? this.#mode
  }

  #standingOf (client: Client, given: GivenStanding | undefined): MaybePromise<Standing> {
    if (given === NOT_WAITING || client.options.queue === undefined) return PLAIN_STANDING
    const { priority = 0, fairBy, weight = 1 } = client.options.queue
    const tenant = given?.fairBy === undefined ? fairBy : given.fairBy
    return andThen(this.#read.priority(given?.priority ?? priority, client), priority =>
      andThen(this.#read.tenant(tenant, client), name =>
        andThen(this.#read.weight(given?.weight ?? weight, client), weight => ({
          priority,
          // A long name is hashed, since a tenant may be remembered after its request has gone.
          tenant: tenant === undefined ? undefined : String(name ?? '') && storeKey(String(name)),
          weight: Math.max(SMALLEST_WEIGHT, weight)
        }))))
  }

  #claimOf (client: Client, rule: Rule, mode: Mode, cost: number, standing: Standing): PolicyClaim {
    const dryRun = mode === 'dry-run'
    const key = client.storeKey
    return { policy: this, key, rule, cost, dryRun, place: NO_QUEUE, owner: NO_OWNER, client, standing }
  }
}
