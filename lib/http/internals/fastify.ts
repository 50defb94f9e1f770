// What the plugin needs of Fastify, and Fastify does not document.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify'

/** Fastify makes each scope with its parent as the prototype. */
export const parentOf: (scope: object) => object | null = Object.getPrototypeOf

export const contains = (outer: object, inner: object): boolean =>
  outer === inner || Object.prototype.isPrototypeOf.call(outer, inner)

/** Fastify has no list of its routes, only a drawing of them. */
export const hasRoutes = (app: FastifyInstance): boolean => app.printRoutes().includes('/')

/** A request or a reply, with the fields that Fastify keeps under private symbols. */
type Private<Field> = Record<symbol, Field | undefined>

export type Handler = (request: FastifyRequest, reply: FastifyReply) => unknown

interface RouteContext {
  handler: Handler
}

// Each symbol is found by what it holds, not by its name. Another copy of Fastify in the process has its own.
let contextSymbol = Symbol('not found yet')
let headersSymbol = contextSymbol

/** One object for all requests of a route. `request.routeOptions` is built anew on each read, which is slow. */
export function routeContextOf (request: FastifyRequest): RouteContext | undefined {
  const fields = request as unknown as Private<RouteContext>
  if (fields[contextSymbol] === undefined) {
    const { config } = request.routeOptions
    contextSymbol = symbolOf(request, 'config', config) ?? contextSymbol
  }
  return fields[contextSymbol]
}

const symbolOf = (holder: object, name: string, value: unknown): symbol | undefined =>
  Object.getOwnPropertySymbols(holder).find(symbol => Reflect.get(holder, symbol)?.[name] === value)

/** By their names in lower case. */
type ReplyHeaders = Record<string, string | number>

const MARK = 'fastify-limiter-mark'

/** The object that `reply.header` writes to. Three calls of that method would add 18% to what a limit costs. */
export function headersOf (reply: FastifyReply): ReplyHeaders {
  return (reply as unknown as Private<ReplyHeaders>)[headersSymbol] ?? findHeaders(reply)
}

function findHeaders (reply: FastifyReply): ReplyHeaders {
  reply.header(MARK, MARK)
  headersSymbol = symbolOf(reply, MARK, MARK) ?? headersSymbol
  reply.removeHeader(MARK)
  // A Fastify that keeps headers in another way still gets them.
  return Reflect.get(reply, headersSymbol) ??
    new Proxy({}, { set: (_, name: string, value) => !!reply.header(name, value) })
}

/** Calls back after each `reply.send`. `reply.sent` tells less, since it stays false while an `onSend` hook runs. */
export function afterSend (reply: FastifyReply, callback: (payload: unknown) => void): void {
  const { send } = reply
  const watchedSend = (payload?: unknown) => {
    send.call(reply, payload)
    callback(payload)
    return reply
  }
  reply.send = watchedSend
}

/** Whether `call` sends the reply. */
export async function sendsReply (reply: FastifyReply, call: () => unknown): Promise<boolean> {
  const { then } = reply
  let isSending = false
  afterSend(reply, () => { isSending = true })
  // A reply is thenable. Awaiting a callback that returns it, as `reply.header()` does, would deadlock.
  reply.then = undefined as never
  try {
    await call()
    return isSending || reply.sent
  } finally {
    reply.then = then
  }
}

export const isHandlerTimeout = (error: unknown): boolean =>
  (error as { code?: unknown } | undefined)?.code === 'FST_ERR_HANDLER_TIMEOUT'

/** Only for a route with a `handlerTimeout`, since reading `request.signal` creates one. */
const timeoutSignalOf = (request: FastifyRequest): AbortSignal | undefined =>
  request.routeOptions.handlerTimeout > 0 ? request.signal : undefined

/** With an async `onSend` hook, `handlerTimeout` takes over a reply before `reply.sent` shows it. */
export const hasTimedOut = (request: FastifyRequest): boolean => isHandlerTimeout(timeoutSignalOf(request)?.reason)

/** Calls back, perhaps at once, when the request times out. */
export function whenTimedOut (request: FastifyRequest, callback: () => void): void {
  // The signal also aborts for a healthy request whose body has been read.
  const check = (): void => { if (hasTimedOut(request)) callback() }
  timeoutSignalOf(request)?.addEventListener('abort', check)
  check()
}
