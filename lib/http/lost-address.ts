// Node cannot tell the address of a client that has left. Counted as somebody else, it would pass its limit and its lockout.
import type { Server, Socket } from 'node:net'
import type { FastifyReply } from 'fastify'
import { hasEnded } from './response-end.ts'

/** A socket keeps its address once that has been read. */
export function keepAddresses (server: Server): void {
  for (const event of ['connection', 'secureConnection']) server.on(event, (socket: Socket) => socket.remoteAddress)
}

/** That does not help a cancelled HTTP/2 stream. Clients on a Unix socket never had an address. */
export function hasLostAddress (reply: FastifyReply): boolean {
  return hasEnded(reply) && !reply.request.ip && typeof reply.server.server.address() !== 'string'
}
