// A verdict in the words that users see.
import type { PolicyResult } from '../../types/limiter.ts'
import type { RefusalReason } from '../../types/policy.ts'
import type { Status, Verdict } from '../stores/verdict.ts'
import type { PolicyVerdict } from './policy.ts'

const REASONS: Partial<Record<Status, RefusalReason>> = {
  locked: 'blocked',
  never: 'cost',
  unavailable: 'store-unavailable',
  closed: 'closed'
}

/** Why this policy refused, or would have but for a dry run. */
export function reasonOf ({ status, claim }: PolicyVerdict): RefusalReason | undefined {
  return status === 'refused' || status === 'locking' ? claim.place.refusal ?? 'limit' : REASONS[status]
}

export const retryAfterOf = ({ waitMs }: Verdict): number | undefined => waitMs === Infinity ? undefined : waitMs

export function resultOf (verdict: PolicyVerdict): PolicyResult {
  const { claim: { policy, rule }, remaining, resetMs, source } = verdict
  const reason = reasonOf(verdict)
  return {
    allowed: reason === undefined,
    policy: policy.name,
    max: rule.max,
    remaining,
    resetMs,
    retryAfterMs: reason === undefined ? 0 : retryAfterOf(verdict),
    reason,
    degraded: source !== 'store'
  }
}

/** Whether `verdict`'s quota will run out before the other's, or else stay out for longer. */
export function isTighter (verdict: Verdict, other: Verdict | undefined): boolean {
  if (other === undefined || verdict.remaining < other.remaining) return true
  return verdict.remaining === other.remaining && verdict.resetMs > other.resetMs
}

/** A cost that never fits outlasts any wait. A wait that is known tells more than one that is not. */
export function severityOf ({ status, waitMs }: Verdict): number {
  if (status === 'never') return Infinity
  if (waitMs !== Infinity) return waitMs
  return status === 'unavailable' ? -2 : -1
}
