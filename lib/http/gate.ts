// Takes a request through the policies of one hook: claims, admission, headers, and then the next hook or a refusal.
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Hook, MaybePromise } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import type { Answer } from '../limiter/admitter.ts'
import type { Client } from '../limiter/client.ts'
import { isLease } from '../limiter/grant.ts'
import type { MaybeClaim, PolicyClaim } from '../limiter/policy.ts'
import type { WhenGone } from '../limiter/queue/waiter.ts'
import { mapInOrder } from '../maybe-async.ts'
import { endKeepAliveIfClosing } from './closing.ts'
import { refundUnlessCounted } from './count-when.ts'
import { setHeaders } from './headers.ts'
import {
  closeUnlessUpgraded, hasLostAddress, isUpgrade, whenResponseEnds, whenUpgradeIsLeft
} from './internals/connection.ts'
import { hasTimedOut, whenTimedOut } from './internals/fastify.ts'
import { releaseAfterWork } from './internals/handler-end.ts'
import type { Plan, RouteUse } from './planner.ts'
import { PROGRESS, type LimitedRequest } from './progress.ts'
import { refuse } from './refuse.ts'

export type Done = (error?: Error) => void

/** Whether a policy of the plan runs at the hook. */
export const runsAt = (hook: Hook, plan: Plan): boolean => plan.some(({ policy }) => policy.runsAt === hook)

/** With the memory store and sync options, `done` is called before this returns. */
export function passGate (plan: Plan, hook: Hook, reply: FastifyReply, done: Done): void {
  if (!runsAt(hook, plan)) return done()
  const request: LimitedRequest = reply.request
  // The client has left and its address is lost, so the request cannot be charged, and must not run.
  if (hasLostAddress(reply) && plan.some(({ policy }) => policy.runsAt === hook && policy.mode === 'enforce')) return
  if (isUpgrade(request)) closeUnlessUpgraded(reply)

  const { admitter } = plan[0].policy.host
  const admit = (claims: PolicyClaim[]) =>
    admitter.admit(claims, whenClientLeaves(reply), request[PROGRESS]?.admission.waitedMs)
  let answer: Answer
  try {
    const claims = mapInOrder(plan, use => use.policy.runsAt === hook ? claimFor(use, request) : undefined)
    answer = Array.isArray(claims) ? admit(claims) : claims.then(admit)
  } catch (error) {
    return done(asError(error))
  }
  if (answer === undefined || !('then' in answer)) respond(answer, reply, done)
  else answer.then(admission => respond(admission, reply, done), error => done(asError(error)))
}

function claimFor ({ policy, cost, options = policy.options }: RouteUse, request: FastifyRequest): MaybeClaim {
  let client: MaybePromise<Client>
  try {
    client = policy.identify(request, options)
  } catch (error) {
    return policy.excuse(error)
  }
  return 'then' in client
    ? client.then(client => policy.claim(client, cost), error => policy.excuse(error))
    : policy.claim(client, cost)
}

const whenClientLeaves = (reply: FastifyReply): WhenGone => leave => {
  const { request } = reply
  let isWaiting = true
  const end = () => isWaiting && leave()
  whenResponseEnds(reply, end)
  whenTimedOut(request, end)
  if (isUpgrade(request)) whenUpgradeIsLeft(request, () => isWaiting && request.socket.destroy())
  return () => { isWaiting = false }
}

function respond (admission: Admission | undefined, reply: FastifyReply, done: Done): void {
  if (admission === undefined) return
  const request: LimitedRequest = reply.request
  const isAdmitted = admission.refusal === undefined
  const progress = request[PROGRESS] = { admission, earlier: request[PROGRESS], reply }
  try {
    admission.decisions.forEach((decision, index) => {
      const { policy } = decision.claim
      // A waiter may be answered during the shutdown.
      if (policy.queue !== undefined) endKeepAliveIfClosing(reply)
      const holdsSlot = isLease(decision)
      const grant = isAdmitted && (holdsSlot || policy.options.countWhen) && admission.grantAt(index)
      if (!grant) return
      if (holdsSlot) releaseAfterWork(request, reply, grant)
      else refundUnlessCounted(grant, reply)
    })
    setHeaders(progress)
    // A timeout may have answered while the store decided.
    if (!isAdmitted && !reply.sent && !hasTimedOut(request)) refuse(reply, admission, error => done(asError(error)))
  } catch (error) {
    for (const index of admission.decisions.keys()) admission.grantAt(index)?.release(true)
    return done(asError(error))
  }
  if (isAdmitted) done()
}

/** Fastify would take a falsy error for success, and let the request through. */
export const asError = (error: unknown): Error =>
  (error || new LimiterError('INVALID_RESULT', `a function of a policy gave or threw ${show(error)}.`)) as Error
