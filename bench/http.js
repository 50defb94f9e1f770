// Real HTTP on loopback: wrk, the app and Redis each in a process of their own.
import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { chosen } from './entrants.js'
import { watchRedis } from './redis-counters.js'
import { takeTurns } from './rounds.js'

const WARM_UP_SECONDS = 3
const SCRIPT = fileURLToPath(new URL('wrk.lua', import.meta.url))

async function load (url, { connections = 64, clients = 10_000, seconds }) {
  const { stdout } = await promisify(execFile)('wrk', ['-t1', `-c${connections}`, `-d${seconds}s`, '-s', SCRIPT, url, '--', clients])
  return JSON.parse(stdout.trim().split('\n').at(-1))
}

/** With a `max` of 1, every request after the warm-up must be refused. Else none may be. */
export function overHttp ({ entrants, onRedis = false, clusterNodes, max, clients, connections }, { rounds, seconds, only }) {
  return takeTurns(chosen(entrants, only), { rounds, roundsPerProcess: 8 }, async (options, scope) => {
    // A server each, so that none pays for another's keys.
    const redis = onRedis ? await scope.redis() : undefined
    const server = await scope.worker('server')
    const url = await server('listen', { ...options, max, redisUrl: redis?.url, clusterNodes })
    // At full load in any case, so that the code is compiled and every key exists.
    await load(url, { clients, seconds: WARM_UP_SECONDS })

    return async () => {
      const redisSpent = redis && await watchRedis(redis)
      const writesBefore = await server('socketWrites')
      const { requests, microseconds, refused, failed, medianLatency } = await load(url, { clients, connections, seconds })
      if (requests === 0 || failed > 0 || refused !== (max === 1 ? requests : 0)) throw new Error(`${refused} of ${requests} refused, ${failed} failed`)
      return {
        perSecond: requests / microseconds * 1e6,
        latencyUs: medianLatency,
        ...await redisSpent?.(requests),
        ...(redis || clusterNodes) && { socketWrites: (await server('socketWrites') - writesBefore) / requests }
      }
    }
  })
}
