// A program of its own, since the declaration holds for all of it.
import Fastify from 'fastify'
import 'fastify-limiter'
import { expect, test } from 'tstyche'

declare module 'fastify-limiter' {
  interface PolicyNames { api: true }
}

test('CommonJS can declare its names too', () => {
  expect(Fastify().setRateLimit).type.toBeCallableWith('api')
  expect(Fastify().setRateLimit).type.not.toBeCallableWith('apii')
})
