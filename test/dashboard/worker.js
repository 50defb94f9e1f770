// One process of an app on Redis, for browser.test.js. It sends its address to its parent.
import Fastify from 'fastify'
import limiter, { RedisStore } from 'fastify-limiter'
import dashboard from 'fastify-limiter/dashboard'
import { Redis } from 'ioredis'

const app = Fastify()
await app.register(limiter, {
  // A busy machine must not pass for an outage.
  store: new RedisStore({ client: new Redis(process.argv[2]), timeout: '30 seconds' }),
  overrides: true,
  keyGenerator: request => request.query.key,
  policies: { api: { max: 5, timeWindow: '1 hour', dryRun: true }, login: { max: 1, timeWindow: '1 hour', block: { duration: '1 day' } } }
})
await app.register(dashboard, { prefix: '/admin/limits', authorize: ({ headers }) => headers.cookie === 'role=admin' })
for (const name of ['api', 'login']) app.get(`/${name}`, { config: { rateLimit: name } }, async request => request.rateLimit[name])

process.send(await app.listen({ host: '127.0.0.1', port: 0 }))
process.on('disconnect', () => process.exit())
