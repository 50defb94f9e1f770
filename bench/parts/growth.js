// Whether an operation costs more when the limiter holds more.
import { chosen } from '../entrants.js'
import { number, table, times } from '../format.js'
import { earlier } from '../names.js'
import { REDIS_SERVER } from '../page.js'
import { takeTurns } from '../rounds.js'
import { column, median, medianRatio } from '../statistics.js'

const sizes = [10, 10_000]

const CASES = {
  'Redis: acquire and release among leases': { scenario: 'leases', sizes, onRedis: true },
  'Redis: join and abort among tickets': { scenario: 'tickets', sizes, onRedis: true },
  'Memory: acquire and release among leases': { scenario: 'leases', sizes },
  'Memory: join and abort among tickets': { scenario: 'tickets', sizes },
  'Memory: join and leave a queue': { scenario: 'queue', sizes },
  'Memory: charge a full sliding log': { scenario: 'log', sizes: [100, 100_000] },
  'Memory: a new key in a full store': { scenario: 'eviction', sizes: [25_000, 250_000] }
}

async function start ({ onRedis, ...options }, scope) {
  const redis = onRedis ? await scope.redis() : undefined
  const call = await scope.worker('growth')
  await call('prepare', { ...options, redisUrl: redis?.url })
  return () => call('timeRound')
}

export const growth = {
  programs: [REDIS_SERVER],
  rounds: 7,

  async run ({ rounds, only, release }) {
    const results = {}
    for (const [name, { sizes: [small, large], ...options }] of Object.entries(chosen(CASES, { only }))) {
      const entrants = { small: { ...options, size: small }, ...chosen({ large: { ...options, size: large } }, { only: /large/, release }) }
      results[name] = await takeTurns(entrants, { rounds, roundsPerProcess: 10 }, start)
    }
    return results
  },

  report: results => table(['', 'Sizes', 'µs at each', 'Ratio'], Object.entries(results).map(([name, { small, large }]) => [
    name,
    CASES[name].sizes.map(number).join(' and '),
    [small, large].map(samples => number(median(column(samples, 'us')))).join(' and '),
    times(medianRatio(large, small, 'us'))
  ])),

  changes: results => Object.entries(results).filter(([, samples]) => earlier('large') in samples)
    .map(([name, samples]) => [name, medianRatio(samples.large, samples[earlier('large')], 'us')])
}
