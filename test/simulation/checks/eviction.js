// A full memory store forgets keys, which gives them their quota back. It may not forget just any.
import { waitedUntil } from './queues.js'
import { wasReset } from './slots.js'

/** The latest place in the log at which an attempt may have written to its key. */
function lastTouch (budget, { from, to, ended, request }) {
  const { policy, holdsSlots } = budget
  if (policy.dryRun || budget.limitsDuring(from, to).mayBeOff) return Infinity
  const writesAtEnd = holdsSlots || policy.refundsFailures || request.settled
  return writesAtEnd ? request.entries.at(-1).order : ended.order
}

export function * eviction ({ budgets, script: { maxKeys = Infinity } }) {
  const firstUses = budgets.map(({ attempts, calls }) => Math.min(...[...attempts, ...calls].map(({ from }) => from)))
  for (const budget of budgets) {
    for (const { at, order } of budget.evictions) {
      const dropped = `${budget.name} was evicted at ${at} ms`
      if (firstUses.filter(from => from <= at).length <= maxKeys) yield `${dropped}, though the store was not full`

      const lastUse = budget.sureSpends.map(({ attempt }) => attempt).findLast(({ admitted }) => admitted.order < order)
      if (lastUse === undefined) continue
      const isUsedSince = other => other !== budget && (other.calls.some(({ from, to }) => from <= at && to >= lastUse.to) ||
        other.attempts.some(attempt => attempt.began.order < order && lastTouch(other, attempt) > lastUse.began.order))
      // The key that takes its place is among them, and is not in the store yet.
      const usedSince = budgets.filter(isUsedSince).length - 1
      if (usedSince < Math.floor(maxKeys / 10)) yield `${dropped}, though only ${usedSince} of ${maxKeys} keys were used after it`

      const isHeld = lastUse.request.finished?.order > order && !wasReset(budget, lastUse.to, at)
      if (budget.holdsSlots && isHeld) yield `${dropped}, while it had slots`
      const isWaiting = waiter => waiter.budgets.length === 1 && waiter.queued?.at < at && waitedUntil(waiter) > at
      if (budget.attempts.some(isWaiting)) yield `${dropped}, while it had waiters`
    }
  }
}
