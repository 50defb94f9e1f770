// The checks read the script and the log, and import nothing from lib. Each yields a sentence for each fault.
import { noteWhatWasReached } from '../coverage.js'
import { answers, deadlines, drain, errors, leavers, totalWait } from './answers.js'
import { contexts, events } from './events.js'
import { eviction } from './eviction.js'
import { History } from './history.js'
import { counts, leftovers } from './leftovers.js'
import { learntLimit, rate, slots, stops } from './limit.js'
import { fallbackShare, onStoreError, warnings } from './outages.js'
import { length, order } from './queues.js'
import { longRetryAfter, shortRetryAfter } from './retry-after.js'
import { refusals, waits } from './room.js'
import { shares, starvation } from './shares.js'

export const CHECKS = {
  ...{ answers, deadlines, totalWait, drain, leavers, errors },
  ...{ rate, slots, learntLimit, stops, eviction },
  ...{ fallbackShare, onStoreError, warnings },
  ...{ refusals, waits, order, length, shares, starvation },
  ...{ shortRetryAfter, longRetryAfter, leftovers, counts, events, contexts }
}

/** Gives the first fault, as `{ check, message }`, if there is one. */
export function judge (script, log, off, reached) {
  const history = new History(script, log)
  noteWhatWasReached(history, reached)
  for (const [check, faultsOf] of Object.entries(CHECKS)) {
    const [message] = off.includes(check) ? [] : faultsOf(history)
    if (message !== undefined) return { check, message }
  }
}
