// At each reading, a key's count is what was admitted and not given back. The model gives the least and the most that
// it can be. They are equal, but for calls under way and for what the guarantees leave open.
import { isRate } from '../script.js'
import { heldSlots, mayLoseLeases, wasReset } from './slots.js'
import { overlaps, sum } from './timing.js'

const ROUNDING = 1e-6

export function * counts (history) {
  for (const reading of history.all('read')) {
    const budget = history.budgetNamed(reading.policy, reading.key)
    const [least, most] = boundsOf(history, budget, { ...reading, to: reading.at })
    if (least === most && least > 0) history.reached(history.timing.isTroubled(0, reading.at) ? 'exact count after a fault' : 'exact count')
    if (reading.used >= least && reading.used <= most) continue
    yield `${budget.name} has ${reading.used} used at ${reading.at} ms, and must have ${least === most ? least : `${least} to ${most}`}`
  }
}

function boundsOf (history, budget, reading) {
  const { policy, possibleSpends } = budget
  const { mayBeOff, lowest } = budget.limitsDuring(reading.from, reading.to)
  if (isRate(policy)) {
    // A bucket lacks no more than a lowered `max`.
    const mayBeCapped = policy.algorithm === 'token-bucket' && budget.callsOf('override').length > 0
    const least = mayBeOff || mayBeCapped || lowest.max === 0 ? 0 : leastUsed(history, budget, reading)
    return [least, Math.min(mostUsed(history, budget, reading), fullAt(budget, reading))]
  }
  // A leaky bucket's count includes its waiters.
  if (!budget.holdsSlots) return [0, sum([...budget.attempts, ...budget.callsOf('charge')].filter(({ from }) => from <= reading.to), ({ cost }) => cost)]
  // What a failover has brought back stays until its owner's next call, or expires. `refusals` checks that it goes then.
  const leaseMs = Math.max(policy.leaseTime, policy.otherLeaseTime ?? 0)
  const failovers = history.timing.all('data loss')
    .filter(({ at, writes }) => writes && at <= reading.to && reading.from <= history.timing.heardBy(at) + leaseMs)
  const mayCount = spend => overlaps(spend, reading.from, reading.to) || failovers.some(({ at }) => spend.from <= at)
  const most = sum(possibleSpends.filter(mayCount), ({ cost }) => cost)
  if (mayBeOff || mayLoseLeases(history, budget)) return [0, most]
  const held = heldSlots(history, budget).filter(({ start, end, isDegraded, from, to }) => start < reading.order && reading.order < end &&
    (!isDegraded || history.timing.heardBy(to) < reading.from) && !wasReset(budget, from, reading.to))
  return [sum(held, ({ cost }) => cost), most]
}

/** Only `settle` and `charge` overdraw. A dry run may count what it refuses, and a bucket may book ahead for its waiters. */
function fullAt (budget, { to }) {
  const { policy, ledger } = budget
  const { highest, mayBeOff } = budget.limitsDuring(0, to)
  if (policy.dryRun || mayBeOff || (policy.algorithm === 'token-bucket' && policy.queue)) return Infinity
  return highest.max + sum(ledger.charges.filter(charge => charge.overdraws && charge.from <= to), ({ amount }) => amount)
}

/**
 * A count never goes below zero. So it is the largest sum of all steps since some moment, less what time has `returned`
 * since then. `steps` are `[time, amount]`, and `tieOrder` puts the charges of one instant last (1) or first (-1).
 */
function peak (steps, returned, tieOrder) {
  let total = 0
  let highest = 0
  for (const [time, amount] of steps.sort((one, other) => other[0] - one[0] || tieOrder * (other[1] - one[1]))) {
    total += amount
    highest = Math.max(highest, total - returned(time))
  }
  return highest
}

const amountOf = entries => sum(entries, ({ amount }) => amount)

function mostUsed (history, budget, span, charges = budget.ledger.charges, isDone = refund => refund.to < span.from) {
  const { weights, returned } = modelOf(history, budget, span)
  const { refunds } = budget.ledger
  const steps = []
  let mayHaveFaded = false
  for (const charge of charges.filter(charge => charge.from <= span.to && !isSurelyReset(budget, charge, span))) {
    // `refund()` may have taken this very charge from a log.
    const isStillThere = own => !/log|sliding-window/.test(budget.policy.algorithm) || !refunds.some(refund => overlaps(refund, charge.from, own.to))
    const [least, most] = weights(charge)
    mayHaveFaded ||= least < 1 && budget.policy.algorithm === 'sliding-counter'
    const given = charge.refunds.filter(own => own.isSure && isDone(own) && isStillThere(own))
    steps.push([charge.to, most * (charge.amount - sum(given, own => (own.surely ??= surelyGiven(history, budget, charge, own))))])
  }
  // The fallback dates a refund by its wall clock.
  const dateOf = ({ from, isLate }) => from - (isLate ? history.timing.clockStepsMs : 0)
  for (const refund of refunds) if (refund.isSure && isDone(refund) && !mayHaveFaded) steps.push([dateOf(refund), -refund.amount])
  return Math.ceil(peak(steps, time => returned(time)[0], 1) - ROUNDING)
}

