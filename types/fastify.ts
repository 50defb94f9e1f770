import type { Limiter, RequestRateLimit } from './limiter.ts'
import type { RateLimitChoice } from './policy.ts'

/** What `config.rateLimit` takes. Another entry adds a field here, since it could not declare that option again. */
export interface RouteChoices {
  main: RateLimitChoice
}

/** Fields that code may read on any choice but `false`. The compat entry adds those of @fastify/rate-limit. */
export interface FieldsOfAnyChoice {}

type Readable<Choice> = Choice extends false ? Choice : Choice & Omit<FieldsOfAnyChoice, keyof Choice>

/** The type of a route's `config.rateLimit`. */
export type RateLimitConfig = Readable<RouteChoices[keyof RouteChoices]>

declare module 'fastify' {
  interface FastifyContextConfig {
    rateLimit?: RateLimitConfig
  }

  interface FastifyInstance {
    limiter: Limiter
    /** Chooses the policies of the routes in this scope that choose none themselves. */
    setRateLimit (choice: RateLimitChoice): this
    /** A table of each route with its policies. */
    printRateLimits (): string
  }

  interface FastifyRequest {
    readonly rateLimit: RequestRateLimit
  }
}
