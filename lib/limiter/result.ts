// A decision in the words that users see.
import type { PolicyResult } from '../../types/limiter.ts'
import type { RefusalReason } from '../../types/policy.ts'
import type { Status, Decision } from '../stores/decision.ts'
import type { Policy, PolicyDecision } from './policy.ts'

const REASONS: Partial<Record<Status, RefusalReason>> = {
  locked: 'blocked',
  never: 'cost',
  unavailable: 'store-unavailable',
  closed: 'closed'
}

/** Why this policy refused, or would have but for a dry run. */
export function reasonOf ({ status, claim }: PolicyDecision): RefusalReason | undefined {
  return status === 'refused' || status === 'locking' ? claim.place.refusal ?? 'limit' : REASONS[status]
}

export const retryAfterOf = ({ waitMs }: Decision): number | undefined => waitMs === Infinity ? undefined : waitMs

export function resultOf (decision: PolicyDecision): PolicyResult {
  const { claim: { policy, rule }, used, remaining, resetMs, source } = decision
  const reason = reasonOf(decision)
  return {
    allowed: reason === undefined,
    policy: policy.name,
    max: rule.max,
    used,
    remaining,
    resetMs,
    retryAfterMs: reason === undefined ? 0 : retryAfterOf(decision),
    reason,
    degraded: source !== 'store'
  }
}

export const exemptResult = ({ name }: Policy): PolicyResult => ({
  allowed: true,
  policy: name,
  max: Infinity,
  used: 0,
  remaining: Infinity,
  resetMs: 0,
  retryAfterMs: 0,
  reason: undefined,
  degraded: false
})

/** A cost that never fits outlasts any wait. A wait that is known tells more than one that is not. */
export function severityOf ({ status, waitMs }: Decision): number {
  if (status === 'never') return Infinity
  if (waitMs !== Infinity) return waitMs
  return status === 'unavailable' ? -2 : -1
}
