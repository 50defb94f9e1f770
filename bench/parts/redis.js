// What a request costs on Redis, over real HTTP.
import { compare } from '../comparison.js'
import { otherAlgorithms, plain, redisPeers } from '../entrants.js'
import { number, times } from '../format.js'
import { overHttp } from '../http.js'
import { algorithmOf, OTHER_ALGORITHMS, OURS, PEER, PEERS } from '../names.js'
import { withScope } from '../scope.js'
import { column, median, medianRatio } from '../statistics.js'

const BY_PLAN = 'max function'
const anyPeer = Object.keys(redisPeers)

function redisCpuRow (results, own, what) {
  if (!results[own]) return []
  const microseconds = median(column(results[own], 'redisCpuUs'))
  return [[what, number(microseconds), number(1e6 / microseconds), results[PEER] ? times(medianRatio(results[own], results[PEER], 'redisCpuUs')) : '']]
}

function byPlanRows (results) {
  const pair = { [BY_PLAN]: results[BY_PLAN], 'a constant': results[OURS] }
  const row = (what, field, unit) => compare(pair, { what: `${what} a request, \`max\` as a function`, field, unit, own: BY_PLAN, others: ['a constant'] })
  return [...row('Bytes sent', 'bytesSent'), ...row("Redis's CPU", 'redisCpuUs', 'µs')]
}

/** Requests a second swing with the machine, so they need few entrants, whose turns lie close, and many rounds. */
export const redis = {
  rounds: 24,
  run: settings => overHttp({ entrants: { ...redisPeers, ...plain(OURS) }, onRedis: true }, settings),
  rows: results => ({ redis: compare(results, { what: 'Requests a second', field: 'perSecond', others: anyPeer }) })
}

export const redisCpu = {
  rounds: 6,
  run (settings) {
    const entrants = { ...plain(PEER, OURS), [BY_PLAN]: { contender: OURS, byPlan: true }, ...otherAlgorithms }
    return overHttp({ entrants, onRedis: true }, settings)
  },
  rows: results => ({
    redis: byPlanRows(results),
    redisCpu: [OURS, ...OTHER_ALGORITHMS].flatMap(own => redisCpuRow(results, own, algorithmOf(own)))
  })
}

export const hotKey = {
  rounds: 4,
  run: settings => overHttp({ entrants: plain(PEER, OURS), onRedis: true, clients: 1, max: 1_000_000_000 }, settings),
  rows: results => ({ redisCpu: redisCpuRow(results, OURS, 'fixed-window, all on one key') })
}

export const latency = {
  rounds: 12,
  run: settings => overHttp({ entrants: plain(...PEERS, OURS), onRedis: true, connections: 1 }, settings),
  rows: results => ({ redis: compare(results, { what: 'Median latency of a lone request', field: 'latencyUs', unit: 'µs', others: PEERS }) })
}

export const flood = {
  rounds: 3,
  run: settings => overHttp({ entrants: plain(PEER, OURS), onRedis: true, clients: 100, max: 1 }, settings),
  rows: results => ({ redis: compare(results, { what: 'Script calls a request, 100 refused clients', field: 'scriptCalls', others: [PEER] }) })
}

export const cluster = {
  rounds: 8,
  run: settings => withScope(async scope => {
    const { nodes } = await scope.cluster()
    return overHttp({ entrants: { ...redisPeers, ...plain(OURS) }, clusterNodes: nodes }, settings)
  }),
  rows: results => ({
    redis: [
      ...compare(results, { what: 'Cluster: requests a second', field: 'perSecond', others: anyPeer }),
      ...compare(results, { what: 'Cluster: socket writes a request', field: 'socketWrites', others: anyPeer })
    ]
  })
}
