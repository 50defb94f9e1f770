import type { Limiter, RequestRateLimit } from './limiter.ts'
import type { RateLimitChoice } from './policy.ts'

declare module 'fastify' {
  interface FastifyContextConfig {
    rateLimit?: RateLimitChoice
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
