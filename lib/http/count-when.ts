import type { FastifyReply } from 'fastify'
import { LimiterError } from '../errors.ts'
import type { Grant } from '../limiter/grant.ts'
import { andThen, attempt } from '../maybe-async.ts'
import { toBoolean } from '../schema.ts'
import { beforeHeadersLeave, whenResponseEnds } from './internals/connection.ts'
import { afterSend } from './internals/fastify.ts'

/** Asks `countWhen` once the reply is known. A request that never gets one stays charged. */
export function refundUnlessCounted (grant: Grant, reply: FastifyReply): void {
  const { policy: { name }, client } = grant.decision.claim
  let hasAsked = false
  function ask (): void {
    if (hasAsked) return
    hasAsked = true
    attempt(() => andThen(client.options.countWhen!(reply.request, reply), result => {
      const counts = toBoolean(result)
      if (typeof counts === 'boolean') return counts ? undefined : grant.release()
      // Not the value itself, which may be a key.
      throw new LimiterError('INVALID_RESULT', `its result is ${typeof result}, but must be true or false.`)
    }), err => {
      reply.log.error({ err }, `fastify-limiter: countWhen in policy '${name}' failed, so the request stays charged`)
    })
  }

  whenResponseEnds(reply, () => {
    if (reply.raw.headersSent) return ask()
    // The client has left. The status is still the default 200, by which a wrong password would be refunded.
    beforeHeadersLeave(reply, ask)
    // For a stream, Fastify writes no headers to a closed response. An error has yet to pass the error handler.
    afterSend(reply, payload => { if (!(payload instanceof Error)) ask() })
  })
}
