// Each charge on a rate, with its refunds. The store acted on each between `from` and `to`.
// An entry `isSure` unless the guarantees leave it open: its process ended before the store could hear of it, or the
// policy may have been off. What was charged for a request that did not go on is never sure, but its refund is.
import { isHttp } from '../script.js'

/** A call from code that is aborted gives its charge back. */
export const isAborted = ({ admitted, refused, request }) => !admitted && !refused && !isHttp(request)

/** Gives `charges`, and the `refunds` from code, which belong to no charge. */
export function ledgerOf (history, budget) {
  const ofCall = call => {
    const { cost, process, from, to, hasReturned } = call
    const isSure = hasReturned && history.reachesStore(process, from) && !budget.limitsDuring(from, to).mayBeOff
    return { ...entryAt(history, process, from, cost), isSure, refunds: [], overdraws: true }
  }
  const ofRequests = budget.possibleSpends.filter(({ attempt }) => attempt).flatMap(spend => chargesOf(history, budget, spend))
  return { charges: [...ofRequests, ...budget.callsOf('charge').map(ofCall)], refunds: budget.callsOf('refund').map(ofCall) }
}

/** What a process does at `time`, without a request waiting for it. */
function entryAt (history, process, time, amount) {
  const { timing } = history
  const isLate = timing.mayFallBack(process, time)
  return { amount, process, madeAt: time, from: time, to: timing.heardBy(time), isLate, isSure: history.reachesStore(process, time) }
}

function chargesOf (history, budget, { attempt, from, to }) {
  const { policy } = budget
  const { process, cost, request, admitted, refused } = attempt
  const charge = { amount: cost, process, madeAt: attempt.to, from, to, isSure: false, refunds: [] }
  // An HTTP client that hangs up is charged all the same, but an aborted call from code is not.
  const event = admitted || (isHttp(request) && !refused) ? request.entries.find(entry => entry.policy === policy.name && isCounted(policy, entry)) : undefined
  const isDegraded = admitted ? admitted.degraded.includes(policy.name) : history.timing.mayFallBack(process, attempt.from, attempt.to)
  // A request that another policy refuses is rolled back, or was never charged.
  const mayBeUncounted = isDegraded && policy.onStoreError === 'allow' && (admitted || !refused)
  const isOpen = budget.limitsDuring(attempt.from, attempt.to).mayBeOff || mayBeUncounted ||
    (policy.dryRun && (policy.queue !== undefined || policy.block !== undefined || cost > policy.max || (isDegraded && policy.onStoreError)))

  if (event === undefined && !isOpen) {
    const isHeard = history.reachesStore(process, attempt.to) && history.reachesStore(process, attempt.from)
    // Only a sync can undo the charge of a request that one policy refused at once, and that pardons no lockout.
    const isBySync = refused !== undefined && !attempt.queued && attempt.policies.length === 1
    // The reply for a waiter that has left may still be on its way.
    const rollBack = { amount: cost, process, from, to: history.timing.heardBy(to), isSure: isHeard, isBySync }
    return [{ ...charge, refunds: [rollBack] }]
  }
  charge.isSure = !isOpen && (!isDegraded || history.reachesStore(process, attempt.to))
  const mayBeCut = policy.onStoreError === undefined && event?.type !== 'event rejected'
  // A dry run's stand-in may wait, and is charged whenever its turn comes.
  if (isDegraded) Object.assign(charge, { isLate: true, mayBeCut, wasNeverSent: attempt.from === attempt.to && to < Infinity })
  else if (!isOpen) charge.to = event.at
  return corrected(history, policy, request, charge)
}

/** A dry run of a window that ends all at once counts the requests that it would have refused too. */
const isCounted = ({ dryRun, algorithm }, { type, reason }) =>
  type === 'event allowed' || (type === 'event rejected' && dryRun && /fixed|calendar/.test(algorithm) && reason !== 'store-unavailable')

/** A `settle` upwards is a charge of its own, perhaps in a later window. */
function corrected (history, policy, request, charge) {
  const { settled, finished, process, cost } = request
  const entry = (time, amount) => {
    const made = entryAt(history, process, time, amount)
    return { ...made, isSure: made.isSure && charge.isSure }
  }
  const change = settled?.policy === policy.name ? settled.cost - cost : 0
  const charges = change > 0 ? [charge, { ...entry(settled.at, change), refunds: [], overdraws: true }] : [charge]
  // A dry run's stand-in that still waits is settled when its turn comes.
  if (change > 0 && policy.queue) charges[1].to = Math.max(charges[1].to, charge.to)
  if (change < 0) charge.refunds.push(entry(settled.at, -change))
  if (policy.refundsFailures && request.fails && finished && isHttp(request)) {
    const repliedAt = request.answered?.at ?? finished.at
    for (const { amount, refunds } of charges) refunds.push(entry(repliedAt, amount + Math.min(0, change)))
  }
  return charges
}
