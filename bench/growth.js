// Whether a decision costs more at ten times the size.
import { createLimiter, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import { mock } from 'node:test'
import { START } from '../test/helpers/fake-time.js'
import { startRedis } from '../test/helpers/redis-server.js'
import { PATIENT_TIMEOUT, steerClock } from '../test/helpers/stores.js'
import { inFreshWorker } from './in-process.js'

const SERIES = [
  ['Keys in memory', 'knownKeys', [25_000, 250_000, 2_500_000]],
  ['Keys in memory, full and evicting', 'evicting', [25_000, 250_000, 2_500_000]],
  ['Length of a sliding log, in memory', 'logLength', [10_000, 100_000]],
  ['Depth of a queue', 'queueDepth', [1000, 10_000]]
]

/** Redis's own time in the script, for a log that is kept full on a steered clock. */
async function redisLogLength (size) {
  const server = await startRedis()
  const client = new Redis(server.url)
  mock.timers.enable({ apis: ['Date'], now: START })
  const store = new RedisStore({ client: steerClock(client).client, timeout: PATIENT_TIMEOUT })
  const limiter = createLimiter({ policies: { log: { algorithm: 'sliding-log', max: size, timeWindow: size } }, store })
  const run = async calls => {
    for (let call = 0; call < calls; call++) {
      mock.timers.tick(1)
      await limiter.tryAcquire('log', 'key')
    }
  }
  try {
    await run(size)
    await client.config('RESETSTAT')
    await run(20_000)
    return { nanoseconds: 1000 * /cmdstat_evalsha:.*usec_per_call=([\d.]+)/.exec(await client.info('commandstats'))[1] }
  } finally {
    mock.timers.reset()
    client.disconnect()
    await server.stop()
  }
}

export async function runGrowth () {
  const rows = []
  const measure = async (title, sizes, run) => {
    for (const size of sizes) {
      console.error(`Growth: ${title}, ${size}`)
      rows.push({ title, size, ...await run(size) })
    }
  }
  for (const [title, task, sizes] of SERIES) await measure(title, sizes, size => inFreshWorker(task, size))
  await measure('Length of a sliding log, in Redis (script time of a lone call)', [10_000, 100_000], redisLogLength)
  return rows
}
