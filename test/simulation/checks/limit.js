// No budget admits, or runs, more than its limit.
import { overlaps, sum } from './timing.js'

const HOUR_MS = 3_600_000
/** A leaky bucket's waiters that are this late may catch up. */
const CATCH_UP_MS = 100

/** `opensWindow`: nothing was spent for a while before the span, so no window was open when it began. */
const fixedWindows = ({ max, timeWindow }, { ms, opensWindow }) => max * (1 + (opensWindow ? Math.floor : Math.ceil)(ms / timeWindow))

/** The most that each algorithm may admit within a span, from the table in docs/algorithms.md. */
const MOST = {
  'fixed-window': fixedWindows,
  'sliding-counter': fixedWindows,
  'sliding-log': ({ max, timeWindow }, { ms }) => max * (1 + Math.floor(ms / timeWindow)),
  'sliding-window': ({ max, timeWindow, segments }, { ms }) => max * (1 + Math.floor(ms / (timeWindow - timeWindow / segments))),
  'calendar-window': ({ max }, { hours }) => max * hours,
  'token-bucket': ({ max, refill, refillMode, timeWindow }, { ms }) =>
    max + refill * (refillMode === 'step' ? Math.ceil(ms / timeWindow) : ms / timeWindow),
  'leaky-bucket': ({ max, timeWindow }, { ms, largestCost }) => largestCost + max * (ms + CATCH_UP_MS) / timeWindow
}

/** A share rounds up, and has room for any one cost that the whole has room for. */
const shareOf = (amount, share, largestCost) => Math.max(Math.ceil(share * amount), Math.min(amount, largestCost))

/** Leaves out the requests that cost more than the fallback's whole share, which may pass the limit. */
export const withinShare = ({ script: { fallbackShare: share = 1 } }, budget, spends) => spends.filter(({ isDegraded, cost, from, to }) =>
  share === 1 || !isDegraded || cost <= Math.ceil(share * budget.limitsDuring(from, to).lowest.max))

/** One process alone keeps the limit always, and a fleet while the store answers. outages.js has the rest of its bound. */
export function * rate (history) {
  for (const budget of history.budgets.filter(({ holdsSlots }) => !holdsSlots)) {
    const isAlone = new Set(budget.attempts.map(({ process }) => process)).size === 1
    const isRefillRounded = !Number.isInteger((history.script.fallbackShare ?? 1) * (budget.policy.refill ?? 0))
    if (isAlone && !isRefillRounded) yield * excesses(history, budget, 'one process', withinShare(history, budget, budget.sureSpends))
    else yield * excesses(history, budget, 'the fleet', budget.sureSpends.filter(({ isDegraded }) => !isDegraded))
  }
}

/** Tries every span from the start of one spend to the end of another. */
export function * excesses ({ timing, script }, budget, who, spends, share = 1) {
  const { policy, refunds, freshStarts, possibleSpends } = budget
  const byEnd = spends.toSorted((one, other) => one.to - other.to)
  const hourOf = time => Math.floor((time - script.hourEndsInMs) / HOUR_MS)
  // Clocks count whole milliseconds.
  const slackMs = timing.clockStepsMs + (timing.isShared ? 1 : 0)
  const idleMs = policy.timeWindow * (policy.algorithm === 'sliding-counter' ? 2 : 1) + slackMs

  for (const from of new Set(spends.map(spend => spend.from))) {
    const opensWindow = !possibleSpends.some(spend => spend.from < from && spend.to + idleMs > from)
    let admitted = 0
    let largestCost = 0
    for (const { cost, to } of byEnd.filter(spend => spend.from >= from)) {
      admitted += cost
      largestCost = Math.max(largestCost, cost)
      const within = span => overlaps(span, from, to)
      // A clock that is set back over the hour's start begins that hour again.
      const repeats = timing.all('clock step').filter(({ at, byMs }) => byMs < 0 && hourOf(at - slackMs) !== hourOf(at + slackMs)).length
      const span = { ms: to - from + slackMs, hours: 1 + repeats + hourOf(to + slackMs) - hourOf(from - slackMs), opensWindow, largestCost }
      const { max, refill } = budget.limitsDuring(from, to).highest
      const limits = { ...policy, max: shareOf(max, share, largestCost), refill: Math.ceil(share * refill) }
      const once = Math.ceil(MOST[policy.algorithm](limits, span) - 1e-9)
      const most = once * (1 + freshStarts.filter(within).length) + sum(refunds.filter(within), refund => refund.cost) +
        max * fallbackWindows(budget, from, to) + chargedTwice(timing, budget, to)
      if (admitted > most) yield `${budget.name}: ${who} admitted ${admitted} from ${from} to ${to} ms, and at most ${most} fit`
    }
  }
}

/**
 * The store takes over a fallback's window if it has none by then. The limit holds in each window, but that one may
 * overlap the store's last.
 */
