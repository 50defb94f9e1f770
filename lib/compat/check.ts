// The function that `fastify.createRateLimit()` gives.
import type { RateLimitCheck, RateLimitCheckOptions } from '../../types/compat.ts'
import { invalidOption } from '../errors.ts'
import { toSeconds } from '../http/headers.ts'
import type { RouteUse } from '../http/planner.ts'
import { unavailable } from '../limiter/api/arguments.ts'
import type { Client } from '../limiter/client.ts'
import type { Core } from '../limiter/core.ts'
import { adjust } from '../limiter/grant.ts'
import type { PolicyClaim } from '../limiter/policy.ts'
import { refuses, type Decision } from '../stores/decision.ts'
import { excessOf, penalise } from './penalties.ts'
import { ClassStore } from './store-class.ts'
import { extrasOf } from './translate.ts'

export function createCheck ({ policy, options }: RouteUse): RateLimitCheck {
  if (policy.algorithm.holds !== undefined) {
    throw invalidOption(
      `createRateLimit cannot hold a place under '${policy.algorithm.name}'. Use app.limiter.acquire.`)
  }
  return async (request, checkOptions) => {
    let client: Client | undefined
    try {
      client = await policy.identify(request, options)
    } catch (error) {
      policy.excuse(error)
    }
    const key = client?.given ?? ''
    const claim = client && await policy.claim(client)
    if (claim === undefined) return { isAllowed: true, key }

    const { decision, isExceeded, isBanned, waitMs } = await judge(policy.host, claim, checkOptions ?? {})
    if (decision.status === 'unavailable') throw unavailable('a check from createRateLimit')
    const { max, windowMs: timeWindow } = claim.rule
    const remaining = decision.source === 'nobody' ? max : decision.remaining
    const ttl = waitMs ?? decision.resetMs
    return {
      isAllowed: false, key, max, timeWindow, remaining, ttl, ttlInSeconds: toSeconds(ttl), isExceeded, isBanned
    }
  }
}

/** Counts the request, or else refunds or peeks, as the check's options say. */
async function judge (
  { admitter, store }: Core, claim: PolicyClaim, { refund, increment }: RateLimitCheckOptions
): Promise<{ decision: Decision, isExceeded: boolean, isBanned: boolean, waitMs?: number }> {
  if (refund !== true && increment !== false) {
    const { decisions: [decision], refusal } = (await admitter.admit([claim]))!
    return { decision, isExceeded: !!refusal, isBanned: false, ...refusal && await penalise(refusal, true) }
  }
  const own = claim.policy.store
  let decision: Decision
  if (refund === true) decision = await adjust(claim, { type: 'refund', amount: claim.cost })
  // Unlike its `peek`, this fails for a class without `read`.
  else if (own instanceof ClassStore) decision = await own.call('read', claim)
  else [decision] = await store.peek([claim])
  const excess = claim.dryRun ? 0 : await excessOf(claim, decision)
  // A peek asks whether the next request would fit, so a key that has just reached its limit counts as exceeded.
  const isExceeded = refund === true ? excess > 0 : refuses(decision)
  return { decision, isExceeded, isBanned: excess > extrasOf(claim.policy)!.ban }
}
