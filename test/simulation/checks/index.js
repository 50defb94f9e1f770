// The checks read the script and the log, and import nothing from lib. Each yields a sentence for each fault.
import { noteWhatWasReached } from '../coverage.js'
import { answers, contexts, deadlines, errors, leavers, totalWait } from './answers.js'
import { eviction } from './eviction.js'
import { History } from './history.js'
import { counts, leftovers } from './leftovers.js'
import { rate, slots, stops } from './limit.js'
import { length, order } from './queues.js'
import { refusals, retries, waits } from './room.js'

export const CHECKS = {
  answers, rate, slots, stops, eviction, deadlines, totalWait, leavers, refusals, waits, retries, order, length, errors, leftovers, counts, contexts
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
