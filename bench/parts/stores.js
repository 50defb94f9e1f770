// What each store sustains, over real HTTP.
import { comparison } from '../comparison.js'
import { plain, redisPeers } from '../entrants.js'
import { overHttp } from '../http.js'
import { FLEXIBLE, OURS, PEERS } from '../names.js'
import { REDIS_SERVER } from '../page.js'

const throughput = (what, place, peers, ...moreRows) => ({
  rounds: 8,
  run: overHttp({ place, entrants: { ...peers, ...plain(OURS) } }),
  rows: [{ what, field: 'perSecond' }, ...moreRows]
})

export const stores = comparison({
  memory: throughput('Memory', 'memory', plain(...PEERS)),
  sqlite: throughput('SQLite', 'sqlite', {}),
  postgres: throughput('PostgreSQL', 'postgres', plain(FLEXIBLE)),
  cluster: throughput('Redis Cluster', 'cluster', redisPeers),
  redis: throughput('Redis', 'redis', redisPeers, { what: "Redis's CPU, µs", field: 'redisCpuUs' }),
  lone: {
    rounds: 8,
    run: overHttp({ place: 'redis', entrants: plain(...PEERS, OURS), connections: 1 }),
    rows: [{ what: "Lone request: Redis's CPU, µs", field: 'redisCpuUs' }, { what: 'Lone request: latency, µs', field: 'latencyUs' }]
  }
}, { programs: ['wrk', REDIS_SERVER] })
