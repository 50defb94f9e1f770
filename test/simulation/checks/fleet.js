// The share of a limit that a process may admit in an outage: one part for each process that it knows to be deciding.
import { IDLE_MS, LEARNING_MS } from '../script.js'

/** The others may stop counting a process that has been cut off for this long. */
const LONG_FAULT_MS = 5000

/** Gives the `least` and the `most` that the share can be in the span. */
export function shareOf (history, { ownStore }, process, from, to) {
  const { script: { fallbackShare, latenciesMs }, timing } = history
  if (fallbackShare !== undefined) return { least: fallbackShare, most: fallbackShare }
  const deafSince = timing.deafSince(from)
  const others = [...latenciesMs.keys()].filter(other => other !== process)
  const hasDecided = (who, since, until) => history.all('warmed up').some(({ process, at }) => process === who && since <= at && at <= until)

  // An idle process stops asking, and keeps the number that it last heard.
  const decidedAt = [...history.all('warmed up'), ...history.attempts.map(({ process, from }) => ({ process, at: from }))]
    .filter(entry => entry.process === process && entry.at <= deafSince - LEARNING_MS).map(({ at }) => at)
  const lastCountAt = decidedAt.length > 0 ? Math.min(deafSince, Math.max(...decidedAt) + IDLE_MS - LEARNING_MS) : deafSince

  const mayBeCounted = other => {
    const since = lastCountAt - IDLE_MS - LEARNING_MS
    const isRecent = user => user.process === other && user.to >= since && user.from <= to
    return hasDecided(other, since, to) || history.attempts.some(isRecent) || history.calls.some(isRecent) || timing.isTroubled(0, since)
  }
  const mayBeForgotten = timing.faults.some(fault => fault.from <= to && fault.step === 'data loss') ||
    timing.faults.filter(fault => fault.from <= to).reduce((ms, { forMs }) => ms + forMs, 0) > LONG_FAULT_MS
  const isKnown = who => hasDecided(who, to - IDLE_MS, deafSince - LEARNING_MS) && !(history.endOf(who)?.at <= to)
  const known = isKnown(process) && !mayBeForgotten ? others.filter(isKnown) : []
  return { least: 1 / (1 + others.filter(mayBeCounted).length), most: 1 / (1 + known.length) }
}

/** A process that has decided nothing for a minute sends nothing to be counted. Overrides and SQL's sweeps have their own calls. */
export function * idleness (history) {
  const { script } = history
  const [, ...laterWarmUps] = history.all('warmed up').filter(({ process }) => process === 0)
  if (script.store === 'sql' || script.calls.some(({ step }) => /override/i.test(step))) return
  for (const { silentMs } of laterWarmUps) {
    if (silentMs < LEARNING_MS / 2) yield `process 0 called the store ${silentMs} ms ago, more than a minute after its last decision`
  }
}
