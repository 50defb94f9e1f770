// The rules of docs/queues.md, among the requests of one process that need one budget and no other.
import { BOOKING_MS, sum } from './timing.js'

/** For each process and budget with a queue, the attempts that needed that budget alone. */
export function * queuesOf ({ budgets, script }) {
  for (const budget of budgets) {
    const isQueue = budget.policy.queue !== undefined || budget.policy.algorithm === 'leaky-bucket'
    if (!isQueue || budget.limitsDuring(0, Infinity).mayBeOff) continue
    for (const process of script.latenciesMs.keys()) {
      yield [budget, budget.attempts.filter(attempt => attempt.process === process && attempt.budgets.length === 1 && attempt.budgets[0] === budget)]
    }
  }
}

/** The last instant at which an attempt was surely still waiting. */
export const waitedUntil = ({ to, request }) => Math.min(to, request.left?.at ?? Infinity)

function goesBefore ({ queue }, one, other) {
  const isOlder = one.queued.order < other.began.order
  if (queue === undefined) return isOlder
  if (one.request.priority !== other.request.priority) return one.request.priority > other.request.priority
  if (queue.fair && one.request.tenant !== other.request.tenant) return false
  return queue.order === 'newest-first' ? other.queued?.order < one.began.order : isOlder
}

export function * order (history) {
  const { timing } = history
  // A turn that was booked or asked for is no longer taken away.
  const decidedMs = timing.isShared ? timing.decisionMs + BOOKING_MS : 0
  for (const [budget, attempts] of queuesOf(history)) {
    for (const passer of attempts.filter(({ admitted, from, to }) => admitted && !timing.isTroubled(from, to))) {
      const passed = attempts.find(waiter => waiter.queued?.at < passer.to - decidedMs && waitedUntil(waiter) > passer.to + decidedMs &&
        goesBefore(budget.policy, waiter, passer))
      if (passed) yield `${budget.name}: request ${passer.id} was admitted at ${passer.to} ms, ahead of ${passed.id}`
    }
  }
}

export function * length (history) {
  const { timing } = history
  const decidedMs = timing.isShared ? 2 * timing.decisionMs + BOOKING_MS : 0
  for (const [budget, attempts] of queuesOf(history)) {
    const { queue, capacity = queue.max } = budget.policy
    for (const { queued } of attempts.filter(({ queued }) => queued && !timing.isTroubled(queued.at, queued.at + decidedMs))) {
      const waiting = sum(attempts.filter(other => other.queued?.order <= queued.order && waitedUntil(other) > queued.at + decidedMs), ({ cost }) => cost)
      if (waiting > capacity) yield `${budget.name}: ${waiting} waited at ${queued.at} ms, where ${capacity} may`
    }
  }
}
