// One policy and one key, over the whole fleet. The log does not show the instant at which the store acted, nor
// always whether it did. So a budget has what was surely spent and what may have been, each within a span of time.
import { isRate, stagesOf, timeZoneOf } from '../script.js'
import { ledgerOf } from './ledger.js'
import { limitsDuring } from './overrides.js'
import { BOOKING_MS, overlaps } from './timing.js'

const HOUR_MS = 3_600_000

/** Its client has had an answer or has left, and no handler of it is running. */
function isOver (request) {
  const hasStarted = request.entries.filter(({ type }) => type === 'admitted').length === stagesOf(request).length
  return (request.answered ?? request.left) !== undefined && (!hasStarted || request.finished !== undefined)
}

const isBucket = ({ algorithm }) => algorithm.endsWith('bucket')

export class Budget {
  attempts = []
  #history
  #timing
  #sureSpends
  #possibleSpends
  #ledger
  #hourEndsAt

  constructor (history, name, policy, key) {
    this.#history = history
    this.#timing = history.timing
    this.name = name
    this.policy = policy
    this.key = key
    this.holdsSlots = policy.algorithm === 'concurrency'
    this.calls = history.calls.filter(call => call.policy === policy && (call.key ?? key) === key)
    this.evictions = this.eventsOf('evicted').filter(({ from }) => from === 'store')
    this.readings = this.#own(history.all('read'))
    this.#hourEndsAt = history.script.hourEndsAt + (timeZoneOf(policy, key) === 'UTC' ? 0 : HOUR_MS / 2)
  }

  eventsOf (name) {
    return this.#own(this.#history.all(`event ${name}`))
  }

  get isOfOneProcess () {
    return new Set([...this.attempts, ...this.callsOf('charge', 'refund')].map(({ process }) => process)).size <= 1
  }