/**
 * A bucket's refills repay the oldest charges first. A refund surely gives back what they had not reached by the key's
 * last charge, or for a fallback's charge by the refund itself.
 */
function surelyGiven (history, budget, charge, own) {
  if (budget.policy.algorithm !== 'token-bucket') return own.amount
  const { charges } = budget.ledger
  const lastChargeAt = Math.max(...charges.filter(({ from }) => from <= own.to).map(({ to }) => to))
  const time = charge.isLate ? own.to : Math.min(own.to, lastChargeAt)
  const moment = { from: time, to: time }
  const amount = charge.amount - amountOf(charge.refunds.slice(0, charge.refunds.indexOf(own)))
  const withAllRefills = amount - mayHaveBeenTaken(budget, charge, own) - modelOf(history, budget, moment).returned(charge.from)[1]
  // The refund matters only if its charge was made, so that is taken as sure and done.
  const made = { amount, from: charge.from, to: charge.from - 1, isSure: true, refunds: [] }
  const earlier = charges.filter(other => other.to < charge.from && !other.mayBeCut)
  return Math.min(own.amount, Math.max(withAllRefills, leastLevel(history, budget, moment, [...earlier, made])))
}

/** What `refund()` has taken of a charge cannot be given back again. It takes later charges first. */
function mayHaveBeenTaken ({ ledger }, charge, own) {
  const refunds = ledger.refunds.filter(refund => overlaps(refund, charge.from, own.to))
  const later = ledger.charges.filter(other =>
    other.isSure && !other.isLate && other.from > charge.to && refunds.every(refund => other.to < refund.from))
  return Math.max(0, amountOf(refunds) - sum(later, other => other.amount - amountOf(other.refunds)))
}

const leastUsed = (history, budget, span) => Math.ceil(leastLevel(history, budget, span, budget.ledger.charges) - ROUNDING)

function leastLevel (history, budget, span, charges) {
  const { weights, returned } = modelOf(history, budget, span)
  const { refunds } = budget.ledger
  const hasBegun = ({ from }) => from <= span.to
  const freshAt = Math.max(-1, ...budget.freshStarts.filter(hasBegun).map(({ to }) => to))
  const steps = refunds.filter(hasBegun).map(({ to, amount }) => [to, -amount])
  // A refund leaves a bucket no fuller than if its charge had never been made, unless `refund()` has taken that already.
  const undoes = (charge, own) => budget.policy.algorithm === 'token-bucket' && !refunds.some(refund => overlaps(refund, charge.from, own.to))
  const cuttable = []
  let cuttableAmount = 0
  for (const charge of charges.filter(charge => hasBegun(charge) && !isSurelyReset(budget, charge, span))) {
    const [least, most] = weights(charge)
    if (most === 0) continue
    const own = charge.refunds.filter(hasBegun)
    const counts = charge.isSure && charge.to < span.from && least > 0
    steps.push(...own.map(each => [undoes(charge, each) ? charge.from : each.to, -each.amount]))
    steps.push([charge.from, amountOf(own) + (counts ? least * (charge.amount - amountOf(own)) : 0)])
    if (charge.mayBeCut && (counts || own.length > 0)) cuttable.push(charge)
    if (charge.mayBeCut && counts) cuttableAmount += charge.amount - amountOf(own)
  }
  const cut = Math.min(cuttableAmount, Math.max(0, ...cuttable.map(charge => (charge.overflow ??= overflowAt(history, budget, charge)))))
  return Math.max(0, peak(steps.filter(([time]) => time > freshAt), time => returned(time)[1], -1) - cut)
}

/** The fallback's charges fill a key to its limit and no further. This is how far past it the key may be when one arrives. */
function overflowAt (history, budget, charge) {
  const isOwn = entry => entry.process === charge.process
  const earlier = budget.ledger.charges.filter(other => !isOwn(other) || other.madeAt <= charge.madeAt)
  const isDone = refund => refund.to < charge.from || (isOwn(refund) && refund.from < charge.from)
  return mostUsed(history, budget, charge, earlier, isDone) - budget.limitsDuring(charge.from, charge.to).lowest.max
}

const isSurelyReset = (budget, charge, span) =>
  budget.callsOf('reset', 'resetAll').some(reset => reset.hasReturned && charge.to < reset.from && reset.to < span.from)

