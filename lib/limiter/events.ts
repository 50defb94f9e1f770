// Counts what becomes of claims, and emits the events for that.
import type { PolicyClaim, PolicyDecision } from './policy.ts'
import type { Waiter } from './queue/waiter.ts'
import { reasonOf, retryAfterOf } from './result.ts'

export function reportAllowed (decision: PolicyDecision, waiter?: Waiter): void {
  const { stats, host: { monitor } } = decision.claim.policy
  stats.allowed++
  if (monitor.listeners.allowed.length === 0) return
  monitor.emit('allowed', Object.assign(eventOf(decision, waiter), { remaining: decision.remaining }))
}

export function reportRejected (decision: PolicyDecision, admitted: boolean, waiter?: Waiter): void {
  const { claim, status } = decision
  const { stats, host: { monitor } } = claim.policy
  const retryAfterMs = retryAfterOf(decision)
  stats[claim.dryRun ? 'dryRunRejected' : 'rejected']++
  if (monitor.listeners.rejected.length > 0) {
    monitor.emit('rejected',
      Object.assign(eventOf(decision, waiter), { reason: reasonOf(decision)!, retryAfterMs, admitted }))
  }
  if (status === 'locking') reportBlocked(claim, retryAfterMs)
}

export function reportQueued ({ policy, client: { key, request }, cost }: PolicyClaim): void {
  policy.stats.queued++
  policy.host.monitor.emit('queued', { policy: policy.name, key, cost, request })
}

export function reportBlocked ({ policy, client: { key }, dryRun }: PolicyClaim, retryAfterMs?: number): void {
  policy.stats.blocked++
  policy.host.monitor.emit('blocked', { policy: policy.name, key, retryAfterMs, dryRun })
}

export function reportEvicted ({ policy, client: { key } }: PolicyClaim): void {
  policy.stats.evictedWaiters++
  policy.host.monitor.emit('evicted', { policy: policy.name, key, from: 'queue' })
}

function eventOf ({ claim, used, resetMs, adjusted, source }: PolicyDecision, waiter?: Waiter) {
  const { policy, client: { key, request }, cost, rule: { max, windowMs, values }, dryRun } = claim
  return {
    policy: policy.name,
    key,
    cost,
    request,
    used,
    resetMs,
    adjusted,
    max,
    timeWindow: values.timeWindow ? windowMs : undefined,
    waitedMs: waiter?.waitedMsFor(policy) ?? 0,
    dryRun,
    degraded: source !== 'store'
  }
}
