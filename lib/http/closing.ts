// How a limiter closes with its app.
import type { FastifyInstance, FastifyReply } from 'fastify'
import type { Core } from '../limiter/core.ts'
import { networkClock } from '../network-clock.ts'

const SWEEP_MS = 50

/** The servers of apps that have begun to close. */
const closing = new WeakSet<object>()

export function closeWithApp (app: FastifyInstance, core: Core): void {
  let sweep: NodeJS.Timeout | undefined
  // `onClose` runs only once all requests have ended, so waiters are answered here.
  app.addHook('preClose', async () => {
    closing.add(app.server)
    core.admitter.drain()
    if (core.drainMs === 0 || !app.server.listening) return
    // Node closes idle connections only once. One whose request ends later would hold up the close for a minute.
    sweep = networkClock.setInterval(() => app.server.closeIdleConnections?.(), SWEEP_MS).unref()
  })
  app.addHook('onClose', () => {
    networkClock.clearInterval(sweep)
    return core.close()
  })
}

/** Tells the client of a request that is decided during the shutdown not to reuse its connection. */
export function endKeepAliveIfClosing (reply: FastifyReply): void {
  const isHttp1 = reply.request.raw.httpVersionMajor === 1
  if (isHttp1 && closing.has(reply.server.server)) reply.header('connection', 'close')
}

/** Fastify logs every 5xx as an error, but this refusal is part of a healthy shutdown. */
export function logAsInfo (reply: FastifyReply, refusal: unknown): void {
  const { log } = reply
  const error = (details: { err?: unknown } | undefined, ...rest: [string?]) =>
    log[details?.err === refusal ? 'info' : 'error'](details, ...rest)
  reply.log = Object.create(log, { error: { value: error } })
}
