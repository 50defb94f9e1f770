// What each store sustains, over real HTTP.
import { comparison } from '../comparison.js'
import { algorithms, plain, redisPeers } from '../entrants.js'
import { overHttp } from '../http.js'
import { ALGORITHMS, FLEXIBLE, OURS, PEERS } from '../names.js'
import { REDIS_SERVER } from '../page.js'

const throughput = (what, place, peers) => ({
  rounds: 8,
  run: overHttp({ place, entrants: { ...peers, ...plain(OURS) } }),
  rows: [{ what, field: 'perSecond' }]
})

export const stores = comparison({
  memory: throughput('Memory', 'memory', plain(...PEERS)),
  sqlite: throughput('SQLite', 'sqlite', {}),
  postgres: throughput('PostgreSQL', 'postgres', plain(FLEXIBLE)),
  cluster: throughput('Redis Cluster', 'cluster', redisPeers),
  redis: throughput('Redis', 'redis', redisPeers),
  lone: {
    rounds: 8,
    run: overHttp({ place: 'redis', entrants: plain(...PEERS, OURS), connections: 1 }),
    rows: [{ what: "Lone request: Redis's CPU, µs", field: 'redisCpuUs' }, { what: 'Lone request: latency, µs', field: 'latencyUs' }]
  },
  algorithms: {
    rounds: 8,
    run: overHttp({ place: 'redis', entrants: { ...redisPeers, ...algorithms } }),
    rows: ALGORITHMS.map((own, index) => ({ what: index === 0 ? `Redis's CPU, µs: ${own}` : own, own, field: 'redisCpuUs' }))
  }
}, { programs: ['wrk', REDIS_SERVER] })
