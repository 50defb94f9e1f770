// The checks read the script and the log, and import nothing from lib. Each yields a sentence for each fault.
import { noteWhatWasReached } from '../coverage.js'
import { answers, deadlines, drain, errors, leavers, totalWait } from './answers.js'
import { counts } from './counts.js'
import { contexts, events, figures, peeks } from './events.js'
import { eviction } from './eviction.js'
import { idleness } from './fleet.js'
import { History } from './history.js'
import { leftovers } from './leftovers.js'
import { fallbackShare, falseOutages, lockedKeys, onStoreError, twiceTheLimit, warnings } from './outages.js'
import { length, order } from './queues.js'
import { overlap, rate } from './rate.js'
import { bucketRetryAfter, longRetryAfter, shortRetryAfter } from './retry-after.js'
import { refusals, waits } from './room.js'
import { shares, starvation } from './shares.js'
import { learntLimit, slots } from './slots.js'
import { stops, strikes } from './stops.js'

export const CHECKS = {
  ...{ answers, deadlines, totalWait, drain, leavers, errors },
  ...{ counts, rate, overlap, slots, learntLimit, stops, strikes, eviction },
  ...{ falseOutages, lockedKeys, fallbackShare, twiceTheLimit, idleness, onStoreError, warnings },
  ...{ refusals, waits, order, length, shares, starvation },
  ...{ shortRetryAfter, longRetryAfter, bucketRetryAfter },
  ...{ leftovers, events, figures, peeks, contexts }
}

/** Gives the first fault, as `{ check, message }`, if there is one. */
export function judge (script, log, off, reached) {
  const history = new History(script, log, reached)
  noteWhatWasReached(history)
  for (const [check, faultsOf] of Object.entries(CHECKS)) {
    const [message] = off.includes(check) ? [] : faultsOf(history)
    if (message !== undefined) return { check, message }
  }
}
