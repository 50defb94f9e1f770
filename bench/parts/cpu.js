// The CPU that a limiter takes in memory. There are no sockets, whose noise would hide the differences.
import { comparison } from '../comparison.js'
import { algorithms, chosen, memoryPeers, plain } from '../entrants.js'
import { ALGORITHMS, COMPAT, FLEXIBLE, HEADERS_ONLY, OURS, PEER, REFUSAL_ONLY } from '../names.js'
import { takeTurns } from '../rounds.js'

const TURNS = { roundsPerProcess: 12, warmUpRounds: 6 }

/** The `baseline` is never left out, since the figures are taken above it. */
const inProcess = (task, { entrants, baseline, max }) => settings =>
  takeTurns({ ...baseline && plain(baseline), ...chosen(entrants, settings) }, { ...TURNS, rounds: settings.rounds }, async (entrant, scope) => {
    const call = await scope.worker(task)
    await call('prepare', { ...entrant, max })
    return () => call('timeRound')
  })

export const cpu = comparison({
  admission: {
    rounds: 36,
    run: inProcess('requests', {
      entrants: { ...memoryPeers, ...algorithms, overrides: { contender: OURS, overrides: true }, ...plain(COMPAT) },
      baseline: HEADERS_ONLY
    }),
    rows: [
      ...ALGORITHMS.map(own => ({ what: own, own })),
      { what: '100,000 overrides', own: 'overrides' },
      { what: `\`${COMPAT}\``, own: COMPAT }
    ].map(row => ({ ...row, field: 'cpuNs', above: HEADERS_ONLY }))
  },
  refusal: {
    rounds: 24,
    run: inProcess('requests', {
      entrants: { ...plain(PEER, FLEXIBLE, OURS), [`${PEER}, plain errors`]: { contender: PEER, plainErrors: true, rawAddress: true } },
      baseline: REFUSAL_ONLY,
      max: 1
    }),
    rows: [{ what: 'A refusal', field: 'cpuNs', above: REFUSAL_ONLY }]
  },
  call: {
    rounds: 24,
    run: inProcess('calls', { entrants: { ...plain(FLEXIBLE, OURS), [`${FLEXIBLE}, no prefix`]: { contender: FLEXIBLE, keyPrefix: '' } } }),
    rows: [{ what: '`await tryAcquire`', field: 'cpuNs' }]
  }
})
