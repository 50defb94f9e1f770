// Each client that the store supports. `places` holds the address of one server, a Sentinel set and a Cluster.
import * as ioredis from 'ioredis'
import * as iovalkey from 'iovalkey'
import { createClient, createClientPool, createCluster, createSentinel, RESP_TYPES } from 'redis'

const single = ({ Redis }, options) => ({ single }) => new Redis({ ...single, ...options })
const cluster = ({ Cluster }, options) => ({ nodes }) => new Cluster(nodes, options)
const sentinel = ({ Redis }) => ({ sentinel }) => new Redis(sentinel)

/** By the place that they connect to. */
export const CLIENTS = {
  single: {
    ioredis: single(ioredis),
    'ioredis with keyPrefix': single(ioredis, { keyPrefix: 'app:' }),
    'ioredis with stringNumbers': single(ioredis, { stringNumbers: true }),
    'ioredis with auto-pipelining': single(ioredis, { enableAutoPipelining: true }),
    'ioredis with lazyConnect': single(ioredis, { lazyConnect: true }),
    'ioredis with another database': single(ioredis, { db: 3 }),
    iovalkey: single(iovalkey),
    'node-redis': ({ single }) => createClient({ socket: single }).connect(),
    'node-redis with RESP2': ({ single }) => createClient({ socket: single, RESP: 2 }).connect(),
    'node-redis with a type mapping': ({ single }) => createClient({
      socket: single,
      commandOptions: { typeMapping: { [RESP_TYPES.NUMBER]: String, [RESP_TYPES.BLOB_STRING]: Buffer } }
    }).connect(),
    'a node-redis pool': ({ single }) => createClientPool({ socket: single }).connect()
  },
  sentinel: {
    'ioredis on Sentinel': sentinel(ioredis),
    'iovalkey on Sentinel': sentinel(iovalkey),
    'node-redis on Sentinel': ({ sentinel }) => createSentinel({ name: sentinel.name, sentinelRootNodes: sentinel.sentinels }).connect()
  },
  cluster: {
    'ioredis on Cluster': cluster(ioredis),
    'ioredis on Cluster with keyPrefix': cluster(ioredis, { keyPrefix: 'app:' }),
    'ioredis on Cluster with auto-pipelining': cluster(ioredis, { enableAutoPipelining: true }),
    'ioredis on Cluster with lazyConnect': cluster(ioredis, { lazyConnect: true }),
    'iovalkey on Cluster': cluster(iovalkey),
    'iovalkey on Cluster with auto-pipelining': cluster(iovalkey, { enableAutoPipelining: true }),
    'node-redis on Cluster': ({ nodes }) => createCluster({ rootNodes: nodes.map(socket => ({ socket })) }).connect()
  }
}

export const closeClient = client => 'evalsha' in client ? client.quit() : client.close()
