// How a contender reaches the place where it counts. A process loads only the driver that it needs.
import { once } from 'node:events'
import { importEntry } from './release.js'

/** Gives `{ redis }`, `{ pool }` or `{ database }`, and nothing for memory. */
export async function connect ({ redisUrl, clusterNodes, autoPipelining: enableAutoPipelining = false, postgres, sqlitePath }) {
  if (redisUrl || clusterNodes) {
    const { Cluster, Redis } = await import('ioredis')
    const redis = clusterNodes ? new Cluster(clusterNodes, { enableAutoPipelining }) : new Redis(redisUrl, { enableAutoPipelining })
    await once(redis, 'ready')
    return { redis }
  }
  if (postgres) {
    const { Pool } = await import('pg')
    return { pool: new Pool(postgres) }
  }
  if (sqlitePath) {
    const { openSqlite } = await import('../test/sql/helpers/databases.js')
    const database = openSqlite(sqlitePath)
    // What the store sets on a file that it opens itself.
    database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
    return { database }
  }
}

/** Our shared store on the connection, from `release` if there is one. */
export async function storeOn ({ redis, pool, database }, release) {
  const timeout = '30 seconds'
  if (redis) return new (await importEntry(release)).RedisStore({ client: redis, timeout })
  if (pool) return new (await importEntry(release, 'postgres')).PostgresStore({ pool, timeout })
  if (database) return new (await importEntry(release, 'sqlite')).SqliteStore({ database, timeout })
}

export async function flexibleOn ({ redis, pool }, options) {
  const { RateLimiterMemory, RateLimiterPostgres, RateLimiterRedis } = await import('rate-limiter-flexible')
  if (redis) return new RateLimiterRedis({ ...options, storeClient: redis })
  if (!pool) return new RateLimiterMemory(options)
  return new Promise((resolve, reject) => {
    const onTable = error => error ? reject(error) : resolve(flexible)
    const flexible = new RateLimiterPostgres({ ...options, storeClient: pool, storeType: 'pool', tableName: 'flexible' }, onTable)
  })
}
