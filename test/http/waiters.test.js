import { once } from 'node:events'
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { createStore } from 'fastify-limiter'
import tap from 'tap'
import { limit, limitedApp, ok, perMinute, times } from '../helpers/http-app.js'
import { aMoment, assertAllReleased, deferred, NEEDS_HANDLER_TIMEOUT, onEverySocket, serve as serveOn, statsOf } from '../helpers/http-sockets.js'
import { HOST, until } from '../helpers/redis-server.js'
import { mapBackend, onEveryStore, PATIENT_TIMEOUT } from '../helpers/stores.js'

const test = await onEverySocket(tap)
const QUEUED_SLOT = { algorithm: 'concurrency', max: 1, leaseTime: '10 minutes', queue: { max: 100 } }
const post = body => ({ method: 'POST', headers: { 'content-type': 'text/plain' }, body })
const waiting = (app, count) => until(() => statsOf(app).waiting === count)

/** `/hold` keeps its slot until `finish()`. `handled` has the id of each other request that reached its handler. */
async function serveHolder (serve, options) {
  const held = deferred()
  const handled = []
  const server = await serve({ ...QUEUED_SLOT, ...options }, app => {
    const handler = async request => {
      handled.push(request.params.id)
      return String(request.body?.length)
    }
    app.get('/hold', () => held.promise).all('/:id', handler).get('/hurried/:id', { handlerTimeout: 30 }, handler)
  })
  const holder = server.send('/hold')
  await until(() => statsOf(server.app).inFlight === 1)
  return { ...server, holder, handled, finish: () => held.resolve('done') }
}

test('waiters are served in order, with their bodies whole', async (t, { serve }) => {
  const { app, send, handled, finish } = await serveHolder(serve)
  const sizes = [5, 300_000, 1]
  const exchanges = []
  for (const size of sizes) await waiting(app, exchanges.push(send(`/${size}`, post('x'.repeat(size)))))
  finish()
  t.same(await Promise.all(exchanges.map(async ({ ended }) => Number((await ended).body))), sizes)
  t.same(handled.map(Number), sizes)
  await assertAllReleased(t, app)
})

for (const hook of ['onRequest', 'preHandler']) {
  test(`a waiter at ${hook} that leaves frees its place, and never reaches the handler`, async (t, { serve }) => {
    const { app, send, leave, handled, finish } = await serveHolder(serve, { hook, queue: { max: 1 } })
    for (const [path, init] of [['/get', {}], ['/head', { method: 'HEAD' }], ['/post', post('small')]]) {
      const exchange = send(path, init)
      await waiting(app, 1)
      t.equal(await send('/full').status, 429)
      await leave(exchange)
      await waiting(app, 0)
    }
    const last = send('/last')
    await waiting(app, 1)
    finish()
    t.equal(await last.status, 200)
    t.same(handled, ['last'])
    await assertAllReleased(t, app)
  })
}

test('when the head of the line leaves, the next starts if it fits', async (t, { serve }) => {
  const { app, send, leave, handled, finish } = await serveHolder(serve, { max: 2, cost: request => request.url === '/large' ? 2 : 1 })
  const large = send('/large')
  await waiting(app, 1)
  const small = send('/small')
  await waiting(app, 2)
  await leave(large)
  t.equal(await small.status, 200)
  t.same(handled, ['small'])
  finish()
  await assertAllReleased(t, app)
})

test('a waiter that handlerTimeout has answered frees its place', async (t, { serve }) => {
  const { app, send, handled, finish } = await serveHolder(serve)
  t.equal(await send('/hurried/1').status, 503)
  await waiting(app, 0)
  finish()
  await assertAllReleased(t, app)
  t.same(handled, [])
}, NEEDS_HANDLER_TIMEOUT)

test("a waiter is out as soon as it times out, also while the timeout's answer is slow", async (t, { serve }) => {
  const sent = deferred()
  let handled = 0
  const timedOut = deferred()
  const onSend = () => { timedOut.resolve(); return sent.promise }
  const { app, send } = await serve(perMinute(1, { queue: { max: 1 } }), app => app.get('/', { handlerTimeout: 30, onSend }, async () => ++handled))
  await app.limiter.acquire('default', HOST)
  const exchange = send('/')
  await timedOut.promise
  t.equal(statsOf(app).waiting, 0)
  await app.limiter.reset('default', HOST)
  sent.resolve()
  t.same([await exchange.status, handled, (await app.limiter.peek('default', HOST)).remaining], [503, 0, 1])
}, NEEDS_HANDLER_TIMEOUT)

tap.test("a refusal that comes too late leaves the timeout's answer alone", NEEDS_HANDLER_TIMEOUT, async t => {
  const timedOut = deferred()
  const { send } = await serveOn(t, 'HTTP/1.1', { max: 0, keyGenerator: () => timedOut.promise }, app => {
    app.get('/', { handlerTimeout: 1, onSend: () => { timedOut.resolve('key'); return aMoment() } }, ok)
  })
  t.equal(await send('/').status, 503)
})

test('a client that leaves behind a large unread body is gone by maxWait at the latest', async (t, { serve }) => {
  const { app, send, handled, finish } = await serveHolder(serve, { queue: { max: 1, maxWait: 150 } })
  const exchange = send('/large', post('x'.repeat(900_000)))
  await until(() => statsOf(app).queued === 1)
  exchange.leave()
  await waiting(app, 0)
  finish()
  await assertAllReleased(t, app)
  t.same(handled, [])
})

