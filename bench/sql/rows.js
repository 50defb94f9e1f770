// Fills a table with rows whose names lie evenly among those of the clients that wrk.lua plays.
import { createLimiter } from 'fastify-limiter'
import { connect, query } from '../../test/sql/helpers/databases.js'

export const WINDOW_MS = 600_000
export const CLIENTS = 10_000

/** Clients come in the order of their addresses. Read backwards, those that come together are far apart in the index. */
export const scatter = address => [...address].reverse().join('')

/** With `expired`, half of the rows have expired. */
export async function fill (place, { rows, expired = false }) {
  const { store, end } = connect({ ...place, ownHandle: true })
  const limiter = createLimiter({ policies: {}, store })
  await limiter.health()
  await limiter.close()
  await end()

  const now = Date.now()
  const clients = Array.from({ length: CLIENTS }, (_, index) => scatter(`10.20.${(index + 1) >> 8}.${(index + 1) % 256}`))
  // The copies of one client are neighbours by name, but were inserted, and expire, far apart.
  const expiry = `${now} + (CASE WHEN ${expired} AND copy % 2 = 1 THEN -1 ELSE 1 END) * (${WINDOW_MS} + copy * 1000 + place)`
  await query(place, `
    BEGIN; ${place.path ? 'PRAGMA cache_size = -500000' : ''};
    WITH clients (client, place) AS (VALUES ${clients.map((client, place) => `('${client}', ${place})`)}),
      copies (copy) AS (VALUES ${Array.from({ length: rows / CLIENTS - 1 }, (_, copy) => `(${copy})`)})
    INSERT INTO rate_limits
    SELECT 'v1:{' || client || '/' || copy || '}:api:fixed-window', '{"since":${now},"used":1,"expiresAt":${now}}', ${expiry}
    FROM copies CROSS JOIN clients;
    COMMIT`)
  // So that the server does neither during a round.
  if (place.connection) for (const chore of ['VACUUM ANALYZE', 'CHECKPOINT']) await query(place, chore)
}

export const expiredRows = async place =>
  Number((await query(place, `SELECT count(*) AS expired FROM rate_limits WHERE expires_at < ${Date.now()}`))[0].expired)
