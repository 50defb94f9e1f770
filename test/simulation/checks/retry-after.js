// With no other traffic, a retry at `Retry-After` is admitted, and an earlier one would not be.
import { mayBeFull } from './room.js'
import { overlaps, SPREAD_MS } from './timing.js'

const isTimed = ({ refused }) => refused?.reason === 'limit' && refused.retryAfterMs !== undefined

export function * shortRetryAfter (history) {
  const { attempts, timing, script } = history
  // In a fault it holds for a lone process, unless a call that was on its way may be counted twice.
  const isInDoubt = ({ step, from }) => !['disconnect', 'errors'].includes(step) || script.latenciesMs.length > 1 ||
    script.fallbackShare !== undefined || attempts.some(attempt => overlaps(attempt, from - timing.decisionMs, from))
  if (timing.faults.some(isInDoubt)) return

  for (const first of attempts.filter(isTimed)) {
    const retry = attempts.find(({ id, budgets, refused }) => id === `${first.id}'` && budgets[0] === first.budgets[0] && refused?.reason === 'limit')
    if (retry?.budgets.every(budget => isUndisturbed(timing, budget, first, retry))) {
      // A debt takes a moment to travel, and is dated that much later.
      const graceMs = timing.faults.length > 0 ? timing.decisionMs : 0
      if (!(retry.refused.retryAfterMs <= graceMs)) yield `request ${first.id} retried after its ${first.refused.retryAfterMs} ms, and was refused`
    }
  }
}

function isUndisturbed (timing, budget, first, retry) {
  if (budget.policy.lockoutMs || budget.holdsSlots || budget.calls.length > 0 || budget.policy.onStoreError) return false
  const since = first.from - (timing.isShared ? SPREAD_MS : 0)
  const wasCounted = ({ attempt }) => attempt?.admitted?.order < first.ended.order && (attempt.process === first.process || attempt.to < since)
  const spendsNothing = ({ attempt }) => attempt?.refused && attempt.budgets.length === 1
  return budget.possibleSpends.every(spend => !overlaps(spend, since, retry.to) || wasCounted(spend) || spendsNothing(spend)) &&
    budget.waitersDuring(since, retry.to).every(waiter => waiter === first || waiter === retry)
}

export function * longRetryAfter (history) {
  const { attempts, timing } = history
  for (const attempt of attempts.filter(isTimed)) {
    const { id, from, to, cost, budgets, refused: { retryAfterMs } } = attempt
    const isPlain = budget => !budget.policy.lockoutMs && budget.calls.every(call => timing.knownBy(call.to) + SPREAD_MS * timing.isShared < from) &&
      budget.waitersDuring(from - SPREAD_MS, to).every(waiter => waiter === attempt)
    if (timing.faults.length > 0 || !budgets.every(isPlain)) continue
    const lastRefused = from + retryAfterMs - timing.decisionMs - 2
    if (budgets.some(budget => mayBeFull(history, budget, attempt, cost, lastRefused, to + retryAfterMs))) continue
    yield `request ${id} was told at ${to} ms to retry in ${retryAfterMs} ms, though there would be room sooner`
  }
}
