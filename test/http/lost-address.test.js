import { request } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import tap from 'tap'
import { limitedApp } from '../helpers/http-app.js'
import { aMoment, deferred, serve } from '../helpers/http-sockets.js'
import { HOST } from '../helpers/redis-server.js'

/** Gives the keys of the handlers that ran, for three clients that each hang up during a hook ahead of the limit. */
async function keysAfterHangUps (t, protocol, options) {
  const keys = []
  const hook = deferred()
  const { send, leave } = await serve(t, protocol, { max: 1, hook: 'preHandler', ...options }, app => {
    app.get('/:id', { onRequest: () => hook.promise }, async request => keys.push(request.rateLimit.default.key))
  })
  for (const path of ['/1', '/2', '/3']) await leave(send(path))
  hook.resolve()
  await aMoment()
  return keys
}

for (const [protocol, keys] of [['HTTP/1.1', [HOST]], ['HTTP/2', []]]) {
  tap.test(`a client that hangs up early gets no second budget, ${protocol}`, async t => {
    t.same(await keysAfterHangUps(t, protocol), keys)
    t.equal((await keysAfterHangUps(t, protocol, { dryRun: true })).length, 3, 'a dry run holds back none')
  })
}

tap.test('on a Unix socket, a request whose client has left goes on', async t => {
  const app = await limitedApp(t, { hook: 'preHandler' })
  const socketPath = join(tmpdir(), `limiter-${process.pid}.sock`)
  const handled = deferred()
  const leave = ({ raw }) => new Promise(resolve => {
    raw.socket.once('close', resolve)
    client.destroy()
  })
  app.get('/', { onRequest: async request => { await leave(request) } }, async request => handled.resolve(request.rateLimit.default.key))
  await app.listen({ path: socketPath })
  const client = request({ socketPath }).on('error', () => {}).end()
  t.equal(await handled.promise, 'unknown')
})
