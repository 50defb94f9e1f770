// Nobody is refused, or kept waiting, while there is room for them and nobody goes before.
import { isOnTable, isRate } from '../script.js'
import { shareOf } from './fleet.js'
import { mayBeLockedOut } from './stops.js'
import { BOOKING_MS, overlaps, SPREAD_MS, sum } from './timing.js'

/** How often the first waiter asks a backend, which cannot announce a free slot. */
const BACKEND_POLL_MS = 100
/** How often a process looks for overrides that have changed or ended. */
const OVERRIDES_POLL_MS = 400
/** How long a process may keep a turn that it does not use, as when it dies in line. */
const DEAD_TURN_MS = 1500
const SAMPLES_PER_WAIT = 12

const spentWithin = windows => ({ max, timeWindow }, spends, time) =>
  max - sum(spends.filter(({ to }) => to + windows * timeWindow > time), ({ cost }) => cost)

/** The most that a bucket can lack at `time`: all that was spent since some moment, less what came back since then. */
function mostMissing (spends, time, returnedIn) {
  let spent = 0
  let missing = 0
  for (const { cost, to } of spends.toSorted((one, other) => other.to - one.to)) {
    spent += cost
    missing = Math.max(missing, spent - returnedIn(Math.max(0, time - to)))
  }
  return missing
}

/** The least that each algorithm has left at `time`, if all of `spends` count. */
const LEAST_LEFT = {
  'fixed-window': spentWithin(1),
  'sliding-log': spentWithin(1),
  'sliding-window': spentWithin(1),
  'sliding-counter': spentWithin(2),
  concurrency: ({ max }, spends, time) => max - sum(spends.filter(({ to }) => to >= time), ({ cost }) => cost),
  'calendar-window': ({ max }, spends, time, hourOf, slackMs) =>
    max - sum(spends.filter(({ to }) => hourOf(to + slackMs) >= hourOf(time)), ({ cost }) => cost),
  'token-bucket': ({ max, refill, refillMode, timeWindow }, spends, time) =>
    max - mostMissing(spends, time, ms => refill * (refillMode === 'step' ? Math.floor(ms / timeWindow) : ms / timeWindow)) - 1e-9,
  'leaky-bucket': ({ max, timeWindow }, spends, time) => max > 0 && mostMissing(spends, time + 1e-9, ms => max * ms / timeWindow) === 0 ? Infinity : 0
}

/** A sync does not prolong such a charge in a window. A bucket's comes back at its process's share of the pace. */
const wasNeverSent = ({ policy }, { attempt, to }) =>
  /window|sliding/.test(policy.algorithm) && to < Infinity && attempt?.admitted?.degraded.includes(policy.name) && attempt.from === attempt.to

/** Whether the budget may have had no room for `cost` at some time in the span, leaving aside `attempt` itself. */
export function mayBeFull ({ timing }, budget, attempt, cost, from, to, asSeen = spends => spends) {
  const { policy } = budget
  const slackMs = 2 * timing.clockStepsMs + (timing.isShared ? 2 : 0)
  const stops = budget.callsOf('pause', 'block').map(stop => ({ from: stop.from, to: timing.heardBy(stop.to) + stop.durationMs }))
  if (stops.some(stop => overlaps(stop, from - slackMs, to))) return true

  const resets = budget.holdsSlots ? [] : budget.callsOf('reset', 'resetAll').filter(call => call.hasReturned && timing.knownBy(call.to) < from)
  const spends = asSeen(budget.possibleSpends
    .filter(spend => spend.attempt !== attempt && spend.from <= to && !resets.some(reset => reset.from > spend.to))
    .map(spend => wasNeverSent(budget, spend) ? { ...spend, to: Math.min(spend.to, spend.attempt.to + timing.decisionMs) } : spend))
  // A leaky bucket's pace begins anew at the end of a pause.
  const backlog = sum(spends, ({ cost }) => cost)
  if (policy.algorithm === 'leaky-bucket') spends.push(...stops.filter(stop => stop.from <= to).map(({ to }) => ({ cost: backlog, to })))
  const isBucket = policy.algorithm.endsWith('bucket')
  const limits = { ...policy, ...budget.limitsDuring(isBucket ? 0 : from, to).lowest }
  if (policy.adaptive) limits.max = Math.min(limits.max, cost)
  return LEAST_LEFT[policy.algorithm](limits, spends, from - slackMs, time => budget.hourOf(time), slackMs) < cost - 2e-9
}

export function * refusals (history) {
  for (const attempt of history.attempts.filter(({ refused }) => refused)) {
    const { policy, reason } = attempt.refused
    const budget = attempt.budgets.find(budget => budget.policy.name === policy)
    if (budget === undefined || !isJustified(history, budget, attempt)) {
      yield `request ${attempt.id} was refused by ${policy} at ${attempt.to} ms with '${reason}', for which the log shows no cause`
    }
  }
}

