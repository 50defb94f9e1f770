import Fastify from 'fastify'
import limiter, { createLimiter, MemoryStore, type Limiter, type Policy } from 'fastify-limiter'
import { expect, test } from 'tstyche'
import required = require('fastify-limiter')

const app = Fastify()
const api: Policy = { max: 1, timeWindow: 1000 }

test('imports that compile to require', () => {
  expect(app.register).type.toBeCallableWith(limiter, { policies: { api }, store: new MemoryStore() })
  expect(app.register).type.not.toBeCallableWith(limiter, { max: true })
  expect(createLimiter({ policies: {} })).type.toBe<Limiter<unknown>>()
})

test('require gives the plugin, with the other exports on it', () => {
  expect(app.register).type.toBeCallableWith(required, { max: 1, store: new required.MemoryStore() })
  expect(required.createLimiter({ policies: {} })).type.toBe<Limiter<unknown>>()
})

test('Fastify is augmented', () => {
  expect(app.limiter).type.toBe<Limiter>()
  expect(app.get).type.not.toBeCallableWith('/', { config: { rateLimit: true } }, async () => 'ok')
})
