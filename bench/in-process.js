// Requests without sockets, for differences that the noise of real HTTP would hide.
import { chosen, plain } from './entrants.js'
import { FLOOR } from './names.js'
import { takeTurns } from './rounds.js'

/** The floor runs whatever --only says, since every figure is taken above it. */
export function inProcess ({ entrants, floor = FLOOR, ...shared }, { rounds, only }) {
  return takeTurns({ ...plain(floor), ...chosen(entrants, only) }, { rounds, roundsPerProcess: 20 }, async (options, scope) => {
    const call = await scope.worker('requests')
    await call('prepare', { ...options, ...shared })
    return () => call('timeRound')
  })
}
