import { PassThrough } from 'node:stream'
import tap from 'tap'
import { limit, ok } from '../helpers/http-app.js'
import { aMoment, assertAllReleased, deferred, NEEDS_HANDLER_TIMEOUT, onEverySocket, statsOf } from '../helpers/http-sockets.js'
import { until } from '../helpers/redis-server.js'

const test = await onEverySocket(tap)
const ONE_SLOT = { algorithm: 'concurrency', max: 1, leaseTime: '10 minutes' }
const POST = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{"a":1}' }

async function assertHeld (t, send, message) {
  await aMoment()
  t.equal(await send('/probe').status, 429, message)
}

/** Each calls `work()`, and has finished soon after that resolves. */
const HANDLERS = {
  async: work => async () => { await work(); return 'done' },
  throws: work => async () => { await work(); throw new Error('broken') },
  callback: work => (request, reply) => { work().then(() => reply.send('done')) },
  'returns-reply': work => async (request, reply) => { work().then(() => reply.send('done')); return reply },
  'awaits-send': work => async (request, reply) => { await work(); await reply.send('done') },
  'sends-stream': work => async (request, reply) => { await work(); return reply.send(new PassThrough().end('done')) },
  hijacks: work => async (request, reply) => { reply.hijack(); await work(); reply.raw.end('done') },
  'not-found': work => async (request, reply) => { await work(); return reply.callNotFound() }
}
const STATUSES = { throws: 500, 'not-found': 404 }

/** Serves each of the handlers under its name. `jobs` has one entry for each that has begun. */
async function serveHandlers (serve, routeOptions = {}, handlers = HANDLERS) {
  const jobs = []
  const work = () => jobs[jobs.push(deferred()) - 1].promise
  const server = await serve(ONE_SLOT, app => {
    app.get('/probe', ok)
    for (const [name, handler] of Object.entries(handlers)) app.route({ method: ['GET', 'POST'], url: `/${name}`, ...routeOptions, handler: handler(work) })
  })
  return { ...server, jobs, nextJob: () => until(() => jobs.shift()) }
}

test('a slot is held until the handler has answered', async (t, { serve }) => {
  const { app, send, nextJob } = await serveHandlers(serve)
  for (const name of Object.keys(HANDLERS)) {
    const exchange = send(`/${name}`, POST)
    const job = await nextJob()
    await assertHeld(t, send, name)
    job.resolve()
    t.equal(await exchange.status, STATUSES[name] ?? 200, name)
    await assertAllReleased(t, app)
  }
})

test('a handler keeps its slot after its client has left, until it has finished', async (t, { serve }) => {
  const { app, send, leave, nextJob } = await serveHandlers(serve)
  for (const [index, name] of Object.keys(HANDLERS).entries()) {
    const exchange = send(`/${name}`, index % 2 === 0 ? POST : {})
    const job = await nextJob()
    await leave(exchange)
    await assertHeld(t, send, name)
    job.resolve()
    await assertAllReleased(t, app)
  }
})

test('a handler keeps its slot after handlerTimeout has answered', async (t, { serve }) => {
  const { hijacks, ...handlers } = HANDLERS
  const { app, send, jobs } = await serveHandlers(serve, { handlerTimeout: 30 }, handlers)
  for (const name of Object.keys(handlers)) {
    // On a busy machine the timeout may come ahead of the handler.
    await until(async () => await send(`/${name}`).status === 503 && jobs.length > 0)
    await assertHeld(t, send, name)
    jobs.shift().resolve()
    await assertAllReleased(t, app)
  }
}, NEEDS_HANDLER_TIMEOUT)

test("a timeout after a callback's own reply does not hold the slot", async (t, { serve }) => {
  const onSend = async (request, reply) => { if (reply.statusCode === 200) await deferred().promise }
  const { app, send } = await serve(ONE_SLOT, app => app.get('/', { handlerTimeout: 30, onSend }, (request, reply) => { reply.send('done') }))
  t.equal(await send('/').status, 503)
  await assertAllReleased(t, app)
}, NEEDS_HANDLER_TIMEOUT)

test('a handler that goes on after its response keeps its slot', async (t, { serve }) => {
  const { app, send, nextJob } = await serveHandlers(serve, {}, {
    sent: work => async (request, reply) => { reply.send('done'); await work() },
    awaited: work => async (request, reply) => { await reply.send(new PassThrough().end('done')); await work() }
  })
  for (const name of ['sent', 'awaited']) {
    await send(`/${name}`).ended
    const job = await nextJob()
    await assertHeld(t, send, name)
    job.resolve()
    await assertAllReleased(t, app)
  }
})