test('at shutdown waiters get 503 at once, and the request in flight finishes', async (t, { serve, protocol }) => {
  const { app, send, disconnect, holder, handled, finish } = await serveHolder(serve)
  const waiters = [send('/get'), send('/post', post('small'))]
  await waiting(app, 2)
  const closed = app.close()
  for (const { status, headers } of await Promise.all(waiters.map(({ ended }) => ended))) {
    t.same([status, headers['retry-after'], headers.connection], [503, undefined, protocol === 'HTTP/2' ? undefined : 'close'])
  }
  finish()
  t.equal(await holder.status, 200)
  disconnect()
  await closed
  t.same(handled, [])
  t.has(statsOf(app), { inFlight: 0, waiting: 0 })
})

test('clients that leave at any moment never let two handlers run at once', async (t, { serve }) => {
  let running = 0
  let most = 0
  const work = async () => {
    most = Math.max(most, ++running)
    await sleep(3)
    running--
    return 'done'
  }
  const { app, send } = await serve(QUEUED_SLOT, app => {
    app.all('/0', work).all('/1', (request, reply) => { work().then(done => reply.send(done)) }).all('/2', { preHandler: () => sleep(2) }, work)
  })
  const stayed = await Promise.all(times(60).map(async (_, index) => {
    const exchange = send(`/${index % 3}`, index % 5 === 0 ? post('small') : {})
    if (index % 4 === 0) return exchange.status
    await sleep(index * 3)
    exchange.leave()
  }))
  t.same(stayed.filter(Boolean), times(15, 200))
  await assertAllReleased(t, app)
  t.equal(most, 1)
})

async function pipeline (t, port, paths) {
  const socket = connect(port, HOST)
  t.teardown(() => socket.destroy())
  await once(socket, 'connect')
  let text = ''
  socket.on('data', chunk => { text += chunk })
  socket.write(paths.map(path => `GET ${path} HTTP/1.1\r\nHost: test\r\n\r\n`).join(''))
  return { socket, statuses: () => [...text.matchAll(/HTTP\/1.1 (\d+)/g)].map(([, status]) => Number(status)) }
}

test('pipelined requests wait their turn', async (t, { serve }) => {
  const { app, port, handled, finish } = await serveHolder(serve)
  const ids = times(15).map((_, index) => String(index))
  const { statuses } = await pipeline(t, port, ids.map(id => `/${id}`))
  await waiting(app, 15)
  finish()
  await until(() => statuses().length === 15)
  t.same([statuses(), handled], [times(15, 200), ids])
  await assertAllReleased(t, app)
}, { protocols: ['HTTP/1.1'] })

test('a closed pipeline frees the slots and the places of all its requests', async (t, { serve }) => {
  const { app, port, handled, finish } = await serveHolder(serve, { max: 4 })
  const { socket } = await pipeline(t, port, ['/hold', '/a', '/b', '/c', '/d'])
  await waiting(app, 2)
  socket.destroy()
  await until(() => statsOf(app).inFlight === 2 && statsOf(app).waiting === 0)
  finish()
  await assertAllReleased(t, app)
  t.same(handled, ['a', 'b'])
}, { protocols: ['HTTP/1.1'] })

for (const protocol of ['HTTP/1.1', 'HTTP/2']) {
  tap.test(`a client that leaves during a slow store call leaves nothing behind, ${protocol}`, async t => {
    const backend = mapBackend()
    let answer = deferred()
    const store = createStore({ update: (keys, change) => answer.promise.then(() => backend.update(keys, change)) }, { timeout: PATIENT_TIMEOUT })
    const held = deferred()
    let handled = 0
    const { app, send, leave } = await serveOn(t, protocol, { store, ...QUEUED_SLOT }, app => {
      app.get('/hold', () => held.promise).all('/', async () => ++handled)
    })

    await leave(send('/?admitted'))
    await leave(send('/?posted', post('small')))
    answer.resolve()
    await assertAllReleased(t, app)

    const holder = send('/hold')
    await until(() => statsOf(app).inFlight === 1)
    answer = deferred()
    await leave(send('/?told-to-wait'))
    answer.resolve()
    await aMoment()
    held.resolve('done')
    t.equal(await holder.status, 200)
    await assertAllReleased(t, app)
    t.equal(handled, 0)
  })
}

const onFakeTime = await onEveryStore(tap)

onFakeTime('maxWait counts the waiting at earlier hooks', async (t, { store, time }) => {
  const slot = hook => ({ algorithm: 'concurrency', max: 1, hook, leaseTime: '10 minutes', queue: { max: 1, maxWait: 1000 } })
  const app = await limitedApp(t, { store, policies: { early: slot('onRequest'), late: slot('preHandler') } })
  app.get('/', limit(['early', 'late']), ok)
  const early = await app.limiter.acquire('early', HOST)
  await app.limiter.acquire('late', HOST)
  const answer = app.inject('/').then(({ statusCode }) => statusCode)
  await until(() => statsOf(app, 'early').waiting === 1)
  await time.advance(600)
  await early.release()
  await until(() => statsOf(app, 'late').waiting === 1)
  await time.advance(399)
  t.equal(statsOf(app, 'late').rejected, 0)
  await time.advance(1)
  t.equal(await answer, 429)
})
