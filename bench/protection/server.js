// The app of the trial. Each request runs one query, on a pool of its own or on that of another process.
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import pg from 'pg'
import { Pool as HttpPool } from 'undici'

let totals = { served: 0, heldMs: 0 }

function queryOn ({ connection, connections, ms }) {
  const pool = new pg.Pool({ ...connection, max: connections })
  return () => pool.query('SELECT pg_sleep($1 * (0.5 + random()))', [ms / 1000])
}

function queryThrough (url) {
  const upstream = new HttpPool(url)
  return async () => (await upstream.request({ path: '/', method: 'GET' })).body.dump()
}

export async function listen ({ database, upstream, policy }) {
  const query = upstream === undefined ? queryOn(database) : queryThrough(upstream)
  const app = Fastify()
  if (policy !== undefined) await app.register(limiter, { algorithm: 'concurrency', keyGenerator: () => 'all', statusCode: 503, ...policy })
  app.get('/', async () => {
    const startedAt = performance.now()
    await query()
    totals.served++
    totals.heldMs += performance.now() - startedAt
    return 'ok'
  })
  return app.listen({ host: '127.0.0.1', port: 0 })
}

/** Since the last call. */
export function takeTotals () {
  const taken = totals
  totals = { served: 0, heldMs: 0 }
  return taken
}
