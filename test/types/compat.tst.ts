import Fastify, { type FastifyRequest, type RouteShorthandOptions } from 'fastify'
import limiter, { MemoryStore } from 'fastify-limiter'
import rateLimit, {
  type CreateRateLimitOptions, type errorResponseBuilderContext, fastifyRateLimit, normalizeIP, type RateLimitHook, type RateLimitOptions,
  type RateLimitPluginOptions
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
  expect(app.register).type.not.toBeCallableWith(rateLimit, { max: '1' })
  expect(app.register).type.not.toBeCallableWith(rateLimit, { store: class {} })
  expect(app.register).type.not.toBeCallableWith(limiter, { ban: 2 })
  expect(normalizeIP('::1', 64)).type.toBe<string>()
})

test('a route takes either form', () => {
  expect<{ config: { rateLimit: RateLimitOptions } }>().type.toBeAssignableTo<RouteShorthandOptions>()
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: { ban: 1, groupId: 'otp' } } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: ['api', { algorithm: 'token-bucket', max: 3 }] } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: { ban: 1, max: '1' } } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: true } }, handler)
  app.get('/', { config: { rateLimit: { onExceeded: request => { expect(request).type.toBe<FastifyRequest>() } } } }, handler)
})

test('the decorators', async () => {
  expect(app.setNotFoundHandler).type.toBeCallableWith({ preHandler: app.rateLimit() }, handler)
  expect(app.get).type.toBeCallableWith('/', { onRequest: app.rateLimit(routeOptions) }, handler)

  const options: CreateRateLimitOptions = { max: 1, ban: 0 }
  const result = await app.createRateLimit(options)(request, { increment: false })
  expect(result).type.not.toHaveProperty('remaining')
  if (!result.isAllowed) expect(result.remaining).type.toBe<number>()
})
