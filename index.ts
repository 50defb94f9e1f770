import type { FastifyPluginAsync } from 'fastify'
import fp from 'fastify-plugin'
import { normalizeIP } from './lib/addresses.ts'
import { plugin } from './lib/http/plugin.ts'
import { RateLimitError } from './lib/http/rate-limit-error.ts'
import { createLimiter } from './lib/limiter/limiter.ts'
import { createStore } from './lib/stores/backend-store.ts'
import { MemoryStore } from './lib/stores/memory/memory-store.ts'
import { RedisStore } from './lib/stores/redis/redis-store.ts'
import './types/fastify.ts'
import type { PluginOptions } from './types/options.ts'

const limiter: FastifyPluginAsync<PluginOptions> = fp(plugin, { name: 'fastify-limiter', fastify: '5.x' })

export default limiter
export { createLimiter, createStore, MemoryStore, normalizeIP, RateLimitError, RedisStore }

export type { Store } from './lib/stores/store.ts'
export type { AcquireResult, Limiter, LimiterEvents, PeekResult, PolicyResult, PolicyStats } from './types/limiter.ts'
export type { LimiterOptions, PluginOptions } from './types/options.ts'
export type { Duration, InlinePolicy, LimiterPolicy, Policy, RateLimitChoice, RefusalInfo } from './types/policy.ts'
export type { StoreBackend } from './types/store.ts'
