// What docs/outages.md promises while the store is away. That one process keeps the limit alone is in limit.js.
import { isHttp } from '../script.js'
import { excesses, withinShare } from './limit.js'
import { sum } from './timing.js'

const costOf = spends => sum(spends, ({ cost }) => cost)
/** From code, `degraded` does not say which of several policies it is about. */
const namesWhatWasDegraded = ({ request }) => isHttp(request) || request.policies.length === 1

/** The fleet's bound, term by term: a fallback admits its share of what was left when its process last heard. */
export function * fallbackShare (history) {
  const { script: { fallbackShare: share = 1, latenciesMs }, timing } = history
  for (const budget of history.budgets.filter(({ holdsSlots }) => !holdsSlots)) {
    for (const process of latenciesMs.keys()) {
      const local = budget.sureSpends.filter(spend => spend.isDegraded && spend.process === process && namesWhatWasDegraded(spend.attempt))
      const who = `the fallback of process ${process}`
      for (const outage of timing.loneOutages) {
        const spends = local.filter(({ to }) => outage.from <= to && to < outage.to)
        yield * excesses(history, budget, who, spends, share)
        const left = leftWhenLastHeard(budget, process, outage.from, outage.to)
        const admitted = costOf(withinShare(history, budget, spends))
        if (admitted > Math.ceil(share * left)) yield `${budget.name}: ${who} admitted ${admitted}, and ${share} of ${left} were its share`
      }
      for (const { from } of local) {
        const later = withinShare(history, budget, local.filter(spend => spend.from >= from))
        const left = leftWhenLastHeard(budget, process, from, Math.max(from, ...later.map(({ to }) => to)))
        if (costOf(later) > left) yield `${budget.name}: ${who} admitted ${costOf(later)} from ${from} ms on, and knew that ${left} were left`
      }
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
    const attempts = budget.attempts.filter(attempt => attempt.budgets.includes(budget) && namesWhatWasDegraded(attempt))
    const passed = attempts.filter(({ admitted, from, to }) => admitted?.degraded.includes(name) && !budget.limitsDuring(from, to).mayBeOff)
    if (mode === 'reject' && passed.length > 0) yield `${budget.name}: request ${passed[0].id} was admitted without the store`

    const mayComeSooner = queue || algorithm === 'leaky-bucket' || budget.calls.length + budget.refunds.length + budget.freshStarts.length > 0
    for (const { id, process, cost, from, to, refused, budgets } of mayComeSooner ? [] : attempts) {
      if (refused?.reason !== 'limit' || budgets.length > 1 || timing.isTroubled(0, to)) continue
      const until = from + refused.retryAfterMs - timing.decisionMs - timing.clockStepsMs
      const early = passed.find(other => other.process === process && other.cost >= cost && other.from > to && other.to < until)
      if (early) yield `${budget.name}: request ${early.id} was admitted without the store, before the Retry-After of ${id}`
    }
  }
}

/** Whenever the limit is not the one that was configured, the log says so. */
export function * warnings (history) {
  for (const process of history.script.latenciesMs.keys()) {
    const own = history.log.filter(entry => entry.process === process)
    const firstWarningAt = own.find(({ type }) => type === 'logged')?.at ?? Infinity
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
