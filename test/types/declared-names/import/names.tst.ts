// A program of its own, since the declaration holds for all of it.
import Fastify from 'fastify'
import { createLimiter, type Limiter, type PluginOptions, type PolicyName } from 'fastify-limiter'
import { expect, test } from 'tstyche'

declare module 'fastify-limiter' {
  interface PolicyNames { api: true, login: true }
}

const app = Fastify()
const handler = async () => 'ok'

test('a route takes only declared names', () => {
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: 'api' } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: ['api', { policy: 'login', cost: 2 }, { max: 5 }] } }, handler)
  expect(app.get).type.toBeCallableWith('/', { config: { rateLimit: false } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: 'apii' } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: ['api', 'logn'] } }, handler)
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: { policy: 'logn', cost: 2 } } }, handler)
})

test('so do a scope, the options and a request', () => {
  expect(app.setRateLimit).type.toBeCallableWith('login')
  expect(app.setRateLimit).type.not.toBeCallableWith('logn')
  expect<PluginOptions>().type.toBeAssignableFrom({ always: 'api' } as const)
  expect<PluginOptions>().type.not.toBeAssignableFrom({ always: 'apii' } as const)
  app.get('/', async request => {
    expect(request.rateLimit.settle).type.toBeCallableWith('api', 1)
    expect(request.rateLimit.settle).type.not.toBeCallableWith('apii', 1)
  })
})

test('so does each call of app.limiter', () => {
  const { acquire, peek, charge, pause, list, resetAll, override, clearOverride, overrides } = app.limiter
  expect(acquire).type.toBeCallableWith(['api', { policy: 'login', key: 'all' }], 'key')
  expect(acquire).type.not.toBeCallableWith(['api', { policy: 'logn', key: 'all' }], 'key')
  expect(peek).type.not.toBeCallableWith('apii', 'key')
  expect(charge).type.not.toBeCallableWith('apii', 'key', 1)
  expect(pause).type.not.toBeCallableWith('apii', 'key', 1000)
  expect(override).type.not.toBeCallableWith('apii', { max: 1 })
  for (const call of [list, resetAll, clearOverride, overrides]) {
    expect(call).type.toBeCallableWith('api')
    expect(call).type.not.toBeCallableWith('apii')
  }
})

test('the names that the plugin makes need no declaration', () => {
  expect<PolicyName>().type.toBeAssignableFrom<'default' | 'POST /signup' | '(always)' | '(scope) /api'>()
})

test('createLimiter keeps to its own names', () => {
  const jobs = createLimiter({ policies: { render: { max: 1, timeWindow: 1000 } } })
  expect(jobs.acquire).type.toBeCallableWith('render', 'key')
  expect(jobs.acquire).type.toBeCallableWith('any' as string, 'key')
  expect(jobs).type.toBeAssignableTo<Limiter<unknown>>()
})
