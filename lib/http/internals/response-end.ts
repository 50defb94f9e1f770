// Fastify's `onResponse` and `onRequestAbort` each miss some endings, so the raw response is watched.
import type { EventEmitter } from 'node:events'
import type { IncomingMessage } from 'node:http'
import type { Http2ServerRequest, ServerHttp2Stream } from 'node:http2'
import type { FastifyReply } from 'fastify'
import { ignore } from '../../maybe-async.ts'

/** The callbacks of responses that are queued behind another on a socket, which hear nothing of its closing. */
const queuedOn = new WeakMap<EventEmitter, Set<() => void>>()

const streamOf = (request: IncomingMessage): ServerHttp2Stream | undefined =>
  request.httpVersionMajor === 2 ? (request as unknown as Http2ServerRequest).stream : undefined

/** Whether the response is complete or the client has gone. */
export function hasEnded ({ raw: response, request: { raw: request } }: FastifyReply): boolean {
  // The request of `injectWS` has no socket.
  return streamOf(request)?.destroyed ??
    (response.destroyed || response.writableFinished || request.socket?.destroyed === true)
}

/**
 * Calls back once, perhaps at once, when the response is complete or the client has gone. Gives a function
 * that cancels this.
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
