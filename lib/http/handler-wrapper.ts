import type { FastifyReply, FastifyRequest } from 'fastify'
import { LimiterError } from '../errors.ts'

export type Handler = (request: FastifyRequest, reply: FastifyReply) => unknown
export type Wrapper = (handler: Handler, request: FastifyRequest, reply: FastifyReply) => unknown

const wrapped = new WeakSet<object>()

/**
 * Puts `wrapper` around the handler of the request's route, once for each route.
 *
 * This is the one use of Fastify's internals. No hook says when a handler has finished, and `onRoute` misses
 * the routes declared before the plugin loaded. If the internals change, requests fail; none goes unlimited.
 */
export function wrapHandler (request: FastifyRequest, wrapper: Wrapper): void {
  const { config, handler } = request.routeOptions
  if (wrapped.has(handler)) return
  const context = Object.getOwnPropertySymbols(request)
    .map(symbol => Reflect.get(request, symbol) as { config?: unknown, handler?: Handler } | undefined)
    .find(value => value?.config === config && value.handler === handler)
  if (context === undefined) {
    throw new LimiterError('UNSUPPORTED_FASTIFY', `concurrency policies cannot watch handlers in Fastify ${request.server.version}. Upgrade fastify-limiter.`)
  }
  context.handler = (request, reply) => wrapper(handler as Handler, request, reply)
  wrapped.add(context.handler)
}
