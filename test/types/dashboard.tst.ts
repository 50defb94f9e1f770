import Fastify from 'fastify'
import dashboard, { type DashboardOptions } from 'fastify-limiter/dashboard'
import { expect, test } from 'tstyche'

test('the dashboard needs an authorize that gives a boolean', () => {
  expect(Fastify().register).type.toBeCallableWith(dashboard, { prefix: '/limits', authorize: async () => true, readOnly: true })
  expect<DashboardOptions>().type.not.toBeAssignableFrom({ readOnly: true })
  expect<DashboardOptions>().type.not.toBeAssignableFrom({ authorize: () => 'admin' })
})
