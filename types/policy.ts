import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Store } from './store.ts'
import type { Duration, Flag, MaybePromise, Numeric } from './values.ts'

export type { Duration, Flag, MaybePromise, Numeric }

/**
 * Declare your policies here, and a misspelt name is a type error:
 *
 *     declare module 'fastify-limiter' { interface PolicyNames { api: true, login: true } }
 */
export interface PolicyNames {}

/** The names in `PolicyNames` and those that the plugin makes, such as `'POST /signup'`. Any text if it has none. */
export type PolicyName = keyof PolicyNames extends never
  ? string
  : Extract<keyof PolicyNames, string> | 'default' | `${string} /${string}` | `(${string}`

/** Whose budget is spent. */
export type Key = string | number | bigint

/** A `Date`, milliseconds since 1970, or ISO text. Text without an offset is a time in the policy's `timeZone`. */
export type Anchor = Date | number | string

/** A fixed value, or a function that gives it for each request. A key that was given as a number stays one. */
export type Dynamic<Value, Request = FastifyRequest> =
  | Value
  | ((request: Request, key: string) => MaybePromise<Value>)

export type Mode = 'enforce' | 'dry-run' | 'off'
export type Hook = 'onRequest' | 'preParsing' | 'preValidation' | 'preHandler'
export type HeaderFormat = 'x-ratelimit' | 'draft-6' | 'draft-11' | 'draft-12'
export type StoreErrorMode = 'fallback' | 'allow' | 'reject'
export type CalendarPeriod = 'hour' | 'day' | 'week' | 'month' | 'year'

export type RefusalReason =
  | 'limit'
  | 'cost'
  | 'blocked'
  | 'queue-full'
  | 'queue-timeout'
  | 'queue-evicted'
  | 'closed'
  | 'store-unavailable'

export interface QueueOptions<Request = FastifyRequest> {
  /** The total cost that may wait for one key in one process. 0 means no queue. */
  max: Numeric
  /** Default `'oldest-first'`. */
  order?: 'oldest-first' | 'newest-first'
  /** Default `timeWindow` + 30 s, or 30 s for a policy without a window, and the length of any pause. */
  maxWait?: Duration
  /** Higher goes first, and pushes a lower one out of a full queue. Default 0. */
  priority?: (request: Request, key: string) => MaybePromise<Numeric>
  /** Names the tenant. While requests wait, tenants share the budget by their weights, however much each sends. */
  fairBy?: (request: Request, key: string) => MaybePromise<Key | null | undefined>
  /** The tenant's share, against those of the others. Above 0. Default 1. */
  weight?: Dynamic<Numeric, Request>
}

export interface BlockOptions {
  duration: Duration
  /** Refusals that start a lockout. Default 1. */
  after?: Numeric
  /** Restart the lockout at each further try. */
  extend?: Flag
  /** Each repeated lockout lasts this many times the one before. Default 1. */
  factor?: Numeric
  maxDuration?: Duration
  /** The status while the key is locked out. Default: the policy's. */
  statusCode?: Numeric
}

export interface RefusalInfo {
  statusCode: number
  policy: string
  key: string
  reason: RefusalReason
  max: number
  /** Milliseconds until a retry succeeds, or 0 where no time can be given. */
  ttl: number
  /** `ttl` in words, such as `'1 minute'`. */
  after: string
  /** The key is locked out. */
  ban: boolean
}

/** Settings that the top level gives to every policy, with or without Fastify. */
export interface SharedSettings<Request = FastifyRequest> {
  /** Addresses, CIDR ranges and keys that are not limited, or a function that says so. */
  allowList?: readonly string[] | ((request: Request, key: string) => MaybePromise<boolean>) | null
  /** IPv6 clients that share this many leading bits share a budget. Default 64. */
  ipv6Subnet?: Numeric
  /** What to do while a shared store does not answer. Default `'fallback'`. */
  onStoreError?: StoreErrorMode
}

/** Settings that the top level gives to every policy, and that only HTTP uses. */
export interface HttpSettings {
  /** Whose budget a request spends. Default, and after an empty result: the client's address. */
  keyGenerator?: (request: FastifyRequest) => MaybePromise<string | number | bigint | null | undefined>
  /** Default `'onRequest'`. */
  hook?: Hook
  /** Default 429. */
  statusCode?: Numeric
  /** Default `'x-ratelimit'`. */
  headers?: HeaderFormat | readonly HeaderFormat[] | false
  /** Refuse with `application/problem+json`. */
  problemDetails?: Flag
  /** Runs once per refusal, and may send the reply itself. */
  onRejected?: (request: FastifyRequest, reply: FastifyReply, info: RefusalInfo) => unknown
  /** Gives the body, or the error, that a refusal passes to the error handler. */
  errorResponseBuilder?: (request: FastifyRequest, info: RefusalInfo) => MaybePromise<object | string>
}

