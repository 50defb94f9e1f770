// Whether other requests notice the renewal of many leases.
import { chosen } from '../entrants.js'
import { number, times } from '../format.js'
import { takeTurns } from '../rounds.js'
import { withScope } from '../scope.js'
import { column, median, medianRatio } from '../statistics.js'

const BASELINE = 'No leases'
const HOLDERS = { 'On one key': { leases: 10_000, keys: 1 }, 'On 10,000 keys': { leases: 10_000, keys: 10_000 } }

/** In a scope of its own, since the renewals would go on through the next entrant's turn. */
const hold = options => withScope(async scope => {
  const { url } = await scope.redis()
  const call = await scope.worker('renewal')
  return call('holdLeases', { ...options, redisUrl: url })
})

export const renewal = {
  rounds: 1,

  run ({ rounds, only }) {
    const entrants = { [BASELINE]: { leases: 0, keys: 0 }, ...chosen(HOLDERS, only) }
    return takeTurns(entrants, { rounds, roundsPerProcess: rounds }, async options => () => hold(options))
  },

  rows: ({ [BASELINE]: baseline, ...results }) => ({
    renewal: Object.entries(results).map(([name, samples]) => [
      name,
      number(median(column(samples, 'p99Ms'))),
      times(medianRatio(samples, baseline, 'p99Ms')),
      ...['longestMs', 'outages', 'lostSlots'].map(field => number(Math.max(...column(samples, field))))
    ])
  })
}
