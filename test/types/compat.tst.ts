import Fastify, { type FastifyRequest, type RouteShorthandOptions } from 'fastify'
import limiter, { MemoryStore } from 'fastify-limiter'
import rateLimit, {
  type CreateRateLimitOptions, type errorResponseBuilderContext, fastifyRateLimit, type FastifyRateLimitStore,
  type FastifyRateLimitStoreCtor, normalizeIP, type RateLimitHook, type RateLimitOptions, type RateLimitPluginOptions
} from 'fastify-limiter/compat'
import { Redis } from 'ioredis'
import { expect, test } from 'tstyche'

const app = Fastify()
const handler = async () => 'ok'
declare const request: FastifyRequest
declare const routeOptions: RateLimitOptions

test("the plugin takes that plugin's options, and ours", () => {
  interface AppOptions extends RateLimitPluginOptions { label?: string }
  const options: AppOptions = {
    global: false,
    max: async (_request, key) => key.length,
    timeWindow: '1 minute',
    redis: new Redis(),
    nameSpace: 'app-',
    hook: 'preHandler' satisfies RateLimitHook,
    addHeaders: { 'retry-after': false, 'ratelimit-limit': true },
    errorResponseBuilder: (_request, context: errorResponseBuilderContext) => ({ after: context.after })
  }
  expect(app.register).type.toBeCallableWith(rateLimit, options)
  expect(app.register).type.toBeCallableWith(fastifyRateLimit, { ban: 2, store: new MemoryStore(), policies: { api: { max: 1, timeWindow: 1000 } } })
  expect(app.register).type.not.toBeCallableWith(rateLimit, { max: true })
  expect(app.register).type.not.toBeCallableWith(rateLimit, { store: class {} })
  expect(app.register).type.not.toBeCallableWith(limiter, { ban: 2 })
  expect(normalizeIP('::1', 64)).type.toBe<string>()
})

test('a route takes either form', () => {
  expect<{ config: { rateLimit: RateLimitOptions } }>().type.toBeAssignableTo<RouteShorthandOptions>()
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: { ban: 1, groupId: 'otp' } } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: ['api', { algorithm: 'token-bucket', max: 3 }] } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: { ban: 1, max: true } } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: true } }, handler)
  app.get('/', { config: { rateLimit: { onExceeded: request => { expect(request).type.toBe<FastifyRequest>() } } } }, handler)
})

test("a route's limit can be read as that plugin's", () => {
  app.addHook('onRoute', route => {
    if (!route.config?.rateLimit) return
    expect(route.config.rateLimit).type.toHaveProperty('max')
    expect(route.config.rateLimit).type.toHaveProperty('ban')
    if (typeof route.config.rateLimit.max === 'number') expect(route.config.rateLimit.max).type.toBe<number>()
    route.config.rateLimit.timeWindow = '1 minute'
  })
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: 'api' } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: { policy: 'api', cost: 2 } } }, handler)
})

test('a store class', () => {
  class Counter implements FastifyRateLimitStore {
    incr (_key: string, done: (error: Error | null, result?: { current: number, ttl: number }) => void) { done(null, { current: 1, ttl: 1 }) }
    child () { return this }
  }
  expect(Counter).type.toBeAssignableTo<FastifyRateLimitStoreCtor>()
  expect(app.register).type.toBeCallableWith(rateLimit, { store: Counter, mode: 'dry-run', clientIp: 'x-real-ip' })
  expect(app.register).type.not.toBeCallableWith(limiter, { store: Counter })
})

test('the decorators', async () => {
  expect(app.setNotFoundHandler).type.toBeCallableWith({ preHandler: app.rateLimit() }, handler)
  expect(app.get).type.toBeCallableWith('/', { onRequest: app.rateLimit(routeOptions) }, handler)

  const options: CreateRateLimitOptions = { max: 1, ban: 0 }
  const result = await app.createRateLimit(options)(request, { increment: false })
  expect(result).type.not.toHaveProperty('remaining')
  if (!result.isAllowed) expect(result.remaining).type.toBe<number>()
})
