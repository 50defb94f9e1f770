import type { FastifyRequest } from 'fastify'
import type { RequestRateLimit } from '../../types/limiter.ts'
import { LimiterError } from '../errors.ts'
import { resultOf } from '../limiter/bid.ts'
import type { Engine } from '../limiter/engine.ts'
import { assertAdjustable } from '../limiter/limiter.ts'
import { findPolicy } from '../options/choice.ts'
import { wholeNumber } from '../options/schema.ts'
import { validate } from '../options/validate.ts'
import type { Plan } from './plan.ts'
import type { RouteBid, RoutePolicy } from './route-policy.ts'

/** The bids of the stages that have run. */
export const BIDS = Symbol('fastify-limiter.bids')

export type LimitedRequest = FastifyRequest & { [BIDS]?: readonly RouteBid[] | null }

const cost = wholeNumber(0)

/**
 * `request.rateLimit`, made only for those who ask. Its methods throw at once for a wrong argument and never
 * reject, so that they need no `await`, and an outage does not fail a request whose work is done.
 */
export function requestView (request: LimitedRequest, engine: Engine, policies: ReadonlyMap<string, RoutePolicy>, plan: () => Plan): RequestRateLimit {
  /** `undefined` for a client that is exempt. */
  const bidOf = (name: string, call: string): RouteBid | undefined => {
    const bid = request[BIDS]?.find(({ policy }) => policy.name === name)
    if (bid !== undefined) return bid
    findPolicy(name, `the policy given to ${call}`, policies)
    if (!plan().uses.some(({ policy }) => policy.name === name)) {
      throw new LimiterError('INVALID_ARGUMENT', `${call} was given policy '${name}', which does not apply to this route. Use app.limiter for it.`)
    }
  }

  const view = Object.create(null, {
    settle: {
      value (name: string, actualCost: number): Promise<void> {
        const bid = bidOf(name, 'settle')
        assertAdjustable(policies.get(name)!, 'settle')
        validate(cost, actualCost, 'the cost given to settle', 'INVALID_ARGUMENT')
        return Promise.resolve(bid && engine.settle(bid, actualCost))
      }
    },
    reset: {
      value (name: string): Promise<void> {
        const bid = bidOf(name, 'reset')
        return Promise.resolve(bid && engine.reset(bid))
      }
    }
  })
  for (const bid of request[BIDS] ?? []) view[bid.policy.name] = { ...resultOf(bid), key: bid.client.key, cost: bid.cost }
  return view
}
