// Node stops looking after the socket of an upgrade, such as a WebSocket handshake. Its next owner may never
// hear of a request that is turned away or kept waiting, so until then the socket is ours to close.
import type { FastifyReply, FastifyRequest } from 'fastify'
import { whenResponseEnds } from './response-end.ts'

export const isUpgrade = (request: FastifyRequest): boolean => (request.raw as { upgrade?: boolean }).upgrade === true

/** An upgrade that succeeds takes over the socket, and never finishes the response. */
export function closeUnlessUpgraded ({ raw: response, request: { raw: { socket } } }: FastifyReply): void {
  response.shouldKeepAlive = false
  response.once('finish', () => socket.destroy())
}

/** Calls back once if the client leaves, or something else answers it. Gives a function that cancels this. */
export function whenWaiterLeaves (reply: FastifyReply, leave: () => void): () => void {
  const cancel = whenResponseEnds(reply, leave)
  if (!isUpgrade(reply.request)) return cancel

  const { socket } = reply.request.raw
  const hangUp = (): void => { socket.destroy() }
  if (socket.readableEnded) hangUp()
  socket.once('end', hangUp)
  return () => {
    socket.off('end', hangUp)
    cancel()
  }
}
