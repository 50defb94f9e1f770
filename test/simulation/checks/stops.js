// Pauses and lockouts: nothing starts during one, it lasts as long as it should, and an outage forgets none of it.
import { isAborted } from './ledger.js'
import { overlaps } from './timing.js'

/** The lockouts that refusals earned. Each began between `from` and `to`, and lasts `durationMs` at least. */
function earnedLockouts (history, budget) {
  const { timing } = history
  const { block, timeWindow = 0 } = budget.policy
  const lockouts = []
  for (const { at, order, process, contextId } of budget.eventsOf('blocked').filter(({ contextId, dryRun }) => contextId && !dryRun)) {
    const attempt = budget.attempts.find(({ id }) => id === contextId)
    const from = timing.isTroubled(attempt.from, at) ? attempt.from : Math.max(attempt.from, at - timing.decisionMs)
    const lockout = { step: 'lockout', process, from, to: at, order, durationMs: block.duration }
    const last = lockouts.at(-1)
    if (last !== undefined) {
      const longerMs = Math.min(block.maxDuration, last.durationMs * block.factor)
      const isOnProbation = at + timing.slackMs < last.from + last.durationMs + Math.max(timeWindow, longerMs)
      const knowsOfLast = budget.isOfOneProcess || !timing.isTroubled(0, at)
      if (isOnProbation && knowsOfLast && firstEnding(budget, last) > at && from > last.to) lockout.durationMs = longerMs
    }
    lockouts.push(lockout)
  }
  return lockouts
}

/** When something may first have ended a stop early. `block` replaces a lockout, and a refund may pardon one that was earned. */
function firstEnding (budget, stop) {
  const replacements = stop.step === 'pause' ? [] : budget.callsOf('block').filter(other => other !== stop).map(budget.spanOf)
  const refunds = stop.step === 'lockout' && !budget.holdsSlots ? budget.ledger.charges.flatMap(({ refunds }) => refunds) : []
  const aborted = stop.step === 'lockout' && !budget.holdsSlots ? budget.possibleSpends.filter(({ attempt }) => attempt && isAborted(attempt)) : []
  const pardons = [...refunds.filter(({ isBySync }) => !isBySync), ...aborted]
  return Math.min(...[...budget.freshStarts, ...replacements, ...pardons].filter(({ to }) => to >= stop.from).map(({ from }) => from))
}

export function * stops (history) {
  const { timing } = history
  for (const budget of history.budgets) {
    const called = budget.callsOf('pause', 'block').filter(({ hasReturned }) => hasReturned)
    for (const stop of [...called, ...earnedLockouts(history, budget)]) {
      const { step, process } = stop
      const endsAt = stop.from + stop.durationMs - timing.slackMs - 1
      const until = Math.min(endsAt, firstEnding(budget, stop))
      const isLate = step === 'lockout' && timing.mayFallBack(process, stop.from, stop.to)
      const storedBy = !isLate ? stop.to : history.reachesStore(process, stop.to) ? timing.heardBy(stop.to) : Infinity
      if (isLate && storedBy < until) history.reached('lockout outlasted its outage')

      const knowsOfIt = spend => spend.process === process ? spend.from > stop.to : !spend.isDegraded && spend.from > storedBy
      const spend = budget.sureSpends.find(spend => spend.to < until && knowsOfIt(spend))
      if (spend) yield `${budget.name}: request ${spend.attempt.id} was admitted at ${spend.to} ms, during the ${step} of ${stop.to} ms`

      if (step === 'pause') yield * futileWaits(timing, budget, stop.to, until)

      for (const { from, at, blockedMs, retryAfterMs, reason } of budget.readings.filter(({ from, at }) => from > storedBy && at < until)) {
        if (budget.limitsDuring(from, at).mayBeOff || budget.policy.dryRun || reason === 'cost') continue
        const leftMs = step === 'pause' ? retryAfterMs : blockedMs
        if (leftMs < endsAt - at) yield `${budget.name}: at ${at} ms, ${leftMs} ms are left of the ${step} that lasts until ${endsAt}`
      }
    }
  }
}

