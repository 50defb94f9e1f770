import { Readable } from 'node:stream'
import tap from 'tap'
import { perMinute } from '../helpers/http-app.js'
import { aMoment, assertAllReleased, deferred, onEverySocket } from '../helpers/http-sockets.js'
import { HOST, until } from '../helpers/redis-server.js'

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

const failure = statusCode => Object.assign(new Error('failed'), { statusCode })

/** Each ends a request with a status, or never replies. */
const ENDINGS = {
  sends: (reply, status) => reply.code(status).send('done'),
  streams: (reply, status) => reply.code(status).send(Readable.from(['done'])),
  throws: (reply, status) => { throw failure(status) },
  'writes itself': (reply, status) => { reply.hijack().raw.writeHead(status).end() },
  'never replies': () => {}
}

test("with countWhen, the handler's reply decides for a client that has left", async (t, { serve }) => {
  const jobs = []
  const asked = []
  const countWhen = (request, reply) => asked.push(reply.statusCode) && reply.statusCode === 401
  const { app, send, leave } = await serve(perMinute(100, { countWhen }), app => {
    app.get('/:ending/:status', async ({ params }, reply) => {
      await jobs[jobs.push(deferred()) - 1].promise
      ENDINGS[params.ending](reply, Number(params.status))
    })
  })
  let charged = 0
  for (const ending of Object.keys(ENDINGS)) {
    for (const status of [401, 504]) {
      const exchange = send(`/${encodeURIComponent(ending)}/${status}`)
      const job = await until(() => jobs.shift())
      await leave(exchange)
      t.strictSame(asked, [], 'not before the reply')
      job.resolve()
      await aMoment()
      t.strictSame(asked.splice(0), ending === 'never replies' ? [] : [status], `${ending}, ${status}`)
      if (status === 401 || ending === 'never replies') charged++
      await until(async () => (await app.limiter.peek('default', HOST)).used === charged)
    }
  }
})
