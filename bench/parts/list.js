// How long `list` holds up the event loop.
import { chosen } from '../entrants.js'
import { number, times } from '../format.js'
import { OURS } from '../names.js'
import { takeTurns } from '../rounds.js'
import { column, median } from '../statistics.js'

export const list = {
  rounds: 5,

  run: ({ rounds, only }) => takeTurns(chosen({ [OURS]: {} }, only), { rounds, roundsPerProcess: rounds }, async (_, scope) => {
    const call = await scope.worker('list')
    await call('fill')
    return () => call('timeList')
  }),

  rows ({ [OURS]: samples }) {
    if (!samples) return {}
    const [hold, whole] = ['longestHoldMs', 'wholeMs'].map(field => median(column(samples, field)))
    const what = 'Longest event-loop hold, `list` of a million keys'
    return { memory: [[what, `${number(hold)} ms`, `the whole call: ${number(whole)} ms`, times(hold / whole)]] }
  }
}
