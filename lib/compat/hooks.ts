import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Hook } from '../../types/policy.ts'
import type { Done, Gate } from '../http/gate.ts'
import { planOf, type Plan, type RouteUse } from '../http/plan.ts'
import { PROGRESS, type LimitedRequest } from '../http/progress.ts'
import { RateLimitError } from '../http/rate-limit-error.ts'
import { answerAdmitted, answerRefused, asError } from './answer.ts'
import { extrasOf } from './extras.ts'
import type { Penalties } from './penalties.ts'

type Marked = FastifyRequest & Record<symbol, 'route' | 'decorator' | null | undefined>

const isTranslated = ({ policy }: RouteUse): boolean => extrasOf(policy) !== undefined

/**
 * Takes requests through the gate, and then answers as upstream does. Upstream, only the first limit of a
 * registration that meets a request counts it: the route's, or a hook from `fastify.rateLimit()`.
 */
export class Hooks {
  /** The request property that records which of the two has counted it. */
  readonly mark = Symbol('fastify-limiter.limitedBy')
  readonly #gate: Gate
  readonly #penalties: Penalties
  readonly #namedParts = new WeakMap<Plan, Plan>()

  constructor (gate: Gate, penalties: Penalties) {
    this.#gate = gate
    this.#penalties = penalties
  }

  /** Runs one stage of a route's plan. With the memory store and sync options, it admits before it returns. */
  run (whole: Plan, hook: Hook, request: FastifyRequest, reply: FastifyReply, done: Done): void {
    const plan = (request as Marked)[this.mark] === 'decorator' ? this.#namedPartOf(whole) : whole
    const stage = plan.stages[hook]
    if (stage === undefined || !stage.uses.some(isTranslated)) return this.#gate.pass(plan, stage, request, reply, done)
    ;(request as Marked)[this.mark] = 'route'
    this.#pass(plan, hook, request, reply, done)
  }

  /** The hook that `fastify.rateLimit()` gives. */
  standalone (use: RouteUse): (request: FastifyRequest, reply: FastifyReply) => Promise<void> {
    const plan = planOf([use])
    return async (request, reply) => {
      if ((request as Marked)[this.mark]) return
      ;(request as Marked)[this.mark] = 'decorator'
      await new Promise<void>((resolve, reject) => {
        this.#pass(plan, use.policy.hook, request, reply, error => error === undefined ? resolve() : reject(error))
      })
    }
  }

  #pass (plan: Plan, hook: Hook, request: LimitedRequest, reply: FastifyReply, done: Done): void {
    this.#gate.pass(plan, plan.stages[hook], request, reply, error => {
      if (error !== undefined) return this.#fail(error, reply, done)
      try {
        answerAdmitted(reply, request[PROGRESS]!.admission.decisions)
      } catch (thrown) {
        return done(asError(thrown))
      }
      done()
    })
  }

  /** The gate's 503s, and the refusals of named policies, go on as they are. */
  #fail (error: Error, reply: FastifyReply, done: Done): void {
    const refusal = (reply.request as LimitedRequest)[PROGRESS]?.admission.refusal
    const extras = refusal && extrasOf(refusal.claim.policy)
    const isOverLimit = error instanceof RateLimitError && !['closed', 'store-unavailable'].includes(error.reason)
    if (!isOverLimit || extras === undefined) return done(error)
    const fail = (value: unknown): void => done(asError(value))
    this.#penalties.impose(refusal!, extras, false)
      .then(penalty => answerRefused(reply, refusal!, extras, penalty))
      .then(fail, fail)
  }

  /** Named policies still apply after a decorator's hook has counted the request. */
  #namedPartOf (plan: Plan): Plan {
    if (!this.#namedParts.has(plan)) this.#namedParts.set(plan, planOf(plan.uses.filter(use => !isTranslated(use))))
    return this.#namedParts.get(plan)!
  }
}
