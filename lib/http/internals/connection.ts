// What the plugin needs of Node's responses and sockets, where Fastify's hooks do not tell enough.
import type { EventEmitter } from 'node:events'
import type { IncomingMessage } from 'node:http'
import type { Http2ServerRequest, ServerHttp2Stream } from 'node:http2'
import type { Server, Socket } from 'node:net'
import type { FastifyReply, FastifyRequest } from 'fastify'
import { ignore } from '../../maybe-async.ts'

/** The callbacks of responses that are queued behind another on a socket, which hear nothing of its closing. */
const queuedOn = new WeakMap<EventEmitter, Set<() => void>>()

const streamOf = (request: IncomingMessage): ServerHttp2Stream | undefined =>
  request.httpVersionMajor === 2 ? (request as unknown as Http2ServerRequest).stream : undefined

/** Whether the response is complete or the client has gone. */
function hasEnded ({ raw: response, request: { raw: request } }: FastifyReply): boolean {
  // The request of `injectWS` has no socket.
  return streamOf(request)?.destroyed ??
    (response.destroyed || response.writableFinished || request.socket?.destroyed === true)
}

/**
 * Calls back once, perhaps at once, when the response is complete or the client has gone. `onResponse` and
 * `onRequestAbort` each miss some of those endings. Gives a function that cancels this.
 */
export function whenResponseEnds (reply: FastifyReply, callback: () => void): () => void {
  if (hasEnded(reply)) {
    callback()
    return ignore
  }

  const { raw: response, request: { raw: request } } = reply
  const stream = streamOf(request)
  const emitter: EventEmitter = stream ?? response
  const queued = stream === undefined && response.socket === null ? queuedOnSocket(request.socket) : undefined
  // The listeners stay, since they go with the response, and removing them takes as long as a decision.
  let isWanted = true
  const cancel = (): void => {
    isWanted = false
    queued?.delete(end)
  }
  const end = (): void => {
    if (!isWanted) return
    cancel()
    callback()
  }
  emitter.on('close', end)
  // A moment ahead of 'close', so that a slot is back before `inject` resolves.
  if (stream === undefined) emitter.on('finish', end)
  queued?.add(end)
  return cancel
}

function queuedOnSocket (socket: EventEmitter): Set<() => void> {
  let callbacks = queuedOn.get(socket)
  if (callbacks === undefined) {
    queuedOn.set(socket, callbacks = new Set())
    socket.once('close', () => queuedOn.get(socket)!.forEach(callback => callback()))
  }
  return callbacks
}

/** Calls back when the status is final, and the headers are about to leave. An `onSend` hook would slow all routes. */
export function beforeHeadersLeave ({ raw: response }: FastifyReply, callback: () => void): void {
  const { writeHead } = response
  response.writeHead = (statusCode: number, ...rest: unknown[]) => {
    response.statusCode = statusCode
    callback()
    return writeHead.call(response, statusCode, ...rest as [])
  }
}

const readAddress = (socket: Socket): unknown => socket.remoteAddress

/** Node cannot tell the address of a client that has left, unless that was read before. */
export function keepAddresses (server: Server): void {
  for (const event of ['connection', 'secureConnection']) server.off(event, readAddress).on(event, readAddress)
}

/** True for a cancelled HTTP/2 stream, whose socket is gone. Clients on a Unix socket never had an address. */
export function hasLostAddress (reply: FastifyReply): boolean {
  if (reply.request.raw.socket?.remoteAddress !== undefined) return false
  return hasEnded(reply) && !reply.request.ip && !isOnUnixSocket(reply.request)
}

export const isOnUnixSocket = (request: FastifyRequest): boolean => typeof request.server.server.address() === 'string'

/**
 * Node stops looking after the socket of an upgrade, such as a WebSocket handshake. Its next owner may never hear of a
 * request that is refused or kept waiting, so until then the socket is ours to close.
 */
export const isUpgrade = (request: FastifyRequest): boolean => (request.raw as { upgrade?: boolean }).upgrade === true

/** Closes an upgrade's socket after an ordinary response. An upgrade that succeeds never finishes its response. */
export function closeUnlessUpgraded ({ raw: response, request: { raw: { socket } } }: FastifyReply): void {
  response.shouldKeepAlive = false
  response.once('finish', () => socket.destroy())
}

/** An upgrade's socket would stay half open when its client leaves. Gives a function that cancels this. */
export function closeWhenClientLeaves ({ raw: { socket } }: FastifyRequest): () => void {
  const close = (): void => { socket.destroy() }
  if (socket.readableEnded) close()
  socket.once('end', close)
  return () => socket.off('end', close)
}