test('a handler that catches the failure of its reply keeps its slot', async (t, { serve }) => {
  const { app, send, nextJob } = await serveHandlers(serve, {}, {
    catches: work => async (request, reply) => {
      setImmediate(() => reply.raw.on('error', () => reply.raw.destroy()).emit('error', new Error('broken')))
      await Promise.resolve(reply.send(new PassThrough())).catch(work)
    }
  })
  t.equal(await send('/catches').status, 'cut')
  const job = await nextJob()
  await assertHeld(t, send)
  job.resolve()
  await assertAllReleased(t, app)
}, { protocols: ['HTTP/1.1'] })

test('a stream holds the slot until it ends, fails or loses its client', async (t, { serve }) => {
  let stream
  const open = () => {
    stream = new PassThrough()
    stream.write('first')
    return stream
  }
  const { app, send, leave } = await serve(ONE_SLOT, app => {
    app.get('/probe', ok).get('/returned', async () => open()).get('/sent', async (request, reply) => reply.send(open()))
    app.get('/hijacked', (request, reply) => { open().on('error', () => reply.raw.destroy()).pipe(reply.hijack().raw) })
  })
  const endings = { end: () => stream.end(), fail: () => stream.destroy(new Error('broken')), leave }
  for (const route of ['returned', 'sent', 'hijacked']) {
    for (const [ending, end] of Object.entries(endings)) {
      const exchange = send(`/${route}?${ending}`)
      await exchange.started
      await assertHeld(t, send, `${route}, ${ending}`)
      await end(exchange)
      await assertAllReleased(t, app)
    }
  }
})

test('a request that ends short of its handler gives the slot back', async (t, { serve }) => {
  const { app, send } = await serve(ONE_SLOT, app => {
    app.get('/denied', { preHandler: async (request, reply) => reply.code(401).send() }, ok)
    app.get('/throws', () => { throw new Error('broken') })
    app.get('/later', limit(['default', { max: 0, hook: 'preHandler' }]), ok)
    app.post('/body', { bodyLimit: 10, schema: { body: { type: 'array' } } }, ok)
  })
  for (const [path, init, status] of [
    ['/denied', {}, 401],
    ['/denied', { method: 'HEAD' }, 401],
    ['/throws', {}, 500],
    ['/later', {}, 429],
    ['/missing', {}, 404],
    ['/body', POST, 400],
    ['/body', { ...POST, body: '{' }, 400],
    ['/body', { ...POST, body: '[1,2,3,4,5,6,7]' }, 413]
  ]) {
    t.equal(await send(path, init).status, status, path)
    await assertAllReleased(t, app)
  }
})

test('a request whose client left during a hook frees its slot, and never reaches the handler', async (t, { serve }) => {
  const hook = deferred()
  let handled = 0
  const { app, send, leave } = await serve(ONE_SLOT, app => app.get('/', { preHandler: () => hook.promise }, async () => ++handled))
  const exchange = send('/')
  await until(() => statsOf(app).inFlight === 1)
  await leave(exchange)
  await assertAllReleased(t, app)
  hook.resolve()
  t.equal((await send('/').ended).body, '1')
})

test('a dry run does not keep such a request from its handler', async (t, { serve }) => {
  const hook = deferred()
  const handled = deferred()
  const { app, send, leave } = await serve({ ...ONE_SLOT, dryRun: true }, app => {
    app.get('/', { preHandler: () => hook.promise }, async () => handled.resolve())
  })
  await leave(send('/'))
  hook.resolve()
  await handled.promise
  await assertAllReleased(t, app)
})

test('a callback that never replies to a client that has left loses its slot after leaseTime', async (t, { serve }) => {
  const begun = deferred()
  const { app, send, leave } = await serve({ ...ONE_SLOT, leaseTime: 100 }, app => app.get('/', () => { begun.resolve() }))
  const exchange = send('/')
  await begun.promise
  await leave(exchange)
  await assertAllReleased(t, app)
})

test('slots of two stages, and of any cost, all come back', async (t, { serve }) => {
  const policies = { early: { ...ONE_SLOT, max: 5, cost: 3 }, late: { ...ONE_SLOT, hook: 'preHandler' } }
  const { app, send } = await serve({ policies, always: ['early', 'late'] }, app => {
    app.get('/', async () => [statsOf(app, 'early').inFlight, statsOf(app, 'late').inFlight])
  })
  t.equal((await send('/').ended).body, '[3,1]')
  await assertAllReleased(t, app, 'early')
  await assertAllReleased(t, app, 'late')
})
