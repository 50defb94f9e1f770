// What docs/outages.md promises while the store is away. That one process keeps the limit alone is in rate.js.
import { shareOf } from './fleet.js'
import { isAborted } from './ledger.js'
import { excesses } from './rate.js'
import { BUSY_TIMEOUTS, overlaps, sum } from './timing.js'

const costOf = spends => sum(spends, ({ cost }) => cost)

/** A request is admitted while some of the share is left, so the last one may pass it by less than its cost. */
const rounded = (amount, share, largestCost) => Math.ceil(share * amount + (1 - share) * Math.max(0, largestCost - 1) - 1e-9)

/** Each process admits its share of what it last knew to be left. */
export function * fallbackShare (history) {
  for (const budget of history.budgets.filter(({ holdsSlots }) => !holdsSlots)) {
    for (const process of history.script.latenciesMs.keys()) {
      const local = budget.sureSpends.filter(spend => spend.isDegraded && spend.process === process && spend.attempt.namesWhatWasDegraded)
      const who = `the fallback of process ${process}`
      for (const { from, to } of history.timing.loneOutages) {
        const spends = local.filter(spend => from <= spend.to && spend.to < to)
        if (spends.length === 0) continue
        const share = shareOf(history, budget.policy, process, from, to).most
        if (share < 1 && history.script.fallbackShare === undefined) history.reached('admitted by a learnt share')
        yield * excesses(history, budget, who, spends, ({ max, refill }, cost) => ({ max: rounded(max, share, cost), refill: share * refill }))
        const left = leftWhenLastHeard(budget, process, from, to)
        if (costOf(spends) <= rounded(left, share, Math.max(...spends.map(({ cost }) => cost)))) continue
        yield `${budget.name}: ${who} admitted ${costOf(spends)}, and ${share} of ${left} were its share`
      }
      for (const { from } of local) {
        const later = local.filter(spend => spend.from >= from)
        const left = leftWhenLastHeard(budget, process, from, Math.max(...later.map(({ to }) => to)))
        if (costOf(later) > left) yield `${budget.name}: ${who} admitted ${costOf(later)} from ${from} ms on, and knew that ${left} were left`
      }
    }
  }
}

/** Processes that know of each other admit twice the limit plus rounding at most, however many outages there are. */
export function * twiceTheLimit (history) {
  for (const budget of history.budgets.filter(({ holdsSlots }) => !holdsSlots)) {
    const local = budget.sureSpends.filter(({ isDegraded }) => isDegraded)
    const processes = new Set(local.map(({ process }) => process)).size
    if (processes === 0 || local.some(({ process, from, to }) => shareOf(history, budget.policy, process, from, to).most > 1 / processes)) continue
    yield * excesses(history, budget, 'the fleet and its fallbacks', budget.sureSpends,
      ({ max, refill }, largestCost) => ({ max: 2 * max + processes * largestCost, refill: 2 * refill, starts: 1 + processes }))
  }
}

/** A process goes without the store only if that has failed it. A freeze, a short stall or a busy store is no outage. */
export function * falseOutages ({ attempts, timing, log }) {
  for (const { id, process, policies, from, to, admitted, refused } of attempts) {
    const isDegraded = policies.some(({ name }) => admitted?.degraded.includes(name)) || refused?.degraded
    if (isDegraded && !timing.mayFallBack(process, from, to)) yield `request ${id} was decided without the store at ${to} ms, in no outage`
  }
  for (const { type, process, at } of log) {
    if (type === 'event storeDown' && !timing.mayFallBack(process, at)) yield `process ${process} took the store for down at ${at} ms`
  }
}

