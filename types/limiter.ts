import type { FastifyRequest } from 'fastify'
import type {
  Anchor, CalendarPeriod, Duration, Dynamic, Key, Mode, Numeric, Policy, PolicyName, RefusalReason
} from './policy.ts'

/** Where one key stands with one policy. */
export interface Quota {
  max: number
  /** What counts against `max` now, in all processes. Above it in an overdraft. */
  used: number
  remaining: number
  /** Milliseconds until the whole quota is back. 0 for concurrency. */
  resetMs: number
}

export interface PolicyResult extends Quota {
  allowed: boolean
  policy: string
  /** 0 when allowed. `undefined` where no wait is known to help: concurrency, or a cost that never fits. */
  retryAfterMs: number | undefined
  reason: RefusalReason | undefined
  /** The store did not answer, so `onStoreError` decided. */
  degraded: boolean
}

/** The result of the policy that refused, or else of the one with the least left. */
export interface AcquireResult extends PolicyResult {
  /**
   * Gives back concurrency slots. Safe to call on any result, and more than once. `{ failed: true }` tells an adaptive
   * limit that the work went wrong. Any other argument is ignored, so it can be passed to `then`.
   */
  release: (outcome?: unknown) => Promise<void>
  /** Corrects this call's charge, up or down. An overdraft delays later calls. */
  settle: (policy: string, actualCost: Numeric) => Promise<void>
}

export interface PeekResult extends Quota {
  /** The total cost that waits for this key in this process. */
  queued: number
  /** What a request of the policy's usual cost would be told now: 0 and `undefined` if it would pass. */
  retryAfterMs: number | undefined
  reason: RefusalReason | undefined
  /** Milliseconds until the key's lockout ends. 0 if it has none. */
  blockedMs: number
  /** The store did not answer, so the figures are this process's estimate. */
  degraded: boolean
}

export interface Usage extends PeekResult {
  policy: string
  key: string
}

/** A field's value, or `'per-request'` where it is a function. */
export type PerRequest<Value> = Value | 'per-request'

/** A policy as it was written, before any override of its limits. Durations are in milliseconds. */
export interface PolicyInfo {
  name: string
  algorithm: NonNullable<Policy['algorithm']>
  /** In force now, for a key that has no override of its own. */
  mode: Mode
  /** `false` where it counts in this process's memory. */
  shared: boolean
  limits: {
    max: PerRequest<number>
    timeWindow?: PerRequest<number>
    refill?: PerRequest<number>
    period?: CalendarPeriod
    /** `'per-request'` where it is a function. */
    timeZone?: string
    anchor?: PerRequest<Anchor>
    capacity?: number
    segments?: number
    cost?: PerRequest<number>
    adaptive?: boolean | { min?: number }
  }
  queue: {
    max: number
    order?: 'oldest-first' | 'newest-first'
    maxWait?: number
    priority?: 'per-request'
    fairBy?: 'per-request'
    weight?: PerRequest<number>
  } | undefined
  block: {
    duration: number
    after?: number
    extend?: boolean
    factor?: number
    maxDuration?: number
    statusCode?: number
  } | undefined
  /** Such as `'GET /items'`. */
  routes: string[]
}

export interface ListOptions {
  /** The most keys to give. Default 100. */
  limit?: number
  /** `true` gives only the keys that are locked out. */
  blocked?: boolean
  /** Only this key, with no scan. It may be in the form that `list` gives. */
  key?: Key
}

export interface ListedKey {
  /** As the store knows it: a long or unusual key is hashed. `reset` takes it either way. */
  key: string
  used: number
  resetMs: number
  blockedMs: number
}

export type OverrideMode = Mode

export interface OverrideValues {
  max?: Numeric
  timeWindow?: Duration
  refill?: Numeric
  /** Multiplies `max` and `refill`, rounding up. */
  scale?: Numeric
  mode?: OverrideMode
}

export interface OverrideTarget {
  /** Default: every key of the policy. */
  key?: Key
}

export interface OverrideOptions extends OverrideTarget {
  /** Default: until it is cleared. */
  duration?: Duration
}

