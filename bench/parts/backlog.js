// Whether waiting jobs start at their policy's rate when the store is far away, or the process is busy.
import { chosen } from '../entrants.js'
import { table } from '../format.js'
import { earlier } from '../names.js'
import { REDIS_SERVER } from '../page.js'
import { takeTurns } from '../rounds.js'
import { withScope } from '../scope.js'
import { column, median, medianRatio } from '../statistics.js'

const RATE = 5000
const ROUND_TRIP_MS = 8

const CASES = {
  'Redis, fixed-window': { algorithm: 'fixed-window', onRedis: true },
  'Redis, token-bucket': { algorithm: 'token-bucket', onRedis: true },
  'Redis, leaky-bucket': { algorithm: 'leaky-bucket', onRedis: true },
  '`createStore`, leaky-bucket': { algorithm: 'leaky-bucket', updateMs: ROUND_TRIP_MS },
  'Memory in a busy process, leaky-bucket': { algorithm: 'leaky-bucket', busy: { blockedMs: 20, everyMs: 100 } }
}

async function distantRedis (scope) {
  const { port } = await scope.redis()
  const relay = await scope.worker('relay')
  return relay('listen', { port, roundTripMs: ROUND_TRIP_MS })
}

/** In a scope of its own, since an unfinished backlog would go on working through the next one's turn. */
const drain = ({ onRedis, ...options }) => withScope(async scope => {
  const redisUrl = onRedis && await distantRedis(scope)
  const call = await scope.worker('backlog')
  return call('drain', { ...options, rate: RATE, redisUrl })
})

const casesIn = samples => Object.keys(CASES).filter(name => name in samples)

export const backlog = {
  programs: [REDIS_SERVER],
  rounds: 1,

  run: settings => takeTurns(chosen(CASES, settings), { rounds: settings.rounds, roundsPerProcess: 1 }, async options => () => drain(options)),

  report: samples => table(['', `Share of ${RATE.toLocaleString('en-US')} a second`],
    casesIn(samples).map(name => [name, `${median(column(samples[name], 'percent')).toFixed(0)}%`])),

  changes: samples => casesIn(samples).filter(name => earlier(name) in samples)
    .map(name => [name, medianRatio(samples[earlier(name)], samples[name], 'percent')])
}
