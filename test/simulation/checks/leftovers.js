// When traffic has ended, nothing is left behind, and the store's counts are what was admitted.
import { isRate } from '../script.js'
import { overlaps, sum } from './timing.js'

export function * leftovers (history) {
  for (const { process, stats } of history.all('stats')) {
    for (const [name, { waiting, inFlight }] of Object.entries(stats)) {
      if (mayHaveShadows(history, name)) continue
      if (waiting !== 0 || inFlight !== 0) yield `process ${process} ends with ${waiting} waiting and ${inFlight} in flight for ${name}`
    }
  }
  for (const { process, timers, subscribers } of history.all('left over')) {
    if (!history.all('closed').some(closed => closed.process === process)) yield `process ${process} never finished closing`
    if (timers.length > 0) yield `process ${process} has closed, and still has ${timers[0]}`
    if (subscribers > 0) yield `process ${process} has closed, and is still subscribed`
  }
  for (const { process, policy, key, degraded } of history.all('peeked')) {
    if (degraded) yield `process ${process} still falls back for ${policy} of ${key}, long after the last fault`
  }
}

/** The stand-ins of a dry run may still be waiting. */
const mayHaveShadows = ({ budgets }, name) =>
  budgets.some(budget => budget.policy.name === name && (budget.policy.dryRun || budget.limitsDuring(0, Infinity).mayBeOff))

export function * counts (history) {
  const { script, timing } = history
  for (const { at, policy: name, key, used } of history.all('peeked')) {
    const policy = script.named.find(policy => policy.name === name)
    const budget = history.budgetOf(policy, key)
    const stillCount = budget.possibleSpends.filter(({ to }) => !budget.holdsSlots || to >= at - timing.decisionMs)
    const most = sum(stillCount, ({ cost }) => cost)
    if (used > most) yield `${budget.name} ends with ${used} used, and at most ${most} can have been`

    // The fallback's charges fill a key to its limit and no further. A dry run's shadows may still be booking turns.
    const mayOverdraw = budget.possibleSpends.some(({ attempt }) => attempt === undefined) || budget.calls.length > 0 || policy.dryRun
    const { max } = policy
    if (used > max && !mayOverdraw && isRate(policy)) yield `${budget.name} ends with ${used} used, above its limit of ${max}`

    if (!budget.keepsAllUntil(at) || budget.limitsDuring(at, at).mayBeOff) continue
    const told = budget.sureSpends.filter(spend => !spend.isDegraded || hasPaidDebts(history, spend))
    // A charge that is taken back later may have held the room for which the fallback's charges came.
    const takenBack = told.some(({ isDegraded }) => isDegraded) ? budget.possibleSpends.filter(({ attempt }) => attempt?.refused) : []
    const room = budget.limitsDuring(0, at).lowest.max - sum(takenBack, ({ cost }) => cost)
    const least = Math.min(room, sum(told, ({ cost }) => cost)) - sum(budget.refunds, ({ cost }) => cost)
    if (used < least) yield `${budget.name} ends with ${used} used, though ${least} were admitted`
  }
}

/** Debts are lost if their process dies soon, or closes while the store is still away. */
function hasPaidDebts (history, { process, to }) {
  const { timing, script } = history
  const end = history.endOf(process)
  if (end === undefined || end.at > timing.heardBy(to)) return true
  const isStoreAway = timing.faults.some(fault => overlaps(fault, end.at - timing.decisionMs, end.at + 10 * script.timeout))
  return history.deathOf(process) === undefined && !isStoreAway
}
