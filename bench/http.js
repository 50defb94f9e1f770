// Real HTTP on loopback: wrk, the app and its store's servers each in a process of their own.
import { chosen } from './entrants.js'
import { PLACES } from './places.js'
import { redisCpuUs } from './redis-counters.js'
import { takeTurns } from './rounds.js'
import { load } from './wrk.js'

/** The warm-up outlasts a limiter's first call to count its fleet, after which V8 compiles some of its code anew. */
const TURNS = { roundsPerProcess: 4, warmUpRounds: 4, together: true }

/** Gives a measurement's `run`. No request may be refused. */
export const overHttp = ({ entrants, place, connections = 64 }) => settings => {
  const contenders = chosen(entrants, settings)
  const seconds = settings.seconds * Object.keys(contenders).length
  return takeTurns(contenders, { ...TURNS, rounds: settings.rounds }, async (entrant, scope) => {
    const { options, redisServers } = await PLACES[place](scope)
    const server = await scope.worker('server')
    const url = await server('listen', { ...entrant, ...options })
    const cpuSoFar = async () => ({ appCpuUs: await server('cpuUs'), ...redisServers && { redisCpuUs: await redisCpuUs(redisServers) } })
    // At full load in any case, so that the code is compiled and the keys exist.
    await load(url, { seconds: 1 })

    return async () => {
      const before = await cpuSoFar()
      const { requests, ranMs, refused, failed } = await load(url, { connections, seconds })
      if (requests === 0 || failed + refused > 0) throw new Error(`${refused} of ${requests} refused, ${failed} failed`)
      const cpuEach = Object.entries(await cpuSoFar()).map(([field, total]) => [field, (total - before[field]) / requests])
      // Each connection has one request under way at all times.
      return { perSecond: 1000 * requests / ranMs, latencyUs: 1000 * connections * ranMs / requests, ...Object.fromEntries(cpuEach) }
    }
  })
}
