// Real HTTP on loopback: wrk, the app and its store's servers each in a process of their own.
import { chosen } from './entrants.js'
import { PLACES } from './places.js'
import { redisCpuUs } from './redis-counters.js'
import { takeTurns } from './rounds.js'
import { load } from './wrk.js'

const WARM_UP_SECONDS = 2

/** Gives a measurement's `run`. With a `max` of 1, every request after the warm-up must be refused. Else none may be. */
export const overHttp = ({ entrants, place, max, clients, connections }) => settings => {
  const { rounds, seconds } = settings
  return takeTurns(chosen(entrants, settings), { rounds, roundsPerProcess: 4 }, async (entrant, scope) => {
    const { options, redisServers } = await PLACES[place](scope)
    const server = await scope.worker('server')
    const url = await server('listen', { ...entrant, ...options, max })
    const cpuSoFar = async () => ({ appCpuUs: await server('cpuUs'), ...redisServers && { redisCpuUs: await redisCpuUs(redisServers) } })
    // At full load in any case, so that the code is compiled and the keys exist.
    await load(url, { clients, seconds: WARM_UP_SECONDS })

    return async () => {
      const before = await cpuSoFar()
      const { requests, microseconds, refused, failed, medianLatency } = await load(url, { clients, connections, seconds })
      if (requests === 0 || failed > 0 || refused !== (max === 1 ? requests : 0)) throw new Error(`${refused} of ${requests} refused, ${failed} failed`)
      const cpuEach = Object.entries(await cpuSoFar()).map(([field, total]) => [field, (total - before[field]) / requests])
      return { perSecond: requests / microseconds * 1e6, latencyUs: medianLatency, ...Object.fromEntries(cpuEach) }
    }
  })
}
