// Real HTTP on loopback: wrk, the app and Redis each in a process of their own.
import { chosen } from './entrants.js'
import { watchRedis } from './redis-counters.js'
import { takeTurns } from './rounds.js'
import { load } from './wrk.js'

const WARM_UP_SECONDS = 2

/** With a `max` of 1, every request after the warm-up must be refused. Else none may be. */
export function overHttp ({ entrants, onRedis = false, clusterNodes, max, clients, connections }, settings) {
  const { rounds, seconds } = settings
  return takeTurns(chosen(entrants, settings), { rounds, roundsPerProcess: 6 }, async (options, scope) => {
    // A server each, so that none pays for another's keys.
    const redis = onRedis ? await scope.redis() : undefined
    const server = await scope.worker('server')
    const url = await server('listen', { ...options, max, redisUrl: redis?.url, clusterNodes })
    // At full load in any case, so that the code is compiled and every key exists.
    await load(url, { clients, seconds: WARM_UP_SECONDS })

    return async () => {
      const redisSpent = redis && await watchRedis(redis)
      const cpuBefore = await server('cpuUs')
      const { requests, microseconds, refused, failed, medianLatency } = await load(url, { clients, connections, seconds })
      if (requests === 0 || failed > 0 || refused !== (max === 1 ? requests : 0)) throw new Error(`${refused} of ${requests} refused, ${failed} failed`)
      return {
        perSecond: requests / microseconds * 1e6,
        latencyUs: medianLatency,
        appCpuUs: (await server('cpuUs') - cpuBefore) / requests,
        ...await redisSpent?.(requests)
      }
    }
  })
}
