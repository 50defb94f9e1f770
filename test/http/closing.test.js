// A deploy: the app closes while requests wait, over connections that their clients keep open.
import { Agent, get } from 'node:http'
import compat from 'fastify-limiter/compat'
import limiter from 'fastify-limiter'
import tap from 'tap'
import { bareApp, capturedLog } from '../helpers/http-app.js'
import { deferred, onEverySocket, statsOf } from '../helpers/http-sockets.js'
import { HOST, until } from '../helpers/redis-server.js'

const test = await onEverySocket(tap)
const QUEUED_SLOT = { algorithm: 'concurrency', max: 1, queue: { max: 10, maxWait: '10 minutes' } }

/** One request holds the slot until `finish()`, and two wait. The connections would stay open for ever. */
async function busyApp (t, options, { plugin = limiter, fastifyOptions } = {}) {
  const { lines, logger } = capturedLog()
  const app = bareApp(t, { logger, keepAliveTimeout: 3_600_000, ...fastifyOptions })
  const agent = new Agent({ keepAlive: true })
  const held = deferred()
  await app.register(plugin, { ...QUEUED_SLOT, ...options })
  app.get('/', () => held.promise)
  await app.listen({ host: HOST, port: 0 })
  t.teardown(() => agent.destroy())

  const send = () => new Promise((resolve, reject) => {
    get({ host: HOST, port: app.server.address().port, agent }, response => {
      const { statusCode, headers } = response.resume()
      resolve([statusCode, headers['retry-after'], headers.connection])
    }).on('error', reject)
  })
  const holder = send()
  await until(() => statsOf(app).inFlight === 1)
  const waiters = Promise.all([send(), send()])
  await until(() => statsOf(app).waiting === 2)
  return { app, lines, holder, waiters, finish: () => held.resolve('done') }
}

for (const [entry, plugin] of Object.entries({ main: limiter, compat })) {
  test(`waiters are served during drainTime, and no connection holds up the close, ${entry}`, async (t, { store }) => {
    const options = { store, drainTime: '10 minutes' }
    const { app, lines, holder, waiters, finish } = await busyApp(t, options, { plugin })
    const closed = app.close()
    await until(() => !app.server.listening)
    t.equal(statsOf(app).waiting, 2)
    finish()
    t.same([(await holder)[0], await waiters], [200, [[200, undefined, 'close'], [200, undefined, 'close']]])
    await closed
    t.same(lines, [])
  }, { protocols: ['HTTP/1.1'] })

  tap.test(`who still waits after drainTime gets 503, and no error is logged, ${entry}`, async t => {
    for (const [options, retryAfter] of [[{ drainTime: 20 }, '1'], [{}, undefined], [{ errorResponseBuilder: () => new Error('Bye') }, undefined]]) {
      const { app, lines, holder, waiters, finish } = await busyApp(t, options, { plugin, fastifyOptions: { keepAliveTimeout: 1 } })
      const closed = app.close()
      t.same(await waiters, [[503, retryAfter, 'close'], [503, retryAfter, 'close']])
      finish()
      t.equal((await holder)[0], 200)
      await closed
      t.same(lines, [])
    }
  })
}

tap.test('an error in answering such a refusal is still logged', async t => {
  const { app, lines, holder, waiters, finish } = await busyApp(t, { drainTime: 1, onRejected () { throw new Error('broken') } })
  const closed = app.close()
  await waiters
  finish()
  await Promise.all([holder, closed])
  t.same(lines.map(({ level, msg }) => [level, msg]), [[50, 'broken'], [50, 'broken']])
})

test('waiters are served during drainTime', async (t, { serve }) => {
  const held = deferred()
  const { app, send, disconnect } = await serve({ ...QUEUED_SLOT, drainTime: '10 minutes' }, app => app.get('/', () => held.promise))
  const statuses = Promise.all([send('/'), send('/'), send('/')].map(({ status }) => status))
  await until(() => statsOf(app).waiting === 2)
  const closed = app.close()
  await until(() => !app.server.listening)
  held.resolve('done')
  t.same(await statuses, [200, 200, 200])
  disconnect()
  await closed
}, { protocols: ['HTTP/2'] })
