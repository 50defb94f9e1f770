// What the plugin needs of Node's responses and sockets, where Fastify's hooks do not tell enough.
import type { IncomingMessage } from 'node:http'
import type { Http2ServerRequest, ServerHttp2Stream } from 'node:http2'
import type { Server, Socket } from 'node:net'
import type { FastifyReply, FastifyRequest } from 'fastify'
import { shareListener } from '../../shared-listener.ts'

const streamOf = (request: IncomingMessage): ServerHttp2Stream | undefined =>
  request.httpVersionMajor === 2 ? (request as unknown as Http2ServerRequest).stream : undefined

/** Whether the response is complete or the client has gone. */
function hasEnded ({ raw: response, request: { raw: request } }: FastifyReply): boolean {
  // The request of `injectWS` has no socket.
  return streamOf(request)?.destroyed ??
    (response.destroyed || response.writableFinished || request.socket?.destroyed === true)
}

/**
 * Calls back, perhaps at once and perhaps twice, when the response is complete or the client has gone. `onResponse`
 * and `onRequestAbort` each miss some of those endings.
 */
export function whenResponseEnds (reply: FastifyReply, callback: () => void): void {
  const { raw: response, request: { raw: request } } = reply
  const stream = streamOf(request)
  if (hasEnded(reply)) {
    callback()
  } else if (stream !== undefined) {
    stream.on('close', callback)
  } else {
    // 'finish' comes a moment ahead of 'close', so that a slot is back before `inject` resolves.
    response.on('close', callback).on('finish', callback)
    if (response.socket !== null) return
    // A response that is queued behind another hears nothing when its socket closes.
    response.once('close', shareListener(request.socket, callback, listener => request.socket.once('close', listener)))
  }
}

/** Calls back when the status is final, and the headers are about to leave. An `onSend` hook would slow all routes. */
export function beforeHeadersLeave ({ raw: response }: FastifyReply, callback: () => void): void {
  const { writeHead } = response
  const watchedWriteHead = (statusCode: number, ...rest: unknown[]) => {
    response.statusCode = statusCode
    callback()
    return writeHead.call(response, statusCode, ...rest as [])
  }
  response.writeHead = watchedWriteHead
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

/** An upgrade's socket stays half open when its client leaves, so its response never ends. */
export function whenUpgradeIsLeft ({ raw: { socket } }: FastifyRequest, callback: () => void): void {
  if (socket.readableEnded) callback()
  else socket.once('end', callback)
}
