import tap from 'tap'
import { aMoment, assertAllReleased, deferred, onEverySocket } from '../helpers/http-sockets.js'
import { until } from '../helpers/redis-server.js'

const test = await onEverySocket(tap)
const REQUESTS = { GET: {}, POST: { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{"a":1}' } }

for (const [method, init] of Object.entries(REQUESTS)) {
  test(`eight ${method} clients that hang up on a handler that returns the reply run one at a time`, async (t, { serve }) => {
    const work = deferred()
    let running = 0
    const { app, send, leave } = await serve({ algorithm: 'concurrency', max: 1, leaseTime: '10 minutes' }, app => {
      app.route({
        method,
        url: '/:client',
        async handler (request, reply) {
          running++
          work.promise.then(() => reply.send('done'))
          return reply
        }
      })
    })
    for (let client = 0; client < 8; client++) {
      const exchange = send(`/${client}`, init)
      await until(() => running + app.limiter.stats().default.rejected > client)
      await leave(exchange)
      await aMoment()
    }
    t.equal(running, 1)
    work.resolve()
    await assertAllReleased(t, app)
  })
}
