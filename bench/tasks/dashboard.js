// An app with or without the dashboard, which nobody has open.
import { setImmediate as nextTurn } from 'node:timers/promises'
import Fastify from 'fastify'
import limiter, { MemoryStore } from 'fastify-limiter'
import dashboard from 'fastify-limiter/dashboard'
import { CLIENTS, ipv4 } from '../addresses.js'
import { cpuNsEach } from '../cpu-time.js'
import { request } from '../socketless.js'

export { cpuUs } from '../cpu-time.js'

let app

export async function prepare ({ hasDashboard, max, policies = 1, maxKeys }) {
  app = Fastify()
  await app.register(limiter, {
    policies: Object.fromEntries(Array.from({ length: policies }, (_, index) => [`p${index}`, { max, timeWindow: '1 hour' }])),
    defaultPolicy: 'p0',
    store: new MemoryStore({ maxKeys })
  })
  if (hasDashboard) await app.register(dashboard, { prefix: '/limits', authorize: () => true })
  app.get('/', (_request, reply) => { reply.send({ hello: 'world' }) })
  return app.listen({ host: '127.0.0.1', port: 0 })
}

export const timeRound = () => cpuNsEach(CLIENTS.length, async () => {
  for (const address of CLIENTS) await request(app, address)
})

/** The bytes in use after `keys` new keys, spread over the policies, have each been admitted twice and then refused. */
export async function weighAfter ({ keys }) {
  const policies = app.limiter.policies()
  for (let index = 0; index < keys; index++) {
    const { name, limits } = policies[index % policies.length]
    for (const cost of [1, limits.max - 1, 1]) await app.limiter.tryAcquire(name, ipv4(index), { cost })
  }
  // Array buffers are freed a turn after the collection that finds them.
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc()
    await nextTurn()
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}
