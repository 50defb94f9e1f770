// The rules of who may join a queue, which are .NET's with priorities and shares added.
import type { PolicyClaim } from '../policy.ts'
import type { Candidate } from './order/candidate.ts'
import type { Waiter } from './waiter.ts'
import type { Order } from './order/order.ts'

export const sequenceOf = ({ policy }: PolicyClaim, arrival: number): number =>
  policy.queue!.newestFirst ? -arrival : arrival

/** Who must go so that a newcomer can join: nobody if there is room, and `undefined` if it cannot join. */
export function victimsFor (
  order: Order | undefined, claim: PolicyClaim, newcomer: Candidate, isAtMaxWaiting: boolean
): Waiter[] | undefined {
  const capacity = claim.policy.queue!.capacity(claim.rule)
  const excess = (order?.cost ?? 0) + claim.cost - capacity
  if (excess <= 0 && !isAtMaxWaiting) return []
  return claim.cost > capacity ? undefined : order?.victimsFor(newcomer, excess, Date.now())
}

/**
 * For a request that is refused behind others: how much must have fitted before its retry succeeds, from which the
 * store works out `Retry-After`. That is enough to make room in the queue, or else all who wait and the request.
 */
export function demandBehind (
  order: Order, { policy, rule, cost }: PolicyClaim, willQueue: boolean
): number {
  const excess = order.cost + cost - policy.queue!.capacity(rule)
  if (!willQueue || excess <= 0 || excess > order.cost) return order.cost + cost
  let freed = 0
  for (const waiter of order.upcoming()) if ((freed += waiter.cost) >= excess) break
  return freed
}
