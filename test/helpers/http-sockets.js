// Servers and clients on real loopback sockets, for what `inject` cannot show: clients that leave.
import { request as http1Request } from 'node:http'
import { connect, constants } from 'node:http2'
import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import { HOST, until } from './redis-server.js'
import { onEveryStore } from './stores.js'

/** Long enough for a wrong release or start to show. A busy machine can only hide a fault, not invent one. */
export const aMoment = () => sleep(25)

/** Options for a test of `handlerTimeout`, which early versions of Fastify 5 lack. */
export const NEEDS_HANDLER_TIMEOUT = { skip: !('FST_ERR_HANDLER_TIMEOUT' in Fastify.errorCodes) && 'this Fastify has no handlerTimeout' }

export function deferred () {
  const result = {}
  result.promise = new Promise(resolve => { result.resolve = resolve })
  return result
}

/** `started` resolves at the response's headers. `ended` gives the response, or `{ status: 'cut' }`. */
function exchangeOver (request, body, leave) {
  const started = deferred()
  const ended = deferred()
  const cut = () => ended.resolve({ status: 'cut' })
  request.on('error', cut).on('close', () => setImmediate(cut)).on('response', response => {
    const [stream, status, headers] = response.headers ? [response, response.statusCode, response.headers] : [request, response[':status'], response]
    let text = ''
    started.resolve()
    stream.on('error', cut).on('data', chunk => { text += chunk }).on('end', () => ended.resolve({ status, headers, body: text }))
  })
  request.end(body)
  return { started: started.promise, ended: ended.promise, status: ended.promise.then(({ status }) => status), leave }
}

const CLIENTS = {
  'HTTP/1.1': (port, cleanups) => (path, { method = 'GET', headers, body } = {}) => {
    const request = http1Request({ host: HOST, port, path, method, headers: { connection: 'keep-alive', ...headers }, agent: false })
    cleanups.push(() => request.destroy())
    return exchangeOver(request, body, () => request.destroy())
  },
  'HTTP/2': (port, cleanups) => {
    const session = connect(`http://${HOST}:${port}`).on('error', () => {})
    cleanups.push(() => session.destroy())
    return (path, { method = 'GET', headers, body } = {}) => {
      const stream = session.request({ ':path': path, ':method': method, ...headers })
      return exchangeOver(stream, body, () => stream.close(constants.NGHTTP2_CANCEL))
    }
  }
}

/** Gives `{ app, port, send, leave, disconnect }`. `declare(app)` adds the routes. */
export async function serve (t, protocol, options, declare) {
  const app = Fastify({ http2: protocol === 'HTTP/2' })
  const cleanups = []
  const disconnect = () => cleanups.forEach(cleanup => cleanup())
  t.teardown(() => {
    disconnect()
    app.server.closeAllConnections?.()
    return app.close()
  })
  const ends = new Map()
  app.server.prependListener('request', (request, response) => {
    const end = deferred()
    ends.set(request.url, end.promise)
    ;(request.stream ?? response).once('close', end.resolve)
  })
  await app.register(limiter, options)
  await declare(app)
  await app.listen({ host: HOST, port: 0 })
  const { port } = app.server.address()
  const send = CLIENTS[protocol](port, cleanups)

  return {
    app,
    port,
    disconnect,
    send: (path, init) => ({ path, ...send(path, init) }),
    /** Hangs up, and resolves once the server knows. The path must be that request's alone. */
    async leave ({ path, leave }) {
      await until(() => ends.has(path))
      leave()
      await ends.get(path)
    }
  }
}

/** Like `onEveryStore`, in real time and for each protocol. The body gets `{ serve(options, declare), protocol, store }`. */
export async function onEverySocket (tap) {
  const test = await onEveryStore(tap, ['memory', 'redis'])
  return (name, body, { protocols = Object.keys(CLIENTS), skip } = {}) => {
    if (skip) return tap.test(name, { skip })
    for (const protocol of protocols) {
      test(`${name}, ${protocol}`, (t, { store, time }) => {
        time.restore()
        return body(t, { protocol, store, serve: (options, declare) => serve(t, protocol, { store, ...options }, declare) })
      })
    }
  }
}

export const statsOf = (app, policy = 'default') => app.limiter.stats()[policy]

/** Waits until the process and the store agree that every slot is back. A second release would leave the gauge below 0. */
export async function assertAllReleased (t, app, policy = 'default') {
  await until(async () => {
    const { max, remaining } = await app.limiter.peek(policy, HOST)
    const { inFlight, waiting } = statsOf(app, policy)
    // While a slot changes hands, it is free and somebody still waits.
    return remaining === max && inFlight <= 0 && waiting <= 0
  }, 10_000)
  t.has(statsOf(app, policy), { inFlight: 0, waiting: 0 }, 'nothing is in flight or waits')
}