interface Fields<Request> {
  /** The limit, in units of cost. A function's fraction is rounded down, and `Infinity` from it means no limit. */
  max: Dynamic<Numeric, Request>
  timeWindow: Dynamic<Duration, Request>
  /** Parts of the window that return their quota one by one. Default 10. */
  segments: Numeric
  /** Tokens gained per `timeWindow`. Default `max`. */
  refill: Dynamic<Numeric, Request>
  /** `'smooth'` (default) refills all the time, `'step'` at the end of each `timeWindow`. */
  refillMode: 'smooth' | 'step'
  /** The total cost that may wait its turn. Default `max`. */
  capacity: Numeric
  /** How long a shared store keeps the slot of a process that has died. Default 30 s. */
  leaseTime: Duration
  /** Each process learns a limit of its own for each key, from `min` (default 1) up to `max`. */
  adaptive: Flag | { min?: Numeric }
  period: CalendarPeriod
  /** An IANA time zone. Default, and where a function gives nothing: `'UTC'`. */
  timeZone: string | ((request: Request, key: string) => MaybePromise<string | null | undefined>)
  /** Periods start on this day and at this time, as those of a subscription do. With none, as the calendar's do. */
  anchor: Anchor | ((request: Request, key: string) => MaybePromise<Anchor | null | undefined>)
  queue: QueueOptions<Request>
  /** The charge is given back after the response if this returns `false`. */
  countWhen: (request: FastifyRequest, reply: FastifyReply) => MaybePromise<boolean>
}

type Field = keyof Fields<unknown>

/** The fields of one algorithm. Those of the others are `never`, so that using one is a type error. */
type Only<Request, Needed extends Field, Allowed extends Field, Inherited extends Field> =
  & Pick<Fields<Request>, Exclude<Needed, Inherited>>
  & Partial<Pick<Fields<Request>, Allowed | Extract<Needed, Inherited>>>
  & { [Foreign in Exclude<Field, Needed | Allowed>]?: never }

type Window = 'max' | 'timeWindow'
type Counted = 'queue' | 'countWhen'

type AlgorithmFields<Request, Inherited extends Field> =
  | { algorithm?: 'fixed-window' } & Only<Request, Window, Counted, Inherited>
  | { algorithm: 'sliding-window' } & Only<Request, Window, Counted | 'segments', Inherited>
  | { algorithm: 'sliding-log' } & Only<Request, Window, Counted, Inherited>
  | { algorithm: 'sliding-counter' } & Only<Request, Window, Counted, Inherited>
  | { algorithm: 'token-bucket' } & Only<Request, Window, Counted | 'refill' | 'refillMode', Inherited>
  | { algorithm: 'leaky-bucket' } & Only<Request, Window, 'capacity', Inherited>
  | { algorithm: 'concurrency' } & Only<Request, 'max', 'queue' | 'leaseTime' | 'adaptive', Inherited>
  | { algorithm: 'calendar-window' } & Only<Request, 'max' | 'period', Counted | 'timeZone' | 'anchor', Inherited>

interface CommonFields<Request> extends SharedSettings<Request> {
  /** What one request spends. Default 1. */
  cost?: Dynamic<Numeric, Request>
  /** Lock a key out after refusals. */
  block?: BlockOptions
  /** Count and report, but never refuse. */
  dryRun?: Flag
}

interface PluginFields extends CommonFields<FastifyRequest>, HttpSettings {
  /** `'memory'`, `'redis'` for the client of @fastify/redis, or a store. Default: the top level's, or `'memory'`. */
  store?: 'memory' | 'redis' | Store
}

/** A named policy of the plugin. */
export type Policy = AlgorithmFields<FastifyRequest, never> & PluginFields

/** A policy written where it is used. It inherits `max` and `timeWindow` from the top level. */
export type InlinePolicy = AlgorithmFields<FastifyRequest, Window> & PluginFields

/** A named policy of `createLimiter`. `Request` is whatever its callers pass as `request`. */
export type LimiterPolicy<Request = unknown> = AlgorithmFields<Request, never> & CommonFields<Request> & {
  /** Default: the limiter's. */
  store?: 'memory' | Store
  countWhen?: never
}

/** A policy by name, perhaps at a cost of its own. */
export type PolicyReference<Request = FastifyRequest, Name extends string = PolicyName> =
  | Name
  | { policy: Name, cost?: Dynamic<Numeric, Request> }

// Fastify infers a route's config, which turns off the check for unknown fields. Since every field of an inline
// policy is optional, `true`, a faulty list and a mix of both forms would else all pass for one.
export type RateLimitItem =
  | PolicyName
  | Exclude<PolicyReference, string> & { [Own in Field | 'algorithm']?: never }
  | InlinePolicy & object & { policy?: never, length?: never }

/** What `config.rateLimit`, `setRateLimit`, `defaultPolicy` and `always` take. */
export type RateLimitChoice = false | RateLimitItem | readonly RateLimitItem[]
