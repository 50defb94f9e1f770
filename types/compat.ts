// The types of fastify-limiter/compat. Their names are those that users of @fastify/rate-limit import.
import type {
  ContextConfigDefault, FastifyRequest, FastifySchema, preHandlerAsyncHookHandler, RouteGenericInterface, RouteOptions
} from 'fastify'
import './fastify.ts'
import type { PluginOptions } from './options.ts'
import type { Duration, Dynamic, Hook, InlinePolicy, MaybePromise } from './policy.ts'
import type { RedisClient } from './store.ts'

export type RateLimitHook = Hook

export interface FastifyRateLimitOptions {}

type StoreMethod = (
  key: string, callback: (error: Error | null, result?: { current: number, ttl: number }) => void, timeWindow: number,
  max: number
) => void

/** What a `store` class makes. `current` is a key's count, and `ttl` the milliseconds left of its window. */
export interface FastifyRateLimitStore {
  incr (...call: Parameters<StoreMethod>): void
  /** For a check with `increment: false`. */
  read? (...call: Parameters<StoreMethod>): void
  /** For a check with `refund: true`. */
  decr? (...call: Parameters<StoreMethod>): void
  /** Gives the store for a limit that a route or a decorator's call has written. */
  child (routeOptions: RouteOptions & { path: string, prefix: string }): FastifyRateLimitStore
}

export type FastifyRateLimitStoreCtor = new (options: FastifyRateLimitOptions) => FastifyRateLimitStore

export interface errorResponseBuilderContext {
  /** 429, or 403 for a client that is banned. */
  statusCode: number
  ban: boolean
  max: number
  /** Milliseconds until the client may try again. */
  ttl: number
  /** `ttl` in words, such as `'1 minute'`. */
  after: string
}

export type RateLimitListener = (request: FastifyRequest, key: string) => void

type Quota = 'limit' | 'remaining' | 'reset'

/** `false` leaves a header out. */
export type HeaderSwitches = { [Name in `x-ratelimit-${Quota}` | `ratelimit-${Quota}`]?: boolean }

/** What only this entry takes, wherever a limit is written. */
export interface CompatFields {
  /** After this many refusals in one window, the status is 403. */
  ban?: number
  /** In an outage, `true` admits and `false` refuses. Left out, each process counts in its own memory. */
  skipOnError?: boolean
  /** Each refusal starts the wait again. */
  continueExceeding?: boolean
  /** Each refusal doubles the wait. */
  exponentialBackoff?: boolean
  /** On a route: text that is added to each key. */
  groupId?: string
  /** At the top level: makes room for more keys in memory. */
  cache?: number
  /** At the top level: header names without `x-`. */
  enableDraftSpec?: boolean
  /** The headers of a refusal. */
  addHeaders?: HeaderSwitches & { 'retry-after'?: boolean }
  /** The headers of a request that is admitted. */
  addHeadersOnExceeding?: HeaderSwitches
  /** Hears of each request that is admitted. */
  onExceeding?: RateLimitListener
  /** Hears of each refusal. */
  onExceeded?: RateLimitListener
  /** Hears of each refusal with status 403. */
  onBanReach?: RateLimitListener
}

export interface CreateRateLimitOptions extends Pick<CompatFields, 'ban' | 'skipOnError'> {
  /** Default 1000. */
  max?: Dynamic<number>
  /** Default one minute. */
  timeWindow?: Dynamic<Duration>
  /** Keys that are not limited, or a function that says so. */
  allowList?: string[] | ((request: FastifyRequest, key: string) => MaybePromise<boolean>)
  keyGenerator?: (request: FastifyRequest) => MaybePromise<string | number>
  ipv6Subnet?: number
}

export interface RateLimitOptions extends CreateRateLimitOptions, CompatFields {
  hook?: RateLimitHook
  errorResponseBuilder?: (request: FastifyRequest, context: errorResponseBuilderContext) => object
}

export interface RateLimitPluginOptions extends RateLimitOptions {
  /** `false`: only routes with a `config.rateLimit` are limited. */
  global?: boolean
  redis?: RedisClient | null
  /** The prefix of the keys in Redis. */
  nameSpace?: string
  store?: FastifyRateLimitStoreCtor
}

/** A limit written where it is used, with the options of either plugin. */
export type CompatPolicy = InlinePolicy & CompatFields

/** The options of either plugin. */
export type CompatOptions = WithStoreClass<PluginOptions> & CompatFields & Pick<RateLimitPluginOptions, 'nameSpace'>

type WithStoreClass<Options> = {
  [Name in keyof Options]: Name extends 'store' ? Options[Name] | FastifyRateLimitStoreCtor : Options[Name]
}

export interface RateLimitCheckOptions {
  /** `false` only looks. */
  increment?: boolean
  /** `true` gives one request back. */
  refund?: boolean
}

/** `isAllowed` says that the client is exempt. For any other, read `isExceeded`. */
export type RateLimitCheckResult =
  | { isAllowed: true, key: string }
  | {
    isAllowed: false
    key: string
    max: number
    timeWindow: number
    remaining: number
    ttl: number
    ttlInSeconds: number
    isExceeded: boolean
    isBanned: boolean
  }

export type RateLimitCheck = (request: FastifyRequest, options?: RateLimitCheckOptions) => Promise<RateLimitCheckResult>

declare module './fastify.ts' {
  interface RouteChoices {
    compat: CompatPolicy & object & { policy?: never, length?: never }
  }

  interface FieldsOfAnyChoice extends RateLimitOptions {}
}

declare module 'fastify' {
  interface FastifyInstance<RawServer, RawRequest, RawReply, Logger, TypeProvider> {
    /** Makes a hook that limits. Without options, it spends the budget of the top level. */
    rateLimit<
      Route extends RouteGenericInterface = RouteGenericInterface,
      Config = ContextConfigDefault,
      Schema extends FastifySchema = FastifySchema
    > (options?: CompatPolicy):
    preHandlerAsyncHookHandler<RawServer, RawRequest, RawReply, Route, Config, Schema, TypeProvider, Logger>
    /** Makes a function that counts a request, and leaves the answer to its caller. */
    createRateLimit (options?: CompatPolicy): RateLimitCheck
  }
}
