// What remains to be done for an admitted request, once it is over.
import type { FastifyReply } from 'fastify'
import type { LeaseLimits } from '../algorithms/concurrency.ts'
import type { Rule } from '../algorithms/rule.ts'
import { LimiterError } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import type { Grant } from '../limiter/grant.ts'
import { andThen, attempt } from '../maybe-async.ts'
import { releaseAfterWork } from './internals/handler-end.ts'
import { whenResponseEnds } from './internals/response-end.ts'
import type { RoutePolicy } from './route-policy.ts'

export function giveBackAfterResponse (admission: Admission<RoutePolicy>, reply: FastifyReply): void {
  const { verdicts } = admission
  try {
    for (let index = 0; index < verdicts.length; index++) {
      const { policy, rule, dryRun } = verdicts[index].claim
      const isLease = policy.algorithm.holds === 'leases'
      const grant = isLease || policy.options.countWhen !== undefined ? admission.grantAt(index) : undefined
      if (grant === undefined) continue
      if (isLease) releaseAfterWork(reply.request, reply, { lease: grant, graceMs: leaseMsOf(rule), dryRun })
      else refundUnlessCounted(grant, policy, reply)
    }
  } catch (error) {
    admission.cancel()
    throw error
  }
}

const leaseMsOf = (rule: Rule): number => (rule as Rule & LeaseLimits).leaseMs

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
