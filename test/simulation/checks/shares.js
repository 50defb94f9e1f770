// Tenants share a budget by their weights, and no process starves.
import { WEIGHTS } from '../script.js'
import { queuesOf, waitedUntil } from './queues.js'
import { BOOKING_MS, overlaps, sum } from './timing.js'

/** The manual's "a few releases or windows", for each process that has waiters. */
const FEW = 3

/** Compares two tenants over each span in which both had somebody waiting throughout. */
export function * shares (history) {
  const { timing } = history
  const decidedMs = timing.isShared ? 2 * timing.decisionMs + BOOKING_MS : 0
  for (const [budget, attempts] of queuesOf(history)) {
    if (!budget.policy.queue?.fair || budget.attempts.some(({ budgets }) => budgets.length > 1)) continue
    const waiters = attempts.filter(({ queued }) => queued)
    const isOutlasted = waiter => waiters.some(other => other.request.tenant === waiter.request.tenant &&
      other.queued.at <= waiter.queued.at && waitedUntil(other) > waitedUntil(waiter))
    const longest = waiters.filter(waiter => !isOutlasted(waiter))

    for (const one of longest) {
      for (const other of longest.filter(({ request }) => request.tenant > one.request.tenant)) {
        const from = Math.max(one.queued.at, other.queued.at) + decidedMs
        const to = Math.min(waitedUntil(one), waitedUntil(other)) - decidedMs
        const tenants = [one, other].map(({ request }) => attempts.filter(attempt => attempt.request.tenant === request.tenant && attempt.from <= to))
        // Priority comes before the shares.
        const hasPriorities = new Set(tenants.flat().map(({ request }) => request.priority)).size > 1
        if (from >= to || hasPriorities || timing.isTroubled(0, to) || timing.all('clock step').length > 0) continue
        const [first, second] = tenants.map(attempts => serviceOf(budget, attempts, from, to))
        if (Math.abs(first.total - second.total) <= 2 * (first.step + second.step)) continue
        yield `${budget.name}: from ${from} to ${to} ms, two waiting tenants got ${first.total} and ${second.total} for their weights`
      }
    }
  }
}

/** What a tenant got for its weight, and the most that can be decided at once, by which a share may be off. */
function serviceOf (budget, attempts, from, to) {
  const weight = WEIGHTS[attempts[0].request.tenant]
  // A slot is also held while its request waits at a later hook, and no longer if that refuses it.
  const heldMs = ({ admitted, to, request: { finished, refused, workMs } }) => admitted && (finished ?? refused) ? (finished ?? refused).at - to : workMs
  const amountOf = attempt => attempt.cost * (budget.holdsSlots ? heldMs(attempt) + 1 : 1) / weight
  const atOnce = budget.holdsSlots ? budget.limitsDuring(0, to).highest.max : 1
  const served = attempts.filter(attempt => attempt.admitted && attempt.to > from && attempt.to < to)
  return { total: sum(served, amountOf), step: atOnce * Math.max(...attempts.map(amountOf)) }
}

export function * starvation (history) {
  const { timing, script } = history
  for (const [budget, attempts] of queuesOf(history)) {
    for (const waiter of attempts.filter(({ queued }) => queued)) {
      // It takes the store a few trips to learn that a waiter is being passed over.
      const [from, to] = [waiter.queued.at + 2 * timing.decisionMs + BOOKING_MS, waitedUntil(waiter)]
      const spends = budget.sureSpends.filter(spend => overlaps(spend, waiter.queued.at, to))
      if (timing.isTroubled(from, to) || budget.policy.adaptive || spends.some(({ process }) => process === waiter.process)) continue
      if (budget.attempts.some(({ process, budgets }) => process === waiter.process && budgets.length > 1)) continue
      const { max, refill } = budget.limitsDuring(0, to).highest
      const taken = sum(spends.filter(spend => spend.from > from && spend.to < to), ({ cost }) => cost)
      const round = Math.max(max, refill || 0, budget.policy.capacity ?? 0)
      if (taken > FEW * script.latenciesMs.length * round) yield `${budget.name}: others took ${taken} while request ${waiter.id} and its process got nothing`
    }
  }
}
