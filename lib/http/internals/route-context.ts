// Fastify keeps a route's handler and config in a context, which each request holds under a private symbol.
import type { FastifyReply, FastifyRequest } from 'fastify'
import { LimiterError } from '../../errors.ts'

export type Handler = (request: FastifyRequest, reply: FastifyReply) => unknown
export type Wrapper = (handler: Handler, request: FastifyRequest, reply: FastifyReply) => unknown

interface RouteContext {
  readonly config: unknown
  handler: Handler
}

let contextSymbol = Symbol('not found yet')

function contextOf (request: FastifyRequest): RouteContext | undefined {
  return (request as unknown as Record<symbol, RouteContext | undefined>)[contextSymbol] ?? findContext(request)
}

/** By what it holds, not by its name. Another copy of Fastify in the process has a symbol of its own. */
function findContext (request: FastifyRequest): RouteContext | undefined {
  const { config, handler } = request.routeOptions
  for (const symbol of Object.getOwnPropertySymbols(request)) {
    const context = Reflect.get(request, symbol) as RouteContext | undefined
    if (context?.config !== config || context.handler !== handler) continue
    contextSymbol = symbol
    return context
  }
}

/** One object for all requests of a route. `routeOptions` is built anew on each read, at a tenth of a limit's cost. */
export const routeIdentity = (request: FastifyRequest): object => contextOf(request) ?? request.routeOptions.config

const wrappers = new WeakSet<Handler>()

/**
 * Puts `wrapper` around the handler of the request's route, once for each route. No hook says when a handler has
 * finished, and `onRoute` misses the routes declared before the plugin loaded. If Fastify changes, requests fail;
 * none goes unlimited.
 */
export function wrapHandler (request: FastifyRequest, wrapper: Wrapper): void {
  const context = contextOf(request)
  if (context === undefined) {
    throw new LimiterError('UNSUPPORTED_FASTIFY',
      `concurrency policies cannot watch handlers in Fastify ${request.server.version}. Upgrade fastify-limiter.`)
  }
  if (!wrappers.has(context.handler)) wrappers.add(context.handler = wrapped(context.handler, wrapper))
}

const wrapped = (handler: Handler, wrapper: Wrapper): Handler => (request, reply) => wrapper(handler, request, reply)
