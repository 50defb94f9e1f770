// Takes a request through the policies of one hook: claims, admission, headers, and then the next hook or a refusal.
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Hook, MaybePromise } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import type { Client } from '../limiter/client.ts'
import { isLease } from '../limiter/grant.ts'
import type { PolicyClaim } from '../limiter/policy.ts'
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
import { refuse } from './refuse.ts'
import type { RouteDecision, RoutePolicy } from './route-policy.ts'

export type Done = (error?: Error) => void

type Claim = PolicyClaim<RoutePolicy>
/** `undefined` if the client left while it waited. */
type Answer = Admission<RoutePolicy> | undefined

/** Where a request keeps its `Progress`. */
export const PROGRESS = Symbol('fastify-limiter.progress')

/** The latest hook at which a request has passed the gate, and those before it. */
export interface Progress {
  readonly admission: Admission<RoutePolicy>
  readonly earlier: Progress | null | undefined
  readonly plan: Plan
  readonly reply: FastifyReply
}

export type LimitedRequest = FastifyRequest & { [PROGRESS]?: Progress | null }

const decisionsOf = ({ admission, earlier }: Progress): readonly RouteDecision[] =>
  earlier ? [...decisionsOf(earlier), ...admission.decisions] : admission.decisions

export function showInHeaders (progress: Progress): void {
  setHeaders(progress.reply, progress.plan.formats, decisionsOf(progress), progress.admission.refusal)
}

/** With the memory store and sync options, `done` is called before this returns. */
export function passGate (plan: Plan, hook: Hook, reply: FastifyReply, done: Done): void {
  const uses = plan.stages[hook]
  if (uses === undefined) return done()
  // The client has left and its address is lost, so the request cannot be charged, and must not run.
  if (hasLostAddress(reply) && uses.some(({ policy }) => policy.isEnforced)) return
  if (isUpgrade(reply.request)) closeUnlessUpgraded(reply)

  let answer: MaybePromise<Answer>
  try {
    const claims = mapInOrder(uses, claimFor, reply.request)
    answer = Array.isArray(claims) ? admit(claims, plan, reply) : claims.then(claims => admit(claims, plan, reply))
  } catch (error) {
    return done(asError(error))
  }
  if (answer === undefined || !('then' in answer)) respond(answer, plan, reply, done)
  else answer.then(admission => respond(admission, plan, reply, done), error => done(asError(error)))
}

function claimFor ({ policy, cost, bind }: RouteUse, request: FastifyRequest): MaybePromise<Claim | undefined> {
  bind?.(request)
  let client: MaybePromise<Client>
  try {
    client = policy.identify(request)
  } catch (error) {
    return policy.excuse(error)
  }
  return 'then' in client
    ? client.then(client => policy.claim(client, cost), error => policy.excuse(error))
    : policy.claim(client, cost)
}

function admit (claims: Claim[], plan: Plan, reply: FastifyReply): MaybePromise<Answer> {
  const earlier = (reply.request as LimitedRequest)[PROGRESS]?.admission
  return plan.admitter.admit(claims, plan.mayWait ? whenClientLeaves(reply) : undefined, earlier)
}

const whenClientLeaves = (reply: FastifyReply): WhenGone => leave => {
  const { request } = reply
  let isWaiting = true
  function end (): void {
    if (!isWaiting) return
    isWaiting = false
    leave()
  }
  whenResponseEnds(reply, end)
  whenTimedOut(request, end)
  if (isUpgrade(request)) whenUpgradeIsLeft(request, () => isWaiting && request.socket.destroy())
  return () => { isWaiting = false }
}

function respond (admission: Answer, plan: Plan, reply: FastifyReply, done: Done): void {
  if (admission === undefined) return
  const request: LimitedRequest = reply.request
  const isAdmitted = admission.refusal === undefined
  const progress = request[PROGRESS] = { admission, earlier: request[PROGRESS], plan, reply }
  try {
    if (isAdmitted && plan.actsAfterResponse) actAfterResponse(admission, reply)
    if (plan.mayWait) endKeepAliveIfClosing(reply)
    showInHeaders(progress)
    // A timeout may have answered while the store decided.
    if (!isAdmitted && !reply.sent && !hasTimedOut(request)) refuse(reply, admission, error => done(asError(error)))
  } catch (error) {
    admission.cancel()
    return done(asError(error))
  }
  if (isAdmitted) done()
}

function actAfterResponse (admission: Admission<RoutePolicy>, reply: FastifyReply): void {
  admission.decisions.forEach((decision, index) => {
    const { policy } = decision.claim
    const grant = policy.actsAfterResponse && admission.grantAt(index)
    if (!grant) return
    if (isLease(decision)) releaseAfterWork(reply.request, reply, grant)
    else refundUnlessCounted(grant, policy, reply)
  })
}

/** Fastify would take a falsy error for success, and let the request through. */
export const asError = (error: unknown): Error =>
  (error || new LimiterError('INVALID_RESULT', `a function of a policy gave or threw ${show(error)}.`)) as Error
