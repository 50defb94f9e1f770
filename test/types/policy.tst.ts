import type { FastifyRequest } from 'fastify'
import type { InlinePolicy, LimiterPolicy, PluginOptions, Policy } from 'fastify-limiter'
import { expect, test } from 'tstyche'

const window = { max: 10, timeWindow: '1 minute' } as const

test('each algorithm takes its own fields', () => {
  expect<Policy>().type.toBeAssignableFrom(window)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'fixed-window', ...window, queue: { max: 2, order: 'newest-first', maxWait: 500 } } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'sliding-window', ...window, segments: 6 } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'sliding-log', ...window, countWhen: () => true } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'sliding-counter', ...window, block: { duration: '1h', after: 3 } } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'token-bucket', ...window, refill: 5, refillMode: 'step' } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'leaky-bucket', ...window, capacity: 20 } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'concurrency', max: 2, leaseTime: '10s', queue: { max: 4 } } as const)
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'calendar-window', max: 2, period: 'month', timeZone: 'Asia/Tokyo' } as const)
})

test('a field of another algorithm is an error', () => {
  expect<Policy>().type.not.toBeAssignableFrom({ ...window, segments: 6 } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'sliding-window', ...window, refill: 5 } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'sliding-log', ...window, segments: 6 } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'sliding-counter', ...window, period: 'day' } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'token-bucket', ...window, capacity: 5 } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'leaky-bucket', ...window, queue: { max: 1 } } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'leaky-bucket', ...window, countWhen: () => true } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'concurrency', ...window } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ algorithm: 'calendar-window', ...window, period: 'day' } as const)
  expect<InlinePolicy>().type.not.toBeAssignableFrom({ leaseTime: 1000 })
  expect<LimiterPolicy>().type.not.toBeAssignableFrom({ ...window, timeZone: 'UTC' })
})

test('a named policy states its limits, and an inline one may inherit them', () => {
  expect<Policy>().type.not.toBeAssignableFrom({ max: 10 })
  expect<Policy>().type.not.toBeAssignableFrom({ timeWindow: 1000 })
  expect<InlinePolicy>().type.toBeAssignableFrom({ max: 10 })
  expect<InlinePolicy>().type.toBeAssignableFrom({ algorithm: 'concurrency' } as const)
  expect<InlinePolicy>().type.not.toBeAssignableFrom({ algorithm: 'calendar-window', max: 1 } as const)
})

test('words come from a fixed set', () => {
  expect<Policy>().type.not.toBeAssignableFrom({ ...window, algorithm: 'tokenBucket' } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ ...window, hook: 'prehandler' } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ ...window, headers: 'draft-7' } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ ...window, max: true } as const)
  expect<PluginOptions>().type.toBeAssignableFrom({ mode: 'dry-run' } as const)
  expect<PluginOptions>().type.not.toBeAssignableFrom({ mode: 'dryRun' } as const)
})

test('numbers and switches may come from the environment, unless one that is needed may be missing', () => {
  const { MAX, SWITCH } = process.env
  expect<PluginOptions>().type.toBeAssignableFrom({ max: MAX, timeWindow: MAX, statusCode: MAX, global: SWITCH, dryRun: SWITCH })
  expect<Policy>().type.toBeAssignableFrom({ ...window, max: MAX ?? 100, queue: { max: MAX ?? 5 }, cost: async () => 2n })
  expect<Policy>().type.not.toBeAssignableFrom({ ...window, max: MAX })
})

test('a time zone and the address may be functions of the request', () => {
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'calendar-window', max: 2, period: 'day', timeZone: async () => null } as const)
  expect<PluginOptions>().type.toBeAssignableFrom({ clientIp: (request: FastifyRequest) => request.headers['x-real-ip'] })
  expect<PluginOptions>().type.not.toBeAssignableFrom({ clientIp: async () => '192.0.2.1' })
})

test("only the plugin knows the store 'redis'", () => {
  expect<Policy>().type.toBeAssignableFrom({ ...window, store: 'redis' } as const)
  expect<LimiterPolicy>().type.toBeAssignableFrom({ ...window, store: 'memory' } as const)
  expect<LimiterPolicy>().type.not.toBeAssignableFrom({ ...window, store: 'redis' } as const)
})

test('a policy of createLimiter has no fields about HTTP', () => {
  expect<LimiterPolicy>().type.toBeAssignableFrom(window)
  expect<LimiterPolicy>().type.not.toBeAssignableFrom({ ...window, countWhen: () => true })
})