function fallbackWindows ({ policy, sureSpends }, from, to) {
  if (MOST[policy.algorithm] !== fixedWindows || to - from < policy.timeWindow) return 0
  return new Set(sureSpends.filter(spend => spend.isDegraded && overlaps(spend, from, to)).map(({ process }) => process)).size
}

/** A charge that was in doubt may push a later one out of a full log, and has expired by `time` in its place. */
function chargedTwice (timing, { policy, attempts, sureSpends }, time) {
  if (policy.algorithm !== 'sliding-log' && policy.algorithm !== 'sliding-window') return 0
  const lifeMs = policy.timeWindow * (1 - 1 / (policy.segments ?? Infinity))
  const expired = attempts.filter(({ from, to }) => from + lifeMs <= time && timing.isTroubled(from, to))
  const displaceable = sureSpends.filter(({ isDegraded }) => isDegraded)
  return Math.min(...[expired, displaceable].map(charges => sum(charges, ({ cost }) => cost)))
}

export function * slots (history) {
  const { timing } = history
  for (const budget of history.budgets.filter(({ holdsSlots }) => holdsSlots)) {
    // Leases that the store has lost, or that could not be renewed, protect only within their process.
    const mayLoseLeases = timing.all('data loss').length > 0 || sum(timing.faults, ({ forMs }) => forMs) > budget.policy.leaseTime / 3
    const held = budget.sureSpends.map(spend => ({ ...spend, start: spend.attempt.admitted.order, end: endOfHold(history, spend.attempt) }))
    for (const newest of held) {
      const isSeenBy = other => other.process === newest.process || !(mayLoseLeases || newest.isDegraded || other.isDegraded)
      const running = held.filter(other => other.start <= newest.start && newest.start < other.end && isSeenBy(other) &&
        (other === newest || !wasReset(history, budget, other.from, newest.to)))
      const { max } = budget.limitsDuring(Math.min(...running.map(({ from }) => from), newest.from), newest.to).highest
      const total = sum(running, ({ cost }) => cost)
      const own = sum(running.filter(({ process }) => process === newest.process), ({ cost }) => cost)
      if (newest.isDegraded && own > shareOf(max, history.script.fallbackShare ?? 1, newest.cost)) {
        yield `${budget.name}: the fallback of process ${newest.process} let ${own} of ${max} run at ${newest.to} ms, above its share`
      }
      if (total > max) yield `${budget.name}: ${total} ran at ${newest.to} ms (${running.map(({ attempt }) => attempt.id)}), and the limit is ${max}`
    }
  }
}

/** An adaptive policy's limit stays within `max`, and a process holds no more than it has learnt, unless one call runs alone. */
export function * learntLimit (history) {
  for (const budget of history.budgets.filter(({ policy }) => policy.adaptive)) {
    for (const { attempt, process, from, to } of budget.sureSpends) {
      const changes = budget.learntLimits.filter(change => change.process === process && change.at <= to)
      const earlier = changes.findLastIndex(({ at }) => at < from)
      const running = budget.sureSpends.filter(other => other.process === process && !wasReset(history, budget, other.from, to) &&
        other.attempt.admitted.order <= attempt.admitted.order && attempt.admitted.order < endOfHold(history, other.attempt))
      const limit = Math.max(...changes.slice(earlier).map(({ limit }) => limit))
      const total = sum(running, ({ cost }) => cost)
      if (earlier >= 0 && running.length > 1 && total > limit) yield `${budget.name}: ${total} ran at ${to} ms, above the learnt ${limit}`
    }
    const wrong = budget.learntLimits.find(({ at, limit }) => limit < 1 || limit > budget.limitsDuring(0, at).highest.max)
    if (wrong) yield `${budget.name} learnt a limit of ${wrong.limit}`
  }
}

/** `reset` frees the slots of a key though their calls still run. */
const wasReset = ({ timing }, budget, from, to) => budget.callsOf('reset').some(call => call.from <= to && timing.heardBy(call.to) >= from)

/** The place in the log up to which a slot is surely held. A handler keeps it though its client has left, but a hook does not. */
function endOfHold (history, { request, process }) {
  const { finished, refused, left } = request
  const ends = finished ? [finished] : [refused, left]
  return Math.min(...[...ends, history.endOf(process)].map(end => end?.order ?? Infinity))
}

/** Nothing starts on a key that is paused or blocked. */
export function * stops ({ budgets, timing }) {
  for (const budget of budgets) {
    for (const stop of budget.callsOf('pause', 'block').filter(({ hasReturned }) => hasReturned)) {
      const replacements = stop.step === 'block' ? budget.callsOf('block').filter(other => other !== stop) : []
      const endings = [...budget.freshStarts, ...replacements].filter(({ to }) => to >= stop.from)
      const until = Math.min(stop.from + stop.durationMs - timing.clockStepsMs - 1, ...endings.map(({ from }) => from))
      const spend = budget.sureSpends.find(({ from, to, isDegraded }) => !isDegraded && from > stop.to && to < until)
      if (spend) yield `${budget.name}: request ${spend.attempt.id} was admitted at ${spend.to} ms, during a ${stop.step}`
    }
  }
}
