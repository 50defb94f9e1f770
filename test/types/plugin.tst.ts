import Fastify, { type FastifyReply, type FastifyRequest } from 'fastify'
import limiter, { type Limiter, RateLimitError, type RefusalInfo } from 'fastify-limiter'
import { expect, test } from 'tstyche'

const app = Fastify()
const handler = async () => 'ok'

test('register takes no options, top-level fields, or named policies', () => {
  expect(app.register).type.toBeCallableWith(limiter)
  expect(app.register).type.toBeCallableWith(import('fastify-limiter'), { max: 100, timeWindow: '1 minute', global: false })
  expect(app.register).type.toBeCallableWith(limiter, {
    policies: { api: { algorithm: 'token-bucket', max: 100, refill: 50, timeWindow: 1000 } },
    always: 'api',
    defaultPolicy: false,
    store: 'redis'
  })
  expect(Fastify({ http2: true }).register).type.toBeCallableWith(limiter, { max: 1 })
})

test('register rejects what start-up would', () => {
  expect(app.register).type.not.toBeCallableWith(limiter, { timewindow: 1000 })
  expect(app.register).type.not.toBeCallableWith(limiter, { ban: 2 })
  expect(app.register).type.not.toBeCallableWith(limiter, { store: 'postgres' })
  expect(app.register).type.not.toBeCallableWith(limiter, { policies: { api: { algorithm: 'concurrency', max: 1, timeWindow: 1000 } } })
})

test('the parameters of functions need no annotation', () => {
  app.register(limiter, {
    keyGenerator: request => request.headers.authorization,
    allowList: async (request, key) => request.method === 'OPTIONS' || key.startsWith('internal:'),
    errorResponseBuilder (request, info) {
      expect(request).type.toBe<FastifyRequest>()
      expect(info).type.toBe<RefusalInfo>()
      return { retry: info.after }
    },
    policies: {
      login: {
        max: async (request, key) => request.url.length + key.length,
        timeWindow: () => '1 minute',
        countWhen (_request, reply) {
          expect(reply).type.toBe<FastifyReply>()
          return reply.statusCode === 401
        }
      }
    }
  })
  app.get('/', { config: { rateLimit: [{ policy: 'api', cost: request => request.url.length }, { max: request => request.url.length }] } }, handler)
})

test('config.rateLimit takes a name, a cost, an inline policy, a list or false', () => {
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: 'api' } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: { policy: 'api', cost: 20 } } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: { algorithm: 'sliding-log', max: 3 } } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: ['export', { policy: 'api', cost: 20 }, { max: 1 }] } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: false } }, handler)
})

test('config.rateLimit rejects what start-up would', () => {
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: true } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: [false] } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: { max: 3, segments: 2 } } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: { policy: 'api', max: 3 } } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: ['api', { max: 3, segments: 2 }] } }, handler)
})

test('the instance is decorated', () => {
  expect(app.limiter).type.toBe<Limiter>()
  expect(app.printRateLimits()).type.toBe<string>()
  expect(app.setRateLimit(['api', { max: 1 }]).get).type.toBe<typeof app.get>()
  expect(app.setRateLimit).type.not.toBeCallableWith(undefined)
})

test('the request is decorated', () => {
  app.get('/', async request => {
    expect(request.rateLimit.api?.remaining).type.toBe<number | undefined>()
    expect(request.rateLimit.settle('api', 3)).type.toBe<Promise<void>>()
    expect(request.rateLimit.reset('api')).type.toBe<Promise<void>>()
    expect(request.rateLimit.settle).type.not.toBeCallableWith('api')
  })
})

test('an error handler can tell a refusal', () => {
  app.setErrorHandler(error => {
    if (error instanceof RateLimitError) expect(error.retryAfterMs).type.toBe<number | undefined>()
  })
})