function isJustified (history, budget, attempt) {
  const { timing } = history
  const { from, to, cost, refused: { reason } } = attempt
  const { policy } = budget
  // A refusal is remembered for a second, and an outage keeps it.
  const since = from - (timing.isShared ? SPREAD_MS : 0)
  if (reason === 'closed') return history.endOf(attempt.process)?.at <= to
  if (budget.limitsDuring(since, to).isSurelyOff) return false
  if (reason === 'store-unavailable') return policy.onStoreError === 'reject' && timing.mayFallBack(attempt.process, from, to)
  if (reason === 'cost') return cost > budget.limitsDuring(since, to).lowest.max
  if (reason === 'blocked') return mayBeLockedOut(timing, budget, budget.calls.length > 0 ? timing.deafSince(since) : since, to, attempt)

  const rivals = budget.waitersDuring(from, to).filter(other => other !== attempt)
  // A fault, or the stand-ins of an earlier dry run, can leave tickets that the log does not show.
  const knowsLine = timing.faults.length === 0 && !budget.limitsDuring(0, to).mayBeOff
  const wouldOverfill = cost + sum(rivals, ({ cost }) => cost) > (policy.capacity ?? policy.queue?.max)
  if (rivals.length > 0) return reason !== 'queue-full' || !knowsLine || wouldOverfill
  if (timing.mayFallBack(attempt.process, from, to)) return mayBeFullInFallback(history, budget, attempt)
  // A remembered refusal ends with its Retry-After, so it outlasts its cause only where that was taken away.
  const isRepeat = budget.attempts.some(other => other !== attempt && !other.admitted && other.process === attempt.process &&
    other.cost === cost && other.from < other.to && overlaps(other, since, to))
  return mayBeFull(history, budget, attempt, cost, isRepeat && budget.calls.length > 0 ? since : from, to)
}

/** The fallback admits its whole share of what its process last knew to be left. */
function mayBeFullInFallback (history, budget, attempt) {
  const { timing } = history
  const { process, cost, from, to } = attempt
  // It may not have heard that another process freed the key or its slots.
  const isOthers = other => other.process !== process && other.from <= to
  if (budget.callsOf('reset', 'resetAll').length > 0 || (!isRate(budget.policy) && budget.attempts.some(isOthers))) return true

  const share = shareOf(history, budget.policy, process, from, to).least
  const countsManyTimes = spend => budget.holdsSlots || timing.mayFallBack(process, spend.from, spend.to)
  // What it keeps of a log dates each charge like the latest that the store had.
  const latest = /log|sliding-window/.test(budget.policy.algorithm) ? spends => Math.max(...spends.map(spend => spend.to)) : () => 0
  const asSeen = spends => spends.map(spend =>
    ({ ...spend, to: Math.max(spend.to, latest(spends)), cost: countsManyTimes(spend) ? spend.cost / share : spend.cost }))
  return mayBeFull(history, budget, attempt, budget.holdsSlots ? cost / share : cost, from, to, asSeen)
}

export function * waits (history) {
  const { timing, script } = history
  const delayMs = 2 + (timing.isShared ? BOOKING_MS + 2 * timing.decisionMs : 0) + (isOnTable(script) || script.hasOwnStore ? BACKEND_POLL_MS : 0)
  for (const attempt of history.attempts) {
    const end = Math.min(attempt.to, attempt.request.left?.at ?? Infinity, history.log.at(-1).at)
    const stepMs = Math.max(delayMs, (end - attempt.from) / SAMPLES_PER_WAIT)
    for (let to = end - 1; to - delayMs > attempt.from; to -= stepMs) {
      const from = to - delayMs
      const isHeldUp = budget => {
        // A waiter for whom there is room still waits behind a costlier one.
        const cost = Math.max(attempt.cost, ...budget.waitersDuring(from, to).map(waiter => waiter.cost))
        return mayBeFull(history, budget, attempt, cost, from - lateNewsMs(history, budget), to)
      }
      const isBehindTheDead = timing.all('death').some(({ at }) => at <= to && from <= at + DEAD_TURN_MS)
      if (timing.isTroubled(from - SPREAD_MS, to) || isBehindTheDead || attempt.budgets.some(isHeldUp)) continue
      yield `request ${attempt.id} waited from ${from} to ${to} ms, though there was room`
    }
  }
}

/** How late a waiter may hear of room. Where nobody announces it, the waiter sleeps until the turn that it was told. */
function lateNewsMs ({ timing, script }, budget) {
  const isLeaky = budget.policy.algorithm === 'leaky-bucket'
  const givesUpTicket = ({ queued, admitted, budgets }) => queued && (!admitted || budgets.length > 1)
  if (isLeaky && timing.isShared && timing.all('death').length > 0) return Infinity
  const hearsNothing = isOnTable(script) || budget.policy.ownStore
  if (hearsNothing && (budget.calls.length > 0 || (isLeaky && budget.attempts.some(givesUpTicket)))) return Infinity
  const differIn = field => new Set(budget.attempts.filter(({ queued }) => queued).map(waiter => waiter[field])).size > 1
  if (timing.isShared && !budget.holdsSlots && differIn('process') && differIn('cost')) return DEAD_TURN_MS
  if (hearsNothing && budget.attempts.some(({ queued, admitted }) => queued && !admitted)) return SPREAD_MS + timing.decisionMs
  return budget.callsOf('override').some(({ durationMs }) => durationMs) ? OVERRIDES_POLL_MS + timing.decisionMs : 0
}