/** A request whose `maxWait` would end during a pause is refused at once. */
function * futileWaits (timing, budget, pausedAt, until) {
  const { maxWait } = budget.policy.queue ?? {}
  for (const { id, from, to, budgets, request } of budget.attempts) {
    const isFutile = budgets.length === 1 && budgets[0] === budget && from > pausedAt && from + maxWait + timing.decisionMs < until
    const waitedMs = Math.min(to, request.left?.at ?? Infinity) - from
    if (!isFutile || waitedMs <= 2 * timing.decisionMs || timing.isTroubled(from, to) || budget.limitsDuring(from, to).mayBeOff) continue
    yield `${budget.name}: request ${id} waited ${waitedMs} ms for a pause that outlasts its maxWait`
  }
}

/** Whether a refusal may have counted towards a lockout. In a fault, the store may refuse what the fallback then admits. */
export const mayHaveStruck = (timing, budget, attempt) =>
  !attempt.admitted || timing.isTroubled(attempt.from, attempt.to) || budget.policy.dryRun || budget.calls.length > 0

/** Whether the key may be locked out at some time in the span, leaving aside `attempt`. */
export function mayBeLockedOut (timing, budget, from, to, attempt) {
  const { block } = budget.policy
  const lasts = (start, ms) => start.from <= to && timing.heardBy(start.to) + ms + 2 * timing.slackMs >= from
  const strikes = block ? budget.attempts.filter(other => other !== attempt && other.from <= to && mayHaveStruck(timing, budget, other)) : []
  const longestMs = block && Math.min(block.maxDuration, block.duration * block.factor ** (Math.floor(strikes.length / block.after) - 1))
  // A dry run's stand-in may be refused long after its request has gone on.
  const ofStandIns = budget.eventsOf('blocked').filter(({ dryRun }) => dryRun && block).map(({ at }) => ({ from: at - timing.decisionMs, to: at }))
  return budget.callsOf('block').some(call => lasts(call, call.durationMs)) || ofStandIns.some(span => lasts(span, block.maxDuration)) ||
    (strikes.length >= block?.after && strikes.some(other => lasts(other, longestMs)))
}

/** A lockout begins with the `after`th refusal, and with no other. */
export function * strikes (history) {
  const { timing } = history
  for (const budget of history.budgets) {
    const { block, dryRun, queue, name, onStoreError } = budget.policy
    for (const { from, at, blockedMs } of dryRun ? [] : budget.readings) {
      if (blockedMs > 0 && !mayBeLockedOut(timing, budget, from, at)) yield `${budget.name} is locked out at ${at} ms, for which the log shows no cause`
    }
    if (!block || dryRun) continue
    const [first] = earnedLockouts(history, budget)
    const before = budget.attempts.filter(attempt => attempt.from <= first?.to && mayHaveStruck(timing, budget, attempt))
    if (first && before.length < block.after) yield `${budget.name} was locked out after ${before.length} of ${block.after} refusals`

    if (!budget.isOfOneProcess || queue || onStoreError || budget.calls.length > 0 || budget.refunds.length > 0) continue
    const refusals = budget.attempts.filter(({ refused, budgets }) => refused?.policy === name && refused.reason === 'limit' && budgets.length === 1)
      .sort((one, other) => one.refused.order - other.refused.order).slice(0, block.after)
    const last = refusals[block.after - 1]
    // The store does not hear of the fallback's strikes, only of its lockouts.
    const isOneRun = last && refusals.every(({ refused, to }) => !refused.degraded || timing.loneOutages.some(outage => overlaps(outage, last.to, to)))
    if (isOneRun && budget.keepsAllUntil(last.to) && !(first?.to <= last.to)) yield `${budget.name} was not locked out by ${block.after} refusals`
  }
}
