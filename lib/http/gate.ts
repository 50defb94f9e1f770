import type { FastifyReply, FastifyRequest } from 'fastify'
import type { MaybePromise } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import type { Admitter } from '../limiter/admitter.ts'
import type { Client } from '../limiter/client.ts'
import type { PolicyClaim } from '../limiter/policy.ts'
import type { WhenGone } from '../limiter/queue/waiter.ts'
import { ignore, mapInOrder } from '../maybe-async.ts'
import { giveBackAfterResponse } from './after-response.ts'
import { endKeepAliveIfClosing } from './closing.ts'
import { setHeaders } from './headers.ts'
import type { Identifier } from './identify.ts'
import { hasTimedOut, whenTimedOut } from './internals/handler-timeout.ts'
import { hasLostAddress } from './internals/lost-address.ts'
import { whenResponseEnds } from './internals/response-end.ts'
import { closeUnlessUpgraded, closeWhenClientLeaves, isUpgrade } from './internals/upgrades.ts'
import type { Plan, RouteUse, Stage } from './plan.ts'
import { PROGRESS, decisionsOf, type LimitedRequest } from './progress.ts'
import { refuse } from './refuse.ts'
import type { RoutePolicy } from './route-policy.ts'

export type Done = (error?: Error) => void

type Claim = PolicyClaim<RoutePolicy>
/** `undefined` if the client left while it waited. */
type Answer = Admission<RoutePolicy> | undefined

/**
 * Takes a request through one stage of its plan: claims, admission, headers, and then the next hook or a refusal.
 * The `…Later` functions hold the closures for promises, so that the synchronous path allocates none.
 */
export class Gate {
  readonly #admitter: Admitter
  readonly #identifier: Identifier

  constructor (admitter: Admitter, identifier: Identifier) {
    this.#admitter = admitter
    this.#identifier = identifier
  }

  /** With the memory store and sync options, `done` is called before this returns. */
  pass (plan: Plan, stage: Stage | undefined, request: FastifyRequest, reply: FastifyReply, done: Done): void {
    if (stage === undefined) return done()
    // The client has left and its address is lost, so the request cannot be charged, and must not run.
    if (hasLostAddress(reply) && stage.uses.some(isEnforced)) return
    if (isUpgrade(request)) closeUnlessUpgraded(reply)

    let answer: MaybePromise<Answer>
    try {
      const claims = mapInOrder(stage.uses, this.#claim, request)
      answer = Array.isArray(claims) ? this.#admit(claims, stage, reply) : this.#admitLater(claims, stage, reply)
    } catch (error) {
      return fail(done, error)
    }
    if (answer !== undefined && 'then' in answer) respondLater(answer, plan, stage, reply, done)
    else respond(answer, plan, stage, reply, done)
  }

  readonly #claim = (use: RouteUse, request: FastifyRequest): MaybePromise<Claim | undefined> => {
    use.bind?.(request)
    const client = this.#identifier.identify(use.policy, request)
    return 'then' in client ? claimLater(use, client) : use.policy.claim(client, use.cost)
  }

  #admit (claims: Claim[], stage: Stage, reply: FastifyReply): MaybePromise<Answer> {
    const earlier = (reply.request as LimitedRequest)[PROGRESS]?.admission
    return this.#admitter.admit(claims, stage.mayWait ? whenClientLeaves(reply) : undefined, earlier)
  }

  #admitLater (claims: PromiseLike<Claim[]>, stage: Stage, reply: FastifyReply): PromiseLike<Answer> {
    return claims.then(claims => this.#admit(claims, stage, reply))
  }
}

const isEnforced = ({ policy }: RouteUse): boolean => policy.isEnforced

async function claimLater (use: RouteUse, client: PromiseLike<Client>): Promise<Claim | undefined> {
  return use.policy.claim(await client, use.cost)
}

function respondLater (answer: PromiseLike<Answer>, plan: Plan, stage: Stage, reply: FastifyReply, done: Done): void {
  answer.then(admission => respond(admission, plan, stage, reply, done), error => fail(done, error))
}

function respond (admission: Answer, plan: Plan, stage: Stage, reply: FastifyReply, done: Done): void {
  if (admission === undefined) return
  const request: LimitedRequest = reply.request
  const { refusal } = admission
  const progress = request[PROGRESS] = { admission, earlier: request[PROGRESS] ?? undefined, plan, reply }
  try {
    if (refusal === undefined && stage.actsAfterResponse) giveBackAfterResponse(admission, reply)
    if (stage.mayWait) endKeepAliveIfClosing(reply)
    setHeaders(reply, plan.formats, decisionsOf(progress), refusal)
    // A timeout may have answered while the store decided.
    if (refusal !== undefined && !reply.sent && !hasTimedOut(request)) refuse(reply, admission, failing(done))
  } catch (error) {
    return fail(done, error)
  }
  if (refusal === undefined) done()
}

const whenClientLeaves = (reply: FastifyReply): WhenGone => leave => {
  const { request } = reply
  const cancels = [
    whenResponseEnds(reply, leave),
    whenTimedOut(request, leave),
    isUpgrade(request) ? closeWhenClientLeaves(request) : ignore
  ]
  return () => cancels.forEach(cancel => cancel())
}

const failing = (done: Done) => (error: unknown): void => fail(done, error)

/** Fastify would take a falsy error for success, and let the request through. */
function fail (done: Done, error: unknown): void {
  done((error || new LimiterError('INVALID_RESULT', `a function of a policy threw ${show(error)}.`)) as Error)
}
