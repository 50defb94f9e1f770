import type { LimiterOf } from '../../types/limiter.ts'
import type { LimiterOptions } from '../../types/options.ts'
import { parseLimiterOptions } from '../options/top-level.ts'
import { pathTo } from '../options/validate.ts'
import { limiterOver } from './api/limiter.ts'
import { Core } from './core.ts'
import { Policy } from './policy.ts'
import { storeFinder } from './stores.ts'

/** A limiter without Fastify: for jobs, WebSocket messages and outgoing calls. */
export function createLimiter<Request = unknown, Name extends string = string> (
  options: LimiterOptions<Request, Name>
): LimiterOf<Request, Name> {
  const { settings, named } = parseLimiterOptions(options)
  const core = new Core(settings, storeFinder(settings), settings.logger)
  const policies = new Map<string, Policy>()
  for (const [name, policy] of named) {
    policies.set(name, new Policy(name, policy, pathTo('options.policies', name), core))
  }
  return limiterOver({ core, policies }) as LimiterOf<Request, Name>
}
