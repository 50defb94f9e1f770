import type { FastifyPluginAsync } from 'fastify'
import fp from 'fastify-plugin'
import { normalizeIP } from './lib/addresses.ts'
import { plugin } from './lib/http/plugin.ts'
import { RateLimitError } from './lib/http/rate-limit-error.ts'
import { createLimiter } from './lib/limiter/create-limiter.ts'
import { createStore } from './lib/stores/backend/backend-store.ts'
import { MemoryStore } from './lib/stores/memory/memory-store.ts'
import { RedisStore } from './lib/stores/redis/redis-store.ts'
import './types/fastify.ts'
import type { PluginOptions } from './types/options.ts'

const limiter: FastifyPluginAsync<PluginOptions> = fp(plugin, { name: 'fastify-limiter', fastify: '5 - 6' })

export default limiter
export { createLimiter, createStore, MemoryStore, normalizeIP, RateLimitError, RedisStore }

export type { RateLimitConfig } from './types/fastify.ts'
export type {
  AcquireOptions, AcquireResult, AdaptReason, Adjustment, CallLimits, ChargeEvent, DecisionEvent, Health, KeyEvent,
  Limiter, LimiterEvent, LimiterEvents, LimiterListener, LimiterOf, ListedKey, ListOptions, Override, OverrideMode,
  OverrideOptions, OverrideTarget, OverrideValues, PeekResult, PerRequest, PolicyInfo, PolicyResult, PolicyStats,
  PolicyUse, PolicyUses, Quota, RequestOption, RequestRateLimit, RequestResult, TryAcquireOptions, Usage
} from './types/limiter.ts'
export type { LimiterOptions, LimiterSettings, Logger, PluginOptions } from './types/options.ts'
export type {
  Anchor, BlockOptions, CalendarPeriod, Duration, Dynamic, Flag, HeaderFormat, Hook, HttpSettings, InlinePolicy, Key,
  LimiterPolicy, MaybePromise, Mode, Numeric, Policy, PolicyName, PolicyNames, PolicyReference, QueueOptions,
  RateLimitChoice, RateLimitItem, RefusalInfo, RefusalReason, SharedSettings, StoreErrorMode
} from './types/policy.ts'
export type {
  MemoryStoreOptions, RedisClient, RedisStoreOptions, SharedStoreOptions, Store, StoreBackend, StoreChange, StoreWrite
} from './types/store.ts'
