// Fastify's `handlerTimeout` takes over a reply before `reply.sent` shows it, if an `onSend` hook is async.
import type { FastifyRequest } from 'fastify'
import { ignore } from '../../maybe-async.ts'

export const isHandlerTimeout = (error: unknown): boolean =>
  (error as { code?: unknown } | undefined)?.code === 'FST_ERR_HANDLER_TIMEOUT'

/** Only for a route with a timeout, since reading `request.signal` creates one. */
const signalOf = (request: FastifyRequest): AbortSignal | undefined =>
  request.routeOptions.handlerTimeout > 0 ? request.signal : undefined

export const hasTimedOut = (request: FastifyRequest): boolean => isHandlerTimeout(signalOf(request)?.reason)

/** Calls back, perhaps at once, when the request times out. Gives a function that cancels this. */
export function whenTimedOut (request: FastifyRequest, callback: () => void): () => void {
  const signal = signalOf(request)
  if (signal === undefined) return ignore
  // The signal also aborts for a healthy request whose body has been read.
  const check = (): void => { if (isHandlerTimeout(signal.reason)) callback() }
  signal.addEventListener('abort', check)
  check()
  return () => signal.removeEventListener('abort', check)
}
