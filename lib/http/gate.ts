import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Hook, MaybePromise } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Engine } from '../limiter/engine.ts'
import { ABANDONED, type Outcome } from '../limiter/outcome.ts'
import { andThen, attempt, ignore, isPromise, mapInOrder } from '../maybe-async.ts'
import { hasTimedOut, whenTimedOut } from './handler-timeout.ts'
import { setHeaders } from './headers.ts'
import type { Identifier } from './identify.ts'
import { hasLostAddress } from './lost-address.ts'
import type { Plan, Stage } from './plan.ts'
import { refuse } from './refuse.ts'
import { BIDS, type LimitedRequest } from './request-view.ts'
import { whenResponseEnds } from './response-end.ts'
import type { RouteBid } from './route-policy.ts'
import { holdSlot } from './slot-holder.ts'
import { closeUnlessUpgraded, closeWhenClientLeaves, isUpgrade } from './upgrades.ts'

export type Done = (error?: Error) => void

/** Takes a request through one stage of its plan: bids, verdicts, headers, and then on or away. */
export class Gate {
  readonly #engine: Engine
  readonly #identifier: Identifier

  constructor (engine: Engine, identifier: Identifier) {
    this.#engine = engine
    this.#identifier = identifier
  }

  /** With the memory store and sync options, `done` is called before this returns. */
  pass (plan: Plan, hook: Hook, request: LimitedRequest, reply: FastifyReply, done: Done): void {
    const stage = plan.stages[hook]
    if (stage === undefined) return done()
    // Nobody waits for an answer, and nobody could be charged.
    if (hasLostAddress(reply) && stage.uses.some(({ policy }) => !policy.dryRun)) return
    if (isUpgrade(request)) closeUnlessUpgraded(reply)

    let passed: MaybePromise<boolean>
    try {
      passed = andThen(this.#bidsFor(stage, request), offered => {
        const bids = offered.includes(undefined) ? offered.filter(bid => bid !== undefined) : offered as RouteBid[]
        const outcome = this.#engine.admit(bids, stage.mayWait ? leave => whenWaiterLeaves(reply, leave) : undefined)
        return andThen(outcome, outcome => this.#act(outcome, bids, plan, stage, reply, done))
      })
    } catch (error) {
      return fail(done, error)
    }
    if (isPromise(passed)) passed.then(passed => passed && done(), error => fail(done, error))
    else if (passed) done()
  }

  #bidsFor (stage: Stage, request: FastifyRequest): MaybePromise<Array<RouteBid | undefined>> {
    return mapInOrder(stage.uses, ({ policy, cost }) => andThen(this.#identifier.identify(policy, request), client => policy.bid(client, cost)))
  }

  /** Gives whether the request goes on. */
  #act (outcome: Outcome<RouteBid>, bids: RouteBid[], plan: Plan, stage: Stage, reply: FastifyReply, done: Done): boolean {
    if (outcome === ABANDONED) return false
    const request: LimitedRequest = reply.request
    const soFar = request[BIDS] = request[BIDS]?.concat(bids) ?? bids
    if (outcome === undefined && stage.followsUp) this.#followUp(bids, reply)
    setHeaders(reply, plan.formats, soFar, outcome?.bid)
    // A timeout may have answered while the store decided.
    if (outcome !== undefined && !reply.sent && !hasTimedOut(request)) refuse(request, reply, outcome, error => fail(done, error))
    return outcome === undefined
  }

  #followUp (bids: RouteBid[], reply: FastifyReply): void {
    const giveBack = (bid: RouteBid): void => { this.#engine.giveBack(bid) }
    try {
      for (const bid of bids) {
        if (!bid.charged) continue
        if (bid.rule.algorithm.leases) {
          holdSlot(reply.request, reply, { release: () => giveBack(bid), leaseMs: bid.rule.leaseMs, enforced: !bid.policy.dryRun })
        } else if (bid.policy.options.countWhen !== undefined) {
          whenResponseEnds(reply, () => refundUnlessCounted(bid, reply, giveBack))
        }
      }
    } catch (error) {
      bids.forEach(giveBack)
      throw error
    }
  }
}

function whenWaiterLeaves (reply: FastifyReply, leave: () => void): () => void {
  const { request } = reply
  const cancels = [whenResponseEnds(reply, leave), whenTimedOut(request, leave), isUpgrade(request) ? closeWhenClientLeaves(request) : ignore]
  return () => cancels.forEach(cancel => cancel())
}

/** Fastify would take a falsy error for success, and let the request through. */
function fail (done: Done, error: unknown): void {
  done((error || new LimiterError('INVALID_RESULT', `a function of a policy threw ${show(error)}.`)) as Error)
}

function refundUnlessCounted (bid: RouteBid, reply: FastifyReply, refund: (bid: RouteBid) => void): void {
  // A client that hangs up stays charged, or it could guess passwords for free.
  if (!reply.raw.writableEnded) return
  const { name, options } = bid.policy
  attempt(() => andThen(options.countWhen!(reply.request, reply), counted => {
    if (typeof counted !== 'boolean') throw new LimiterError('INVALID_RESULT', `its result is ${typeof counted}, but must be true or false.`)
    if (!counted) refund(bid)
  }), err => reply.log.error({ err }, `fastify-limiter: countWhen in policy '${name}' failed, so the request stays charged`))
}
