// Each request whose client stays gets one answer, the right one for what happened, by its deadline.
import { isHttp, stagesOf } from '../script.js'
import { BOOKING_MS, BUSY_TIMEOUTS, sum } from './timing.js'

const DEFAULT_MAX_WAIT_MS = 30_000

export function * answers (history) {
  for (const request of history.requests.values()) {
    const { id, entries, answered, left, finished, refused, process } = request
    const count = type => entries.filter(entry => entry.type === type).length
    if (!answered && !left && !history.deathOf(process)) yield `request ${id} was never answered`
    if (count('answered') > 1 || count('finished') + count('refused') > 1) yield `request ${id} was handled more than once`
    if (!answered || !isHttp(request)) continue

    const isUnavailable = ['closed', 'store-unavailable'].includes(refused?.reason)
    const status = refused ? (isUnavailable ? 503 : 429) : finished && (request.fails ? 500 : 200)
    if (answered.status !== status) yield `request ${id} got ${answered.status} in place of ${status}: ${answered.body}`
    const seconds = Math.ceil(refused?.retryAfterMs / 1000)
    if (seconds > 0 && Number(answered.retryAfter) !== seconds) yield `request ${id} got Retry-After ${answered.retryAfter} in place of ${seconds}`
  }
}

const maxWaitOf = ({ queue, timeWindow = 0 }) => queue.maxWait ?? timeWindow + DEFAULT_MAX_WAIT_MS

/** A leaky bucket's waiter is due at its turn, which `waits` checks. */
function * lateness (history, attempt, policies, since) {
  const { timing, script, calls } = history
  const enforced = attempt.request.via === 'tryAcquire' ? [] : policies.filter(({ dryRun }) => !dryRun)
  if (enforced.some(({ algorithm }) => algorithm === 'leaky-bucket')) return
  const waitMs = Math.max(0, ...enforced.filter(({ queue }) => queue).map(maxWaitOf))
  const pausedMs = policies.some(({ queue }) => queue && !queue.maxWait) ? sum(calls.filter(({ step }) => step === 'pause'), call => call.durationMs) : 0
  const frozenMs = sum(timing.all('freeze'), ({ forMs }) => forMs)
  const faultMs = timing.isTroubled(since, attempt.to) ? 2 * policies.length * BUSY_TIMEOUTS * script.timeout + frozenMs : 0
  const storeMs = timing.isShared ? 4 * timing.decisionMs + (waitMs > 0 ? BOOKING_MS : 0) : 0
  const deadline = since + waitMs + pausedMs + faultMs + storeMs + timing.localStepsMs + 1
  const end = Math.min(attempt.to, attempt.request.left?.at ?? Infinity)
  if (end > deadline) yield `request ${attempt.id} was held from ${since} to ${end} ms, past its deadline of ${deadline}`
}

export function * deadlines (history) {
  for (const attempt of history.attempts) {
    yield * lateness(history, attempt, attempt.policies, attempt.from)
    if (attempt.refused?.reason !== 'queue-timeout') continue
    const leastWaitOf = policy => policy.algorithm === 'leaky-bucket' ? DEFAULT_MAX_WAIT_MS : policy.queue ? maxWaitOf(policy) : Infinity
    const shortestMs = Math.min(...attempt.request.policies.map(leastWaitOf))
    const waitedMs = attempt.to - attempt.request.sent.at
    const earliestDeadline = attempt.request.sent.at + shortestMs - history.timing.decisionMs - history.timing.localStepsMs - 1
    const endsInPause = attempt.budgets.some(budget => budget.callsOf('pause').some(pause =>
      pause.from <= attempt.to && budget.spanOf(pause).to + pause.durationMs >= earliestDeadline))
    if (waitedMs + history.timing.localStepsMs + 1 < shortestMs && !endsInPause) yield `request ${attempt.id} timed out after only ${waitedMs} ms`
  }
}

/** `maxWait` counts all of a request's waiting, at whichever hooks. */
export function * totalWait (history) {
  for (const attempt of history.attempts) {
    const { request } = attempt
    if (attempt.began !== request.sent) yield * lateness(history, attempt, stagesOf(request).flat(), request.sent.at)
  }
}

/** A waiter whose client has left never gets further. */
export function * leavers ({ attempts }) {
  for (const { id, queued, admitted, request: { left } } of attempts) {
    if (queued?.order < left?.order && admitted?.at > left.at) yield `request ${id} left its queue at ${left.at} ms, and was admitted later`
  }
}

/** On close, waiters are served for `drainTime`. The rest are then told to try again. */
export function * drain (history) {
  const { timing, script: { drainTime = 0 } } = history
  for (const attempt of history.attempts.filter(({ queued }) => queued)) {
    const { id, process, queued, refused, request } = attempt
    const closing = history.endOf(process)
    if (closing?.type !== 'closing' || timing.isTroubled(closing.at, attempt.to) || timing.clockStepsMs > 0) continue
    const drainedAt = closing.at + drainTime
    const lastWordMs = timing.isShared ? 2 * timing.decisionMs + BOOKING_MS : 0
    const end = Math.min(attempt.to, request.left?.at ?? Infinity)
    if (end > Math.max(drainedAt, queued.at) + lastWordMs + 1 && !history.deathOf(process)) yield `request ${id} still waited after the drain`
    if (refused?.reason !== 'closed') continue
    if (refused.at < drainedAt && queued.order < closing.order) yield `request ${id} was turned away ${drainedAt - refused.at} ms before the drain ended`
    if (drainTime > 0 && refused.retryAfterMs !== 1000) yield `request ${id} was not told to retry in a second after the drain`
  }
}

/** Without a fault, nothing is an error and no steering call fails. */
export function * errors (history) {
  const { timing, calls, script } = history
  const hasBrokenDryRuns = script.requests.some(({ brokenPolicies }) => brokenPolicies.length > 0)
  for (const { at, type, level, text, process } of history.log) {
    const isAlarm = type === 'logged' && level === 'error' && !hasBrokenDryRuns
    if (isAlarm && !timing.isTroubled(at)) yield `process ${process} raised an alarm at ${at} ms, with no fault near: ${text}`
  }
  for (const { step, process, from, to, hasReturned, code } of calls) {
    const mayReject = step !== 'charge' && step !== 'refund' && timing.mayFallBack(process, from, to)
    const isExcused = history.deathOf(process) || (code === 'FST_LIMITER_STORE_UNAVAILABLE' && mayReject)
    if (!hasReturned && !isExcused) yield `${step}() at ${from} ms ${to === Infinity ? 'never returned' : `threw ${code}`}`
  }
}