export interface Override {
  policy: string
  /** `undefined` for an override of the whole policy. */
  key: string | undefined
  values: { max?: number, timeWindow?: Duration, refill?: number, scale?: number, mode?: Mode }
  /** In milliseconds since 1970. `undefined` for one that lasts until it is cleared. */
  expiresAt: number | undefined
}

export interface Health {
  store: 'up' | 'down' | 'misconfigured'
  /** How long the answer took, or the wait for it. */
  latencyMs: number
  error: Error | undefined
}

export interface CallLimits {
  /** `Infinity` exempts the client. */
  max?: Numeric
  timeWindow?: Duration
  refill?: Numeric
}

export interface RequestOption<Request = FastifyRequest> {
  /** Passed to the policy's functions. */
  request?: Request
  /** In place of the policy's own fields or functions. Overrides still apply. */
  limits?: CallLimits
}

export interface TryAcquireOptions<Request = FastifyRequest> extends RequestOption<Request> {
  cost?: Numeric
}

export interface AcquireOptions<Request = FastifyRequest> extends TryAcquireOptions<Request> {
  signal?: AbortSignal
  /** In place of the policy's `queue.priority`. Higher goes first. */
  priority?: number
  /** The tenant, in place of the policy's `queue.fairBy`. */
  fairBy?: Key | null
  /** In place of the policy's `queue.weight`. */
  weight?: number
}

export interface KeyEvent {
  policy: string
  key: string
}

export interface ChargeEvent<Request = FastifyRequest> extends KeyEvent {
  cost: number
  request: Request | undefined
}

/** The latest change to a window's count that was no request, in any process: a `settle`, `charge`, refund or sync. */
export interface Adjustment {
  /** The count that it left. */
  readonly used: number
  /** The highest count that a request had reached before it. */
  readonly peak: number
}

export interface DecisionEvent<Request = FastifyRequest> extends ChargeEvent<Request> {
  /** After the decision, in all processes. */
  used: number
  resetMs: number
  /** Only of a fixed or calendar window that has had one. */
  adjusted: Adjustment | undefined
  max: number
  /** In milliseconds, where the algorithm has one. */
  timeWindow: number | undefined
  /** The time in this policy's own queue. */
  waitedMs: number
  dryRun: boolean
  /** The store did not answer, so the figures are this process's estimate. */
  degraded: boolean
}

/** Calls queue in the backend or fail; the limit is tried lower for a moment; the backend has room. */
export type AdaptReason = 'overload' | 'probe' | 'recovery'

export interface LimiterEvents<Request = FastifyRequest> {
  allowed: DecisionEvent<Request> & { remaining: number }
  /** `admitted`: the request went ahead all the same, which it does only in a dry run that no other policy refuses. */
  rejected: DecisionEvent<Request> & { reason: RefusalReason, retryAfterMs: number | undefined, admitted: boolean }
  queued: ChargeEvent<Request>
  /** A lockout began. */
  blocked: KeyEvent & { retryAfterMs: number | undefined, dryRun: boolean }
  /** A full memory store forgot a live key, which it may know by its hash, or a full queue pushed out a waiter. */
  evicted: KeyEvent & { from: 'store' | 'queue' }
  /** An adaptive policy has changed this process's limit for a key. */
  adapted: KeyEvent & { limit: number, reason: AdaptReason }
  storeDown: { error: Error }
  storeUp: { downMs: number }
}

/** Counters since the start, and the gauges `waiting`, `inFlight`, `storeDown` and `limit`, for one process. */
export interface PolicyStats {
  allowed: number
  rejected: number
  dryRunRejected: number
  blocked: number
  queued: number
  waiting: number
  inFlight: number
  /** The total time spent in the queue. */
  waitMs: number
  evictedKeys: number
  evictedWaiters: number
  storeErrors: number
  /** 1 during an outage of the store, and else 0. */
  storeDown: number
  /** What an adaptive policy has learnt, while it has exactly one key. */
  limit?: number
}

/** A policy in a call from code: by name, or with a cost or a key of its own. */
export type PolicyUse<Request = FastifyRequest, Name extends string = PolicyName> =
  | Name
  | { policy: Name, cost?: Dynamic<Numeric, Request>, key?: Key }

