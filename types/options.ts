import type { FastifyRequest } from 'fastify'
import type {
  Duration, Flag, InlinePolicy, LimiterPolicy, Mode, Numeric, Policy, RateLimitChoice, SharedSettings
} from './policy.ts'
import type { RedisClient, Store } from './store.ts'

export interface Logger {
  info: (details: object, message: string) => void
  warn: (details: object, message: string) => void
  error: (details: object, message: string) => void
}

/** The options that the plugin and `createLimiter` share, beside those for every policy. */
export interface LimiterSettings {
  /** For every policy: `'dry-run'` counts but never refuses, and `'off'` does nothing. Default `'enforce'`. */
  mode?: Mode
  /** Short for a `RedisStore` on this client. */
  redis?: RedisClient | null
  /** The most requests that wait at once, over all policies and keys. Default 10,000. */
  maxWaiting?: Numeric
  /** On close, how long those who wait go on being served. Default 0. */
  drainTime?: Duration
  /** Lets `override` change limits while the app runs. Default `false`. */
  overrides?: Flag
}

/** Policy fields at the top level form the default policy. */
export type PluginOptions = InlinePolicy & LimiterSettings & {
  policies?: Readonly<Record<string, Policy>>
  /** Applies to every request, beside the route's own choice. */
  always?: RateLimitChoice
  /** Applies to routes that choose nothing. */
  defaultPolicy?: RateLimitChoice
  /** `false`: the top-level fields form no default policy. */
  global?: Flag
  /** Stands in for `request.ip`: a header that your proxy always sets, or a function. With no address, `request.ip`. */
  clientIp?: string | ((request: FastifyRequest) => string | readonly string[] | null | undefined)
}

export interface LimiterOptions<Request = unknown, Name extends string = string>
  extends SharedSettings<Request>, LimiterSettings {
  // The second part only collects the names. They are optional, since an app may add a policy under a condition.
  policies: Readonly<Record<string, LimiterPolicy<Request>>> & { readonly [Own in Name]?: LimiterPolicy<Request> }
  /** Default `'memory'`. */
  store?: 'memory' | Store
  /** Hears of outages and of listeners that throw. Default: nobody does. */
  logger?: Logger
}
