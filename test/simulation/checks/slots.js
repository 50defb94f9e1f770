// No concurrency budget runs more than its limit, its share in an outage, or the limit that it has learnt.
import { shareOf } from './fleet.js'
import { sum } from './timing.js'

/** Leases that the store has lost, or that could not be renewed, protect only within their process. */
export function mayLoseLeases ({ timing }, { policy: { leaseTime, otherLeaseTime = leaseTime } }) {
  return timing.all('data loss').length > 0 || sum(timing.faults, ({ forMs }) => forMs) > Math.min(leaseTime, otherLeaseTime) / 3
}

/** `reset` frees the slots of a key though their calls still run. */
export const wasReset = (budget, from, to) => budget.callsOf('reset').map(budget.spanOf).some(call => call.from <= to && call.to >= from)

/** Each admission, with the places in the log between which it surely holds its slots. */
export function heldSlots (history, budget) {
  return (budget.heldSlots ??= budget.sureSpends.map(spend => {
    const { admitted, process, request: { finished, refused, left } } = spend.attempt
    // A handler keeps its slot though its client has left, but a hook does not.
    const ends = [...finished ? [finished] : [refused, left], history.endOf(process)]
    return { ...spend, start: admitted.order, end: Math.min(...ends.map(end => end?.order ?? Infinity)) }
  }))
}

const costOf = spends => sum(spends, ({ cost }) => cost)

const runningWith = (history, budget, newest) => heldSlots(history, budget).filter(other =>
  other === newest || (other.start < newest.start && newest.start < other.end && !wasReset(budget, other.from, newest.to)))

/** In an outage a process keeps the slots that it held, and has its share of the others. */
function shareOfSlots (history, budget, { process, to }, max) {
  const { timing } = history
  const outage = timing.loneOutages.find(outage => outage.from <= to && to < outage.to)
  if (outage === undefined) return max
  const wasHeld = ({ attempt, ...span }) => attempt.process === process && span.to >= outage.from &&
    (attempt.admitted?.degraded.includes(budget.policy.name) ? attempt.to < outage.from : attempt.to <= outage.from + timing.decisionMs)
  const held = Math.min(max, costOf(budget.possibleSpends.filter(wasHeld)))
  return held + Math.ceil((max - held) * shareOf(history, budget.policy, process, outage.from, to).most)
}

export function * slots (history) {
  for (const budget of history.budgets.filter(({ holdsSlots }) => holdsSlots)) {
    const areLeasesSafe = !mayLoseLeases(history, budget)
    for (const newest of heldSlots(history, budget)) {
      const { process, isDegraded, from, to } = newest
      const isSynced = other => !other.isDegraded || history.timing.heardBy(other.to) < from
      const running = runningWith(history, budget, newest).filter(other => other.process === process || (areLeasesSafe && !isDegraded && isSynced(other)))
      const { max } = budget.limitsDuring(Math.min(...running.map(({ from }) => from)), to).highest
      const ids = running.map(({ attempt }) => attempt.id)
      if (costOf(running) > max) yield `${budget.name}: ${costOf(running)} ran at ${to} ms (${ids}), and the limit is ${max}`

      // One call may run alone though it costs more than the share, or it never could.
      if (!isDegraded || !newest.attempt.namesWhatWasDegraded || running.length === 1 || costOf(running) <= shareOfSlots(history, budget, newest, max)) continue
      yield `${budget.name}: the fallback of process ${process} let ${costOf(running)} of ${max} run at ${to} ms, above its share`
    }
  }
}

/** An adaptive policy's limit stays within `max`, and a process holds no more than it has learnt, unless one call runs alone. */
export function * learntLimit (history) {
  for (const budget of history.budgets.filter(({ policy }) => policy.adaptive)) {
    const learnt = budget.eventsOf('adapted')
    for (const newest of heldSlots(history, budget)) {
      const { process, from, to } = newest
      const changes = learnt.filter(change => change.process === process && change.at <= to)
      const earlier = changes.findLastIndex(({ at }) => at < from)
      const running = runningWith(history, budget, newest).filter(other => other.process === process)
      // A limit that is back at `max` is open, and follows a `max` that is raised.
      const limit = Math.max(...changes.slice(earlier).map(({ limit, at }) =>
        limit >= budget.limitsDuring(at, at).lowest.max ? Math.max(limit, budget.limitsDuring(at, to).highest.max) : limit))
      if (earlier >= 0 && running.length > 1 && costOf(running) > limit) yield `${budget.name}: ${costOf(running)} ran at ${to} ms, above the learnt ${limit}`
    }
    const wrong = learnt.find(({ at, limit }) => limit < 1 || limit > budget.limitsDuring(0, at).highest.max)
    if (wrong) yield `${budget.name} learnt a limit of ${wrong.limit}`
  }
}
