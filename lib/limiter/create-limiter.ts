import type { LimiterOf } from '../../types/limiter.ts'
import type { LimiterOptions } from '../../types/options.ts'
import { parseLimiterOptions } from '../options/top-level.ts'
import { pathTo } from '../options/validate.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { limiterOver } from './api/limiter.ts'
import { Core } from './core.ts'
import { Policy } from './policy.ts'

/** A limiter without Fastify: for jobs, WebSocket messages and outgoing calls. */
export function createLimiter<Request = unknown, Name extends string = string> (
  options: LimiterOptions<Request, Name>
): LimiterOf<Request, Name> {
  const { settings, named } = parseLimiterOptions(options)
  const core = new Core(settings)
  const policies = new Map<string, Policy>()
  let memory: MemoryStore | undefined
  for (const [name, policy] of named) {
    const store = policy.store === 'memory' ? memory ??= new MemoryStore() : policy.store
    policies.set(name, new Policy(name, { ...policy, store }, pathTo('options.policies', name), core))
  }
  return limiterOver({ core, policies }) as LimiterOf<Request, Name>
}
