// Whether an operation costs more when the limiter holds more.
import { chosen } from '../entrants.js'
import { number, times } from '../format.js'
import { watchRedis } from '../redis-counters.js'
import { takeTurns } from '../rounds.js'
import { column, median, medianRatio } from '../statistics.js'

async function start ({ scenario, size, onRedis }, scope) {
  const redis = onRedis ? await scope.redis() : undefined
  const call = await scope.worker('growth')
  await call('prepare', { scenario, size, redisUrl: redis?.url })
  return async () => {
    const redisSpent = redis && await watchRedis(redis)
    const { operations, us } = await call('timeRound')
    return { us, ...await redisSpent?.(operations) }
  }
}

const entrantName = (name, size) => `${name}, ${size}`

function row (results, name, { sizes, onRedis }) {
  const [small, large] = sizes.map(size => results[entrantName(name, size)])
  if (!small || !large) return []
  const microseconds = [small, large].map(samples => number(median(column(samples, 'us'))))
  const ratio = field => times(medianRatio(large, small, field))
  return [[name, sizes.map(number).join(' and '), microseconds.join(' and '), ratio('us'), onRedis ? ratio('redisCpuUs') : '']]
}

const partOf = cases => ({
  rounds: 7,

  async run ({ rounds, only }) {
    const results = {}
    for (const [name, { sizes, ...options }] of Object.entries(chosen(cases, only))) {
      const entrants = Object.fromEntries(sizes.map(size => [entrantName(name, size), { ...options, size }]))
      Object.assign(results, await takeTurns(entrants, { rounds, roundsPerProcess: 10 }, start))
    }
    return results
  },

  rows: results => ({ growth: Object.entries(cases).flatMap(([name, options]) => row(results, name, options)) })
})

const sizes = [10, 10_000]

export const leases = partOf({
  'Redis: acquire and release among leases': { scenario: 'leases', sizes, onRedis: true },
  'Redis: join and abort among tickets': { scenario: 'tickets', sizes, onRedis: true },
  'Memory: acquire and release among leases': { scenario: 'leases', sizes },
  'Memory: join and abort among tickets': { scenario: 'tickets', sizes }
})

export const growth = partOf({
  'Memory: join and leave a queue': { scenario: 'queue', sizes },
  'Memory: charge a full sliding log': { scenario: 'log', sizes: [100, 100_000] },
  'Memory: a new key in a full store': { scenario: 'eviction', sizes: [25_000, 250_000] }
})