/** Once a call has waited in vain for a key's lock, later requests with no other key do not wait for it. */
export function * lockedKeys ({ budgets, timing, script }) {
  for (const lock of timing.all('busy').filter(lock => timing.faults.every(other => other === lock || !overlaps(other, 0, lock.to)))) {
    for (const budget of budgets.filter(({ policy }) => !policy.queue && policy.algorithm !== 'leaky-bucket')) {
      const during = budget.attempts.filter(({ policies, from }) => policies.length === 1 && lock.from < from && from < lock.to)
      const overdue = during.filter(({ from, to }) => to - from >= BUSY_TIMEOUTS * script.timeout && to < lock.to)
      const slow = during.find(({ process, from, to }) => to > from && overdue.some(first => first.process === process && first.to < from))
      if (slow) yield `${budget.name}: request ${slow.id} waited until ${slow.to} ms for a key that was known to be locked`
    }
  }
}

/** By the store's last admission to the process before `time`. `Infinity` if anything may come back before `until`. */
function leftWhenLastHeard (budget, process, time, until) {
  if (!budget.keepsAllUntil(until) || budget.refunds.length > 0 || budget.callsOf('override').length > 0) return Infinity
  const exact = budget.sureSpends.filter(({ isDegraded }) => !isDegraded)
  const heard = exact.findLast(spend => spend.process === process && spend.to < time)
  return budget.policy.max - (heard === undefined ? 0 : heard.cost + costOf(exact.filter(({ to }) => to < heard.from)))
}

/** With `'reject'` nothing passes without the store. In every mode, one whom the store has refused stays refused. */
export function * onStoreError ({ budgets, timing }) {
  for (const budget of budgets) {
    const { name, queue, algorithm, onStoreError: mode } = budget.policy
    const attempts = budget.attempts.filter(attempt => attempt.budgets.includes(budget) && attempt.namesWhatWasDegraded)
    const passed = attempts.filter(({ admitted, from, to }) => admitted?.degraded.includes(name) && !budget.limitsDuring(from, to).mayBeOff)
    if (mode === 'reject' && passed.length > 0) yield `${budget.name}: request ${passed[0].id} was admitted without the store`

    const mayComeSooner = budget.attempts.some(isAborted) || queue || algorithm === 'leaky-bucket' ||
      budget.calls.length + budget.refunds.length + budget.freshStarts.length > 0
    for (const { id, process, cost, from, to, refused, budgets } of mayComeSooner ? [] : attempts) {
      if (refused?.reason !== 'limit' || budgets.length > 1 || timing.isTroubled(0, to)) continue
      // It ends too when the store admits a smaller cost.
      const admissions = budget.sureSpends.filter(spend => !spend.isDegraded && spend.process === process && spend.to >= to)
      const until = Math.min(from + refused.retryAfterMs - timing.decisionMs - timing.clockStepsMs, ...admissions.map(spend => spend.to))
      const early = passed.find(other => other.process === process && other.cost >= cost && other.from > to && other.to < until)
      if (early) yield `${budget.name}: request ${early.id} was admitted without the store, before the Retry-After of ${id}`
    }
  }
}

/** Whenever the limit is not the one that was configured, the log says so. */
export function * warnings (history) {
  for (const process of history.script.latenciesMs.keys()) {
    const own = history.log.filter(entry => entry.process === process)
    const firstWarningAt = own.find(({ type, at }) => type === 'logged' && at >= history.script.startMs)?.at ?? Infinity
    const inexact = own.find(({ type, degraded, from }) => (type === 'admitted' && degraded.length > 0) || (type === 'event evicted' && from === 'store'))
    if (inexact?.at < firstWarningAt) yield `process ${process} logged nothing about its '${inexact.type}' at ${inexact.at} ms`

    const changes = own.filter(({ type }) => type === 'event storeDown' || type === 'event storeUp')
    for (const [nth, { type, at }] of changes.entries()) {
      if (type !== (nth % 2 === 0 ? 'event storeDown' : 'event storeUp')) yield `process ${process} had a second '${type}' in a row at ${at} ms`
    }
    const servedToTheEnd = own.some(({ type }) => type === 'stats')
    if (servedToTheEnd && changes.length % 2 === 1) yield `process ${process} never said that the store was back`
  }
}
