// What remains to be done for an admitted request, once it is over.
import type { FastifyReply } from 'fastify'
import { LimiterError } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import { isLease, type Grant } from '../limiter/grant.ts'
import { andThen, attempt } from '../maybe-async.ts'
import { releaseAfterWork } from './internals/handler-end.ts'
import { whenResponseEnds } from './internals/response-end.ts'
import type { RoutePolicy } from './route-policy.ts'

export function giveBackAfterResponse (admission: Admission<RoutePolicy>, reply: FastifyReply): void {
  const { decisions } = admission
  try {
    for (let index = 0; index < decisions.length; index++) {
      const decision = decisions[index]
      const { policy } = decision.claim
      const grant = policy.actsAfterResponse ? admission.grantAt(index) : undefined
      if (grant === undefined) continue
      if (isLease(decision)) releaseAfterWork(reply.request, reply, grant)
      else refundUnlessCounted(grant, policy, reply)
    }
  } catch (error) {
    admission.cancel()
    throw error
  }
}

function refundUnlessCounted (grant: Grant, { name, options }: RoutePolicy, reply: FastifyReply): void {
  whenResponseEnds(reply, () => {
    // A client that hangs up stays charged, or it could guess passwords for free.
    if (!reply.raw.writableEnded) return
    attempt(() => andThen(options.countWhen!(reply.request, reply), counted => {
      if (typeof counted === 'boolean') return counted ? undefined : grant.giveBack()
      throw new LimiterError('INVALID_RESULT', `its result is ${typeof counted}, but must be true or false.`)
    }), err => {
      reply.log.error({ err }, `fastify-limiter: countWhen in policy '${name}' failed, so the request stays charged`)
    })
  })
}
