// Takes a request through the policies of one hook: claims, admission, headers, and then the next hook or a refusal.
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { MaybePromise } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import { hasQueue, type Answer } from '../limiter/admitter.ts'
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

/**
 * `stage` is the part of a plan that runs at one hook. With the memory store and sync options, `done` is called before
 * this returns. Promises get bound functions, since what a closure captures would be allocated for every request.
 */
export function passGate (stage: Plan, reply: FastifyReply, done: Done): void {
  if (stage.length === 0) return done()
  // The client has left and its address is lost, so the request cannot be charged, and must not run.
  if (hasLostAddress(reply) && stage.some(({ policy }) => policy.mode === 'enforce')) return
  if (isUpgrade(reply.request)) closeUnlessUpgraded(reply)

  let answer: Answer
  try {
    const claims = mapInOrder(stage, claimFor, reply.request)
    answer = Array.isArray(claims) ? admit(stage, reply, claims) : claims.then(admit.bind(null, stage, reply))
  } catch (error) {
    return fail(done, error)
  }
  if (answer && 'then' in answer) answer.then(respond.bind(null, reply, done), fail.bind(null, done))
  else respond(reply, done, answer)
}

function admit (stage: Plan, reply: FastifyReply, claims: PolicyClaim[]): Answer {
  const whenGone = claims.some(hasQueue) ? whenClientLeaves(reply) : undefined
  const request: LimitedRequest = reply.request
  return stage[0].policy.host.admitter.admit(claims, whenGone, request[PROGRESS]?.admission.waitedMs)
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

function respond (reply: FastifyReply, done: Done, admission: Admission | undefined): void {
  if (admission === undefined) return
  const request: LimitedRequest = reply.request
  const { decisions, refusal } = admission
  const progress = request[PROGRESS] = { admission, earlier: request[PROGRESS], reply }
  try {
    for (let index = 0; index < decisions.length; index++) {
      const { policy } = decisions[index].claim
      // A waiter may be answered during the shutdown.
      if (policy.queue !== undefined) endKeepAliveIfClosing(reply)
      const holdsSlot = isLease(decisions[index])
      const grant = (holdsSlot || policy.options.countWhen) && admission.grantAt(index)
      if (!grant) continue
      if (holdsSlot) releaseAfterWork(request, reply, grant)
      else refundUnlessCounted(grant, reply)
    }
    setHeaders(progress)
    // A timeout may have answered while the store decided.
    if (refusal && !reply.sent && !hasTimedOut(request)) refuse(reply, admission, fail.bind(null, done))
  } catch (error) {
    for (const index of decisions.keys()) admission.grantAt(index)?.release(true)
    return fail(done, error)
  }
  if (!refusal) done()
}

/** Fastify would take a falsy error for success, and let the request through. */
export function fail (done: Done, error: unknown): void {
  done((error || new LimiterError('INVALID_RESULT', `a function of a policy gave or threw ${show(error)}.`)) as Error)
}
