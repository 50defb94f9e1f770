import { type AcquireResult, createLimiter, type PeekResult, type PolicyStats } from 'fastify-limiter'
import { expect, test } from 'tstyche'

const limiter = createLimiter({ policies: { jobs: { max: 5, timeWindow: '1s' } }, logger: console })
const { signal } = new AbortController()

test('each call has its result', () => {
  expect(limiter.acquire('jobs', 'tenant', { cost: 2, signal })).type.toBe<Promise<AcquireResult>>()
  expect(limiter.tryAcquire(['jobs', { policy: 'mail', cost: 3 }], 42)).type.toBe<Promise<AcquireResult>>()
  expect(limiter.peek('jobs', 42n)).type.toBe<Promise<PeekResult>>()
  expect(limiter.refund('jobs', 'tenant')).type.toBe<Promise<void>>()
  expect(limiter.reset('jobs', 'tenant')).type.toBe<Promise<void>>()
  expect(limiter.block('jobs', 'tenant', '1 hour')).type.toBe<Promise<void>>()
  expect(limiter.usage(['jobs', 'mail'], 'tenant')).type.toBeAssignableTo<Promise<Array<PeekResult & { policy: string, key: string }>>>()
  expect(limiter.policies()[0].limits.max).type.toBe<number | 'per-request'>()
  expect(limiter.stats()).type.toBe<Record<string, PolicyStats>>()
  expect(limiter.close()).type.toBe<Promise<void>>()
})

test('wrong arguments are errors', () => {
  expect(limiter.acquire).type.not.toBeCallableWith('jobs')
  expect(limiter.acquire).type.not.toBeCallableWith('jobs', undefined)
  expect(limiter.acquire).type.not.toBeCallableWith({ max: 1, timeWindow: 1000 }, 'tenant')
  expect(limiter.tryAcquire).type.not.toBeCallableWith('jobs', 'tenant', { signal })
  expect(limiter.peek).type.toBeCallableWith('jobs', 'tenant', { limits: { max: '100', timeWindow: '1s' } })
  expect(limiter.peek).type.not.toBeCallableWith('jobs', 'tenant', { limits: { scale: 2 } })
  expect(limiter.on).type.not.toBeCallableWith('refused', () => {})
})

test('options that need Fastify are errors', () => {
  expect(createLimiter).type.not.toBeCallableWith({ policies: {}, store: 'redis' })
  expect(createLimiter).type.not.toBeCallableWith({ policies: { jobs: { max: 5, timeWindow: '1s', hook: 'preHandler' } } })
})

test("a listener gets its event's details", () => {
  limiter
    .on('rejected', ({ retryAfterMs }) => expect(retryAfterMs).type.toBe<number | undefined>())
    .on('storeDown', ({ error }) => expect(error).type.toBe<Error>())
    .on('evicted', ({ from }) => expect(from).type.toBe<'store' | 'queue'>())
})

test('the request may be of any type', () => {
  interface Job { priority: number }
  const jobs = createLimiter<Job>({ policies: { jobs: { max: job => job.priority, timeWindow: '1s' } } })

  expect(jobs.acquire).type.toBeCallableWith('jobs', 'tenant', { request: { priority: 1 } })
  expect(jobs.acquire).type.not.toBeCallableWith('jobs', 'tenant', { request: 'urgent' })
  jobs.on('allowed', ({ request }) => expect(request).type.toBe<Job | undefined>())
})
