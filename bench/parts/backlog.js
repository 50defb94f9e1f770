// Whether waiting jobs start at their policy's rate when the store is far away, or the process is busy.
import { chosen } from '../entrants.js'
import { takeTurns } from '../rounds.js'
import { withScope } from '../scope.js'
import { column, median } from '../statistics.js'

const RATES = [600, 5000]
const ROUND_TRIP_MS = 8
const BUSY = { blockedMs: 20, everyMs: 100 }

const each = (place, algorithms, options) => algorithms.map(algorithm => [`${place}, ${algorithm}`, { algorithm, ...options }])

const CASES = [
  ...each('Redis', ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket'], { onRedis: true }),
  ...each('createStore', ['fixed-window', 'leaky-bucket'], { updateMs: ROUND_TRIP_MS }),
  ...each('Busy process', ['leaky-bucket'], { busy: BUSY })
]

const entrantName = (name, rate) => `${name}, ${rate}`
const entrants = Object.fromEntries(CASES.flatMap(([name, options]) => RATES.map(rate => [entrantName(name, rate), { ...options, rate }])))

async function distantRedis (scope) {
  const { port } = await scope.redis()
  const relay = await scope.worker('relay')
  return relay('listen', { port, roundTripMs: ROUND_TRIP_MS })
}

/** In a scope of its own, since an unfinished backlog would go on working through the next one's turn. */
const drain = ({ onRedis, ...options }) => withScope(async scope => {
  const redisUrl = onRedis && await distantRedis(scope)
  const call = await scope.worker('backlog')
  return call('drain', { ...options, redisUrl })
})

export const backlog = {
  rounds: 1,

  run: ({ rounds, only }) => takeTurns(chosen(entrants, only), { rounds, roundsPerProcess: rounds }, async options => () => drain(options)),

  rows (results) {
    const share = samples => samples ? `${median(column(samples, 'percent')).toFixed(0)}%` : ''
    const rows = CASES.map(([name]) => [name, ...RATES.map(rate => share(results[entrantName(name, rate)]))])
    return { backlog: rows.filter(([, ...shares]) => shares.some(Boolean)) }
  }
}
