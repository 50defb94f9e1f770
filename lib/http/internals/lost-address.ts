// Node cannot tell the address of a client that has left. Counted under another key, it would escape its limit.
import type { Server, Socket } from 'node:net'
import type { FastifyReply } from 'fastify'
import { hasEnded } from './response-end.ts'

const watched = new WeakSet<Server>()

/** A socket keeps its address once that has been read. */
export function keepAddresses (server: Server): void {
  if (watched.has(server)) return
  watched.add(server)
  for (const event of ['connection', 'secureConnection']) server.on(event, (socket: Socket) => socket.remoteAddress)
}

/** True for a cancelled HTTP/2 stream, whose socket is gone. Clients on a Unix socket never had an address. */
export function hasLostAddress (reply: FastifyReply): boolean {
  if (reply.request.raw.socket?.remoteAddress !== undefined) return false
  return hasEnded(reply) && !reply.request.ip && typeof reply.server.server.address() !== 'string'
}
