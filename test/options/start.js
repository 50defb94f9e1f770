import Fastify from 'fastify'
import limiter from 'fastify-limiter'

/** A ready app with one route, `POST /items`. */
export async function start (options, rateLimit) {
  const app = Fastify()
  await app.register(limiter, options)
  app.post('/items', { config: { rateLimit } }, async () => 'ok')
  return await app.ready()
}

/** What stops start-up, or `undefined`. */
export const startError = (options, rateLimit) => start(options, rateLimit).then(app => app.close(), error => error)
