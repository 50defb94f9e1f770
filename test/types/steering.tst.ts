import Fastify from 'fastify'
import {
  createLimiter, type Health, type Limiter, type LimiterOptions, type LimiterPolicy, type ListedKey, type Override, type Policy, type PolicyName
} from 'fastify-limiter'
import { expect, test } from 'tstyche'

const api = { max: 5, timeWindow: '1s' }
const { limiter } = Fastify()
declare const name: string
declare const condition: boolean

test('without a declaration any text is a name', () => {
  expect<PolicyName>().type.toBe<string>()
})

test('createLimiter offers its names, and takes any text', () => {
  const jobs = createLimiter({ policies: { render: api, mail: { max: (_job, key) => key.length, timeWindow: 1000 } } })
  expect<Parameters<typeof jobs.peek>[0]>().type.toBe<'render' | 'mail' | string & {}>()
  expect(jobs.acquire).type.toBeCallableWith([name, { policy: name }], 'key')
  expect(jobs.list).type.not.toBeCallableWith(5)
})

test('its names are no part of what it fits', () => {
  let jobs = createLimiter({ policies: { render: api } })
  jobs = createLimiter({ policies: { mail: api } })
  const plain: Limiter<unknown> = jobs
  expect(plain).type.toBeAssignableTo<typeof jobs>()
  expect(jobs).type.toBeAssignableTo<ReturnType<typeof createLimiter>>()
})

test('the type of the request is inferred from where the limiter goes', () => {
  const forRequests: Limiter = createLimiter({ policies: { api: { ...api, cost: request => request.url.length } } })
  expect(forRequests).type.toBe<typeof limiter>()
})

test('its policies may be put together in any way', () => {
  const options: LimiterOptions = { policies: {} }
  const byName: Record<string, LimiterPolicy> = {}
  expect(options.policies[name]).type.toBeAssignableTo<LimiterPolicy>()
  for (const made of [
    createLimiter(options),
    createLimiter({ policies: {} }),
    createLimiter({ policies: byName }),
    createLimiter({ policies: { [name]: api, 7: api } }),
    createLimiter({ policies: { api, ...condition && { extra: api } } }),
    createLimiter({ policies: condition ? byName : { api } })
  ]) expect(made).type.toBeAssignableTo<Limiter<unknown>>()
})

test('the type of the request is inferred beside the names', () => {
  const jobs = createLimiter({ policies: { render: { ...api, cost: (job: { pages: number }) => job.pages } } })
  expect(jobs.acquire).type.toBeCallableWith('render', 'key', { request: { pages: 1 }, priority: 2 })
  expect(jobs.acquire).type.not.toBeCallableWith('render', 'key', { request: 1 })
})

test('the calls for running the limiter', () => {
  expect(limiter.overrides()).type.toBe<Promise<Override[]>>()
  expect(limiter.list('api', { limit: 10, blocked: true })).type.toBe<Promise<ListedKey[]>>()
  expect(limiter.health()).type.toBe<Promise<Health>>()
  expect(limiter.override).type.toBeCallableWith('api', { scale: 0.5, mode: 'dry-run' }, { key: 7, duration: '1 day' })
  expect(limiter.override).type.not.toBeCallableWith('api', { mode: 'dryRun' })
  expect(limiter.override).type.not.toBeCallableWith('api', { max: () => 5 })
  expect(limiter.tryAcquire).type.not.toBeCallableWith('api', 'key', { priority: 1 })
})

test('anchor belongs to the calendar window', () => {
  expect<Policy>().type.toBeAssignableFrom({ algorithm: 'calendar-window', max: 1, period: 'year', anchor: async () => new Date() } as const)
  expect<Policy>().type.not.toBeAssignableFrom({ ...api, anchor: 0 })
})
