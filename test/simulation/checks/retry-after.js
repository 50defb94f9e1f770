// With no other traffic, a retry at `Retry-After` is admitted, and an earlier one would not be.
import { mayBeFull } from './room.js'
import { overlaps, SPREAD_MS } from './timing.js'

const isTimed = ({ refused }) => refused?.reason === 'limit' && refused.retryAfterMs !== undefined

export function * shortRetryAfter (history) {
  const { attempts, timing, script } = history
  // In a fault it holds for a lone process with the whole share.
  const isAlone = script.latenciesMs.length === 1 && (script.fallbackShare ?? 1) === 1
  if (timing.faults.length > 0 && (!isAlone || timing.localStepsMs > 0)) return

  for (const first of attempts.filter(isTimed)) {
    const retry = attempts.find(({ id, budgets, refused }) => id === `${first.id}'` && budgets[0] === first.budgets[0] && refused?.reason === 'limit')
    if (retry?.budgets.every(budget => isUndisturbed(timing, budget, first, retry))) {
      // The fallback knows the store's clock only to within a trip.
      const graceMs = timing.faults.length > 0 ? timing.decisionMs : 0
      if (!(retry.refused.retryAfterMs <= graceMs)) yield `request ${first.id} retried after its ${first.refused.retryAfterMs} ms, and was refused`
    }
  }
}

function isUndisturbed (timing, budget, first, retry) {
  if (budget.policy.block || budget.holdsSlots || budget.calls.length > 0 || budget.policy.onStoreError) return false
  const since = first.from - (timing.isShared ? SPREAD_MS : 0)
  // By the events, since an answer to code comes a moment later than one to HTTP.
  const decidedAt = ({ request, ended }) =>
    (request.entries.find(({ type, policy }) => /allowed|rejected/.test(type) && policy === budget.policy.name) ?? ended).order
  const wasCounted = ({ attempt }) => attempt?.admitted && decidedAt(attempt) < decidedAt(first) &&
    (attempt.process === first.process || attempt.to < since)
  const spendsNothing = ({ attempt }) => attempt?.refused && attempt.budgets.length === 1
  return budget.possibleSpends.every(spend => !overlaps(spend, since, retry.to) || wasCounted(spend) || spendsNothing(spend)) &&
    budget.waitersDuring(since, retry.to).every(waiter => waiter === first || waiter === retry)
}

export function * longRetryAfter (history) {
  const { attempts, timing } = history
  for (const attempt of attempts.filter(isTimed)) {
    const { id, from, to, cost, budgets, refused: { retryAfterMs } } = attempt
    const isPlain = budget => !budget.policy.block && budget.calls.every(call => timing.knownBy(call.to) + SPREAD_MS * timing.isShared < from) &&
      budget.waitersDuring(from - SPREAD_MS, to).every(waiter => waiter === attempt)
    if (timing.faults.length > 0 || !budgets.every(isPlain)) continue
    const lastRefused = from + retryAfterMs - timing.decisionMs - 2
    if (budgets.some(budget => mayBeFull(history, budget, attempt, cost, lastRefused, to + retryAfterMs))) continue
    // The end of an override is given only if the key has room then. Otherwise the wait is by the limit in force.
    const isFullAtItsEnd = budget => budget.callsOf('override').some(call => {
      const endsAt = call.from + call.durationMs
      return endsAt + timing.decisionMs > from && mayBeFull(history, budget, attempt, cost, endsAt + 2 * timing.decisionMs + 2, lastRefused)
    })
    if (budgets.some(isFullAtItsEnd)) continue
    yield `request ${id} was told at ${to} ms to retry in ${retryAfterMs} ms, though there would be room sooner`
  }
}

/** Unless it was overdrawn, a bucket lacks no more than its `max`, also when that has just been lowered. */
export function * bucketRetryAfter ({ attempts, timing }) {
  for (const { id, from, to, cost, budgets: [budget, other], refused } of attempts.filter(isTimed)) {
    const { algorithm, queue, block, timeWindow } = budget.policy
    if (other || algorithm !== 'token-bucket' || queue || block || timing.faults.length > 0) continue
    if (budget.callsOf('pause', 'block').length > 0 || budget.ledger.charges.some(({ overdraws }) => overdraws)) continue
    const longestMs = Math.ceil(cost / budget.limitsDuring(from - SPREAD_MS, to).lowest.refill) * timeWindow
    if (refused.retryAfterMs > longestMs) yield `request ${id} was told to retry in ${refused.retryAfterMs} ms, and its cost refills in ${longestMs}`
  }
}
