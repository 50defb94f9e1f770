// Node stops looking after the socket of an upgrade, such as a WebSocket handshake. Its next owner may never
// hear of a request that is turned away or kept waiting, so until then the socket is ours to close.
import type { FastifyReply, FastifyRequest } from 'fastify'

export const isUpgrade = (request: FastifyRequest): boolean => (request.raw as { upgrade?: boolean }).upgrade === true

/** Closes the socket after an ordinary response. An upgrade that succeeds never finishes its response. */
export function closeUnlessUpgraded ({ raw: response, request: { raw: { socket } } }: FastifyReply): void {
  response.shouldKeepAlive = false
  response.once('finish', () => socket.destroy())
}

/** Such a socket stays half open when its client leaves. Gives a function that cancels this. */
export function closeWhenClientLeaves ({ raw: { socket } }: FastifyRequest): () => void {
  const close = (): void => { socket.destroy() }
  if (socket.readableEnded) close()
  socket.once('end', close)
  return () => socket.off('end', close)
}