/** `weights` gives the least and the most of a charge that still counts, and `returned` the same of a bucket's refill. */
function modelOf (history, budget, span) {
  const model = MODELS[budget.policy.algorithm](budget, span, history.timing)
  return { weights: () => [1, 1], returned: () => [0, 0], ...model }
}

/** The fallback dates a charge itself, unless its call was on its way to the store when that fell silent. */
const latestDate = ({ wasNeverSent, madeAt, to }, { decisionMs }) => wasNeverSent ? Math.min(to, madeAt + decisionMs) : to

/** Whether the charge may lie in a window that had ended by `time`. */
function mayHaveEnded ({ ledger, policy: { timeWindow } }, charge, time, slackMs) {
  return ledger.charges.some(opener =>
    opener.from <= charge.to && opener.to + timeWindow + slackMs > charge.from && opener.from + timeWindow - slackMs <= time)
}

function log ({ policy: { timeWindow, segments = Infinity } }, { from, to }, timing) {
  const shortestMs = timeWindow - timeWindow / segments - timing.slackMs
  return { weights: charge => [Number(charge.from + shortestMs > to), Number(latestDate(charge, timing) + timeWindow + timing.slackMs > from)] }
}

const MODELS = {
  'sliding-log': log,
  'sliding-window': log,

  'calendar-window': (budget, { from, to }, timing) => ({
    weights: charge => [
      Number(budget.hourOf(charge.from - timing.slackMs) === budget.hourOf(to + timing.slackMs)),
      Number(budget.hourOf(latestDate(charge, timing) + timing.slackMs) >= budget.hourOf(from - timing.slackMs))
    ]
  }),

  // A reading tells when its window ends, unless a lockout or a pause outlasts that.
  'fixed-window' (budget, { from, to, used, resetMs }, timing) {
    const { policy: { timeWindow, block }, ledger: { charges } } = budget
    const { slackMs } = timing
    const knowsStart = used > 0 && !block && budget.callsOf('pause', 'block').length === 0
    const start = knowsStart ? { from: from + resetMs - timeWindow, to: to + resetMs - timeWindow } : { from: from - timeWindow, to }
    // In a fleet, a fallback's charges end with its own window, though the store's may go on.
    const hasOwnWindow = charge => charge.isLate && !budget.isOfOneProcess
    // The reading tells of that window if nothing else counts.
    const synced = charges.filter(charge => hasOwnWindow(charge) && charge.from <= to)
    const syncs = synced.filter(charge => charge.from <= start.to + slackMs && used <= amountOf(synced))
    const openedBy = Math.max(start.to, ...syncs.map(sync => Math.min(to, sync.to)))
    const hasSurelyEnded = charge => charge.to + slackMs < start.from || latestDate(charge, timing) + timeWindow + slackMs <= from
    const mayBeOver = charge => hasOwnWindow(charge)
      ? mayHaveEnded(budget, charge, to, slackMs)
      : charge.from <= openedBy + slackMs && mayHaveEnded(budget, charge, openedBy, slackMs)
    return { weights: charge => [Number(!mayBeOver(charge)), Number(!hasSurelyEnded(charge))] }
  },

  'sliding-counter' ({ ledger, policy: { timeWindow }, isOfOneProcess }, { from, to }, { slackMs }) {
    const isFirstWindow = ledger.charges.every(charge => charge.from + timeWindow - slackMs > to)
    const faded = ageMs => Math.min(1, Math.max(0, 1 - ageMs / timeWindow))
    const earliestDate = charge => charge.from - (charge.isLate && !isOfOneProcess ? timeWindow : 0)
    return { weights: charge => [isFirstWindow ? 1 : faded(to + slackMs - earliestDate(charge)), faded(from - slackMs - charge.to - timeWindow)] }
  },

  'token-bucket' (budget, { from, to }, { slackMs }) {
    const { ledger: { charges }, policy: { timeWindow, refillMode } } = budget
    const { lowest, highest } = budget.limitsDuring(0, to)
    const first = Math.min(...charges.map(charge => charge.from))
    const windows = ms => Math.max(0, ms) / timeWindow
    const stepped = refillMode === 'step'
    // In a fleet, each fallback refills its share while the store refills too.
    const buckets = budget.isOfOneProcess ? 1 : 1 + new Set(charges.filter(({ isLate }) => isLate).map(({ process }) => process)).size
    return {
      returned (since) {
        const [least, most] = [windows(from - slackMs - since), windows(to + slackMs - since)]
        const steps = Math.min(Math.ceil(most), Math.floor(windows(to + slackMs - first)))
        return [lowest.refill * (stepped ? Math.floor(least) : least), buckets * highest.refill * (stepped ? steps : most)]
      }
    }
  }
}
