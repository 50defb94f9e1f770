// No budget admits more than its limit.
import { overlaps, sum } from './timing.js'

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
  'leaky-bucket': ({ max, timeWindow, starts }, { ms, largestCost }) => starts * largestCost + max * (ms + CATCH_UP_MS) / timeWindow
}

/** One process alone keeps the limit always, and a fleet while the store answers. outages.js has the rest of its bound. */
export function * rate (history) {
  for (const budget of history.budgets.filter(({ holdsSlots }) => !holdsSlots)) {
    if (budget.isOfOneProcess) yield * excesses(history, budget, 'one process', budget.sureSpends)
    else yield * excesses(history, budget, 'the fleet', budget.sureSpends.filter(({ isDegraded }) => !isDegraded))
  }
}

/**
 * Tries every span from the start of one spend to the end of another. `scaled` turns `{ max, refill }` into the bound,
 * and may say how many `starts` a leaky bucket has at one instant.
 */
export function * excesses (history, budget, who, spends, scaled = limits => limits) {
  const { timing } = history
  const { policy, refunds, freshStarts, possibleSpends } = budget
  const { slackMs } = timing
  const byEnd = spends.toSorted((one, other) => one.to - other.to)
  const idleMs = policy.timeWindow * (policy.algorithm === 'sliding-counter' ? 2 : 1) + slackMs

  for (const from of new Set(spends.map(spend => spend.from))) {
    const opensWindow = !possibleSpends.some(spend => spend.from < from && spend.to + idleMs > from)
    let admitted = 0
    let largestCost = 0
    for (const { cost, to } of byEnd.filter(spend => spend.from >= from)) {
      admitted += cost
      largestCost = Math.max(largestCost, cost)
      const within = span => overlaps(span, from, to)
      const span = { ms: to - from + slackMs, hours: 1 + budget.hourOf(to + slackMs) - budget.hourOf(from - slackMs), opensWindow, largestCost }
      const { max, refill, starts = 1 } = scaled(budget.limitsDuring(from, to).highest, largestCost)
      const once = Math.ceil(MOST[policy.algorithm]({ ...policy, max, refill, starts }, span) - 1e-9)
      if (admitted <= once) continue
      const most = once * (1 + freshStarts.filter(within).length) + sum(refunds.filter(within), refund => refund.cost)
      if (admitted > most) yield `${budget.name}: ${who} admitted ${admitted} from ${from} to ${to} ms, and at most ${most} fit`
    }
  }
}

/** The store's fixed windows follow each other. */
export function * overlap (history) {
  for (const budget of history.budgets) {
    const { algorithm, name, timeWindow } = budget.policy
    if (algorithm !== 'fixed-window' || budget.refunds.length + budget.freshStarts.length > 0) continue
    const spends = budget.sureSpends.filter(({ isDegraded }) => !isDegraded)
    const openers = spends.filter(({ attempt, cost }) =>
      attempt.request.entries.some(entry => entry.type === 'event allowed' && entry.policy === name && entry.used === cost))
    for (const first of openers) {
      const second = spends.find(({ from }) => from > first.to + timeWindow + history.timing.slackMs)
      const third = openers.find(({ from, to }) => from > second?.to && to + history.timing.slackMs < first.from + 2 * timeWindow)
      if (third) yield `${budget.name} was in three windows from ${first.from} to ${third.to} ms`
    }
  }
}
