// What a request costs on Redis, over real HTTP.
import { chart } from '../chart.js'
import { comparison } from '../comparison.js'
import { algorithms, plain, redisPeers } from '../entrants.js'
import { number, table } from '../format.js'
import { overHttp } from '../http.js'
import { COMPAT, earlier, FLOOR, OURS, PEERS } from '../names.js'
import { REDIS_SERVER } from '../page.js'
import { withScope } from '../scope.js'
import { column, median, medianRatio } from '../statistics.js'

const programs = ['wrk', REDIS_SERVER]
const onRedis = options => settings => overHttp({ ...options, onRedis: true }, settings)

export const redis = {
  ...comparison({
    load: {
      rounds: 10,
      run: onRedis({ entrants: { ...redisPeers, ...plain(FLOOR, OURS, COMPAT) } }),
      rows: [
        { what: 'Requests a second', field: 'perSecond' },
        { what: `Requests a second, \`${COMPAT}\``, field: 'perSecond', own: COMPAT },
        { what: "Redis's CPU a request, µs", field: 'redisCpuUs' },
        { what: "Redis's CPU a request, µs, against peers without auto-pipelining", field: 'redisCpuUs', peers: name => PEERS.includes(name) }
      ]
    },
    flood: {
      rounds: 1,
      run: onRedis({ entrants: plain(...PEERS, OURS), clients: 100, max: 1 }),
      rows: [{ what: "Redis's CPU a request, µs, in a flood of 100 refused clients", field: 'redisCpuUs' }]
    }
  }, { programs }),

  charts: ({ load }) => ({ 'performance.svg': chart('Requests a second on Redis', load) })
}

export const latency = comparison({
  lone: {
    rounds: 6,
    run: onRedis({ entrants: plain(...PEERS, FLOOR, OURS), connections: 1 }),
    rows: [{ what: 'Median latency, µs', field: 'latencyUs' }, { what: "Redis's CPU a request, µs", field: 'redisCpuUs' }]
  }
}, { programs })

export const cluster = comparison({
  load: {
    rounds: 6,
    run: settings => withScope(async scope => {
      const { nodes } = await scope.cluster()
      return overHttp({ entrants: { ...redisPeers, ...plain(OURS) }, clusterNodes: nodes }, settings)
    }),
    rows: [{ what: 'Requests a second', field: 'perSecond' }]
  }
}, { programs })

const ownNames = samples => Object.keys(algorithms).filter(name => name in samples)

export const redisCpu = {
  programs,
  rounds: 2,
  run: onRedis({ entrants: algorithms }),

  report: samples => table(['', 'µs a request', 'Requests a second on one core'], ownNames(samples).map(name => {
    const microseconds = median(column(samples[name], 'redisCpuUs'))
    return [name, number(microseconds), number(1e6 / microseconds)]
  })),

  changes: samples => ownNames(samples).filter(name => earlier(name) in samples)
    .map(name => [name, medianRatio(samples[name], samples[earlier(name)], 'redisCpuUs')])
}
