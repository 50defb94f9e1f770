// Requests without sockets, for differences that the noise of real HTTP would hide.
import { chosen, plain } from './entrants.js'
import { takeTurns } from './rounds.js'

/** The `baseline` runs whatever --only says, since every figure is taken above it. */
export function inProcess ({ entrants, baseline, ...shared }, settings) {
  return takeTurns({ ...plain(baseline), ...chosen(entrants, settings) }, { rounds: settings.rounds, roundsPerProcess: 12 }, async (options, scope) => {
    const call = await scope.worker('requests')
    await call('prepare', { ...options, ...shared })
    return () => call('timeRound')
  })
}
