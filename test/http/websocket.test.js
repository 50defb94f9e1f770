import { once } from 'node:events'
import websocket from '@fastify/websocket'
import tap from 'tap'
import { WebSocket } from 'undici'
import { limitedApp } from '../helpers/http-app.js'
import { aMoment, assertAllReleased, onEverySocket, statsOf } from '../helpers/http-sockets.js'
import { HOST, until } from '../helpers/redis-server.js'

const test = await onEverySocket(tap)
const ONE_SLOT = { algorithm: 'concurrency', max: 1, leaseTime: '10 minutes' }

async function declareEcho (app) {
  await app.register(websocket)
  app.get('/', { websocket: true }, socket => socket.on('message', message => String(message) === 'drop' ? socket.terminate() : socket.send(String(message))))
}

/** `opened` gives whether the handshake succeeded. */
function dial (port) {
  const socket = new WebSocket(`ws://${HOST}:${port}/`)
  return { socket, opened: new Promise(resolve => Object.assign(socket, { onopen: () => resolve(true), onerror: () => resolve(false) })) }
}

test('a WebSocket holds its slot until either side closes it', async (t, { serve }) => {
  const { app, port } = await serve(ONE_SLOT, declareEcho)
  for (const close of [socket => socket.close(), socket => socket.send('drop')]) {
    const { socket, opened } = dial(port)
    t.equal(await opened, true)
    await aMoment()
    t.equal(await dial(port).opened, false)
    socket.send('hello')
    t.equal((await once(socket, 'message'))[0].data, 'hello')
    close(socket)
    await assertAllReleased(t, app)
  }
  t.has(statsOf(app), { allowed: 2, rejected: 2 })
}, { protocols: ['HTTP/1.1'] })

test('a handshake waits for a slot, and gives up its place when its client leaves', async (t, { serve }) => {
  const { app, port } = await serve({ ...ONE_SLOT, queue: { max: 1 } }, declareEcho)
  const first = dial(port)
  await first.opened
  const impatient = dial(port)
  await until(() => statsOf(app).waiting === 1)
  impatient.socket.close()
  await until(() => statsOf(app).waiting === 0, 10_000)

  const second = dial(port)
  await until(() => statsOf(app).waiting === 1)
  first.socket.close()
  t.equal(await second.opened, true)
  second.socket.close()
  await assertAllReleased(t, app)
  t.equal(statsOf(app).allowed, 2)
}, { protocols: ['HTTP/1.1'] })

tap.test('injectWS, whose request has no socket, is limited too', async t => {
  const app = await limitedApp(t, ONE_SLOT)
  await declareEcho(app)
  await app.ready()
  const socket = await app.injectWS('/')
  await t.rejects(app.injectWS('/'), /429/)
  socket.send('drop')
  await until(() => statsOf(app).inFlight === 0)
  socket.terminate()
})
