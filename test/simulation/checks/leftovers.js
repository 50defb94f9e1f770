// When traffic has ended, nothing is left behind.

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