export type PolicyUses<Request = FastifyRequest, Name extends string = PolicyName> =
  | PolicyUse<Request, Name>
  | ReadonlyArray<PolicyUse<Request, Name>>

export type LimiterEvent = keyof LimiterEvents

export type LimiterListener<Event extends LimiterEvent, Request = FastifyRequest> =
  (details: LimiterEvents<Request>[Event]) => unknown

export interface Limiter<Request = FastifyRequest, Name extends string = PolicyName> {
  /** Spends all of the policies or none. Waits if one queues or paces. */
  acquire: (policies: PolicyUses<Request, Name>, key: Key, options?: AcquireOptions<Request>) => Promise<AcquireResult>
  /** Like `acquire`, but never waits. */
  tryAcquire: (
    policies: PolicyUses<Request, Name>,
    key: Key,
    options?: TryAcquireOptions<Request>
  ) => Promise<AcquireResult>
  peek: (policy: Name, key: Key, options?: RequestOption<Request>) => Promise<PeekResult>
  /** A `peek` of each policy, in one trip to each store. With a request, the plugin runs the `keyGenerator`s. */
  usage: (policies: PolicyUses<Request, Name>, requestOrKey: Request | Key) => Promise<Usage[]>
  /** Spends `cost` whether or not it fits. */
  charge: (policy: Name, key: Key, cost: Numeric, options?: RequestOption<Request>) => Promise<void>
  /** Gives back `cost` (default 1) of the latest charges. */
  refund: (policy: Name, key: Key, cost?: Numeric, options?: RequestOption<Request>) => Promise<void>
  /** Forgets the key's charges, its lockout and its pause. */
  reset: (policy: Name, key: Key) => Promise<void>
  /** Forgets every key of one policy, or of all. Leases in flight and overrides stay. */
  resetAll: (policy?: Name) => Promise<void>
  block: (policy: Name, key: Key, duration: Duration) => Promise<void>
  /** Nothing starts on the key, in any process, until the pause ends. Waiters keep their places. */
  pause: (policy: Name, key: Key, duration: Duration) => Promise<void>
  /** The keys that have used the most, the heaviest first. */
  list: (policy: Name, options?: ListOptions) => Promise<ListedKey[]>

  /** Changes a limit in all processes, in place of any earlier override of that policy and key. */
  override: (policy: Name, values: OverrideValues, options?: OverrideOptions) => Promise<void>
  clearOverride: (policy: Name, options?: OverrideTarget) => Promise<void>
  /** The overrides of one policy, or of all. */
  overrides: (policy?: Name) => Promise<Override[]>

  on: <Event extends LimiterEvent>(event: Event, listener: LimiterListener<Event, Request>) => Limiter<Request, Name>
  off: <Event extends LimiterEvent>(event: Event, listener: LimiterListener<Event, Request>) => Limiter<Request, Name>
  /** Inline policies too. */
  policies: () => PolicyInfo[]
  stats: () => Record<string, PolicyStats>
  /** Asks the store now. Never rejects. */
  health: () => Promise<Health>
  /** Serves the waiters for `drainTime`, refuses the rest, and stops the timers. Never closes a Redis client. */
  close: () => Promise<void>
}

/** What `createLimiter` gives. It offers its own policy names for completion, and takes any text. */
export type LimiterOf<Request, Name extends string> =
  Limiter<Request, [Name] extends [never] ? string : string extends Name ? string : Name | string & {}>

/** The result of one policy for one request. */
export interface RequestResult extends PolicyResult {
  key: string
  cost: number
}

/** `request.rateLimit`: the result of each policy that has run, under its name. */
export type RequestRateLimit = Readonly<Record<string, RequestResult | undefined>> & {
  /** Corrects this request's charge, up or down. An overdraft delays later requests. */
  settle: (policy: PolicyName, actualCost: Numeric) => Promise<void>
  /** Forgets the charges and the lockout of this request's key. */
  reset: (policy: PolicyName) => Promise<void>
}