  get ledger () {
    return (this.#ledger ??= ledgerOf(this.#history, this))
  }

  /** The number of the calendar's hour. */
  hourOf (time) {
    return Math.floor((time - this.#hourEndsAt) / HOUR_MS)
  }

  /** When a call may have acted on the store. */
  spanOf = ({ from, to, hasReturned }) => ({ from, to: hasReturned ? to : this.#timing.heardBy(to) })

  callsOf (...steps) {
    return this.calls.filter(({ step }) => steps.includes(step))
  }

  limitsDuring (from, to) {
    return limitsDuring(this, this.#history, from - this.#timing.decisionMs, to)
  }

  /** The admissions that the policy surely judged and counted. */
  get sureSpends () {
    return (this.#sureSpends ??= this.attempts.filter(attempt => attempt.admitted).flatMap(attempt => {
      const isDegraded = attempt.admitted.degraded.includes(this.policy.name)
      const isExempt = this.policy.dryRun || this.limitsDuring(attempt.from, attempt.to).mayBeOff
      if (isExempt || (isDegraded && this.policy.onStoreError === 'allow')) return []
      return { attempt, cost: attempt.cost, process: attempt.process, isDegraded, from: this.#earliestCharge(attempt), to: attempt.to }
    }))
  }

  /** All that may have counted at some time. A slot counts from `from` to `to`, and a charge was made between them. */
  get possibleSpends () {
    return (this.#possibleSpends ??= [
      ...this.attempts.flatMap(attempt => this.#possibleSpend(attempt)),
      ...[...this.callsOf('charge'), ...this.#settlements().filter(({ cost }) => cost > 0)]
        .map(({ cost, from }) => ({ cost, from, to: this.#timing.heardBy(from) }))
    ])
  }

  /** What may have been given back. */
  get refunds () {
    const failures = !this.policy.refundsFailures
      ? []
      : this.attempts.filter(({ admitted, request }) => admitted && request.fails && request.finished)
        .map(({ cost, request }) => ({ cost: Math.max(cost, request.settled?.cost ?? 0), from: request.finished.at }))
    const settlements = this.#settlements().filter(({ cost }) => cost < 0).map(({ cost, from }) => ({ cost: -cost, from }))
    return [...this.callsOf('refund'), ...failures, ...settlements].map(({ cost, from }) => ({ cost, from, to: this.#timing.heardBy(from) }))
  }

  /** The spans in which the key may have started afresh. */
  get freshStarts () {
    const resets = this.callsOf('reset', 'resetAll').map(this.spanOf)
    const losses = this.#timing.all('data loss').map(({ from, to }) => ({ from, to: this.#timing.heardBy(to) }))
    return [...resets, ...losses, ...this.evictions.map(({ at }) => ({ from: at, to: at }))]
  }

  /** The attempts that may be waiting for this budget at some time in the span. */
  waitersDuring (from, to) {
    const { policy } = this
    if (policy.queue === undefined && policy.algorithm !== 'leaky-bucket') return []
    return this.attempts.filter(attempt => (attempt.queued || this.#timing.isShared || this.calls.length > 0) &&
      overlaps({ from: attempt.from, to: this.#timing.heardBy(attempt.to) }, from, to))
  }

  /** Whether time, a reset or a loss has surely given nothing back by `time`. */
  keepsAllUntil (time) {
    const { algorithm, timeWindow } = this.policy
    const { startMs } = this.#history.script
    const { slackMs } = this.#timing
    if (this.freshStarts.length > 0) return false
    if (algorithm === 'calendar-window') return this.hourOf(startMs - slackMs) === this.hourOf(time + slackMs)
    return /^(fixed|sliding)/.test(algorithm) && time + slackMs < startMs + timeWindow * 0.75
  }

  #own (entries) {
    return entries.filter(({ policy, key }) => policy === this.policy.name && key === this.key)
  }

  #earliestCharge ({ from, to, policies }) {
    if (!this.#timing.isShared) return to
    const bookingMs = policies.some(isBucket) ? BOOKING_MS : 0
    return this.#timing.isTroubled(from, to) ? from : Math.max(from, to - this.#timing.decisionMs - bookingMs)
  }

  #possibleSpend (attempt) {
    const { cost, refused, policies, request } = attempt
    const { isShared } = this.#timing
    // Shards are charged one after another, and a dry run is charged whatever the others say.
    const mayCrossShards = policies.length > 1 && (this.#history.script.store === 'cluster' || policies.some(({ ownStore }) => ownStore))
    const isAllOrNothing = !mayCrossShards && !this.#mayBeShadow(attempt)
    const isInDoubt = this.#timing.isTroubled(attempt.from, attempt.to) || !isAllOrNothing || (isShared && refused?.reason === 'closed')
    if (refused && !isInDoubt) return []
    const from = isAllOrNothing ? this.#earliestCharge(attempt) : attempt.from
    if (this.#mayBeShadow(attempt)) return { attempt, cost, from, to: Infinity }
    // A turn that was booked for a waiter stays until its time, even if that has left.
    const bookedMs = isShared && attempt.queued && !attempt.admitted && policies.some(isBucket) ? BOOKING_MS : 0
    if (!this.holdsSlots) return { attempt, cost, from, to: this.#timing.heardBy(attempt.to + bookedMs) }

    // A client may leave while its decision is under way, and the release then follows the grant.
    const granted = request.entries.find(({ type, policy }) => type === 'event allowed' && policy === this.policy.name)
    const released = Math.max(...['finished', 'answered', 'left', 'refused'].map(type => request[type]?.at ?? 0), attempt.to, granted?.at ?? 0)
    const end = this.#history.endOf(attempt.process)
    const mayExpire = end !== undefined && (!isOver(request) || this.#timing.heardBy(released) >= end.at)
    const to = mayExpire ? Math.max(end.at, released) + this.policy.leaseTime : released
    return { attempt, cost, from, to: this.#timing.heardBy(to) + (mayExpire ? 1000 : 0) }
  }

  /** Under a dry run, a stand-in may wait and spend long after the request has gone on. */
  #mayBeShadow ({ from, to }) {
    const { dryRun, queue } = this.policy
    return (queue !== undefined || !isRate(this.policy)) && (dryRun || this.limitsDuring(from, to).mayBeOff)
  }

  /** By how much each `settle` changed a charge. */
  #settlements () {
    if (!isRate(this.policy)) return []
    return this.attempts.filter(({ request }) => request.settled?.policy === this.policy.name)
      .map(({ cost, request: { settled } }) => ({ cost: settled.cost - cost, from: settled.at }))
  }
}
