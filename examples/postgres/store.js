// Every algorithm on PostgreSQL:
//   const store = createStore(await postgresBackend(pool), { timeout: '1 second' })
// Give the pool a connectionTimeoutMillis, a statement_timeout and an idle_in_transaction_session_timeout,
// so that neither a stalled server nor a stalled process can hold connections and locks for ever.

const NOW = 'extract(epoch FROM clock_timestamp())::float8 * 1000'

// The lock lets several processes start at once.
const CREATE = `
  SELECT pg_advisory_xact_lock(hashtextextended('rate_limits', 0));
  CREATE TABLE IF NOT EXISTS rate_limits (key text COLLATE "C" PRIMARY KEY, value text NOT NULL, expires_at float8 NOT NULL);
  CREATE INDEX IF NOT EXISTS rate_limits_expires_at ON rate_limits (expires_at)`

// FOR UPDATE would not do: it locks nothing for a key that has no row yet.
const LOCK = 'SELECT pg_advisory_xact_lock(hashtextextended(key, 0)) FROM unnest($1::text[]) AS key'

const READ = `
  SELECT value, ${NOW} AS now FROM unnest($1::text[]) WITH ORDINALITY AS wanted (key, place)
  LEFT JOIN rate_limits USING (key) ORDER BY place`

const WRITE = `
  WITH writes AS (SELECT * FROM json_to_recordset($1) AS writes (key text, value text, "expiresAt" float8)),
  deleted AS (DELETE FROM rate_limits WHERE key IN (SELECT key FROM writes WHERE value IS NULL))
  INSERT INTO rate_limits SELECT * FROM writes WHERE value IS NOT NULL
  ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`

// Each page starts after the last name of the one before. An OFFSET would skip rows while resetAll deletes others.
const PAGE = 'SELECT key FROM rate_limits WHERE key > $2 AND starts_with(key, $1) ORDER BY key LIMIT 1000'

// Small steps that skip the rows in use, so that a sweep neither holds up a request nor deadlocks with one.
const SWEEP = `
  DELETE FROM rate_limits WHERE key IN
  (SELECT key FROM rate_limits WHERE expires_at <= (SELECT ${NOW}) LIMIT 1000 FOR UPDATE SKIP LOCKED)`

/** `close()` stops the sweeps for expired rows, and leaves the `pg.Pool` open. */
export async function postgresBackend (pool, { sweepEveryMs = 60_000, onSweepError = console.error } = {}) {
  await pool.query(CREATE)

  async function sweep () {
    while ((await pool.query(SWEEP)).rowCount > 0);
  }
  const sweeps = setInterval(() => sweep().catch(onSweepError), sweepEveryMs).unref()

  async function update (keys, change) {
    const client = await pool.connect()
    // A lost connection fails the query too, but without a listener it would end the process.
    const ignore = () => {}
    client.on('error', ignore)
    let committed = false
    try {
      // At this level the read sees what the last holder of the locks wrote.
      await client.query('BEGIN ISOLATION LEVEL READ COMMITTED')
      await client.query(LOCK, [keys])
      const { rows } = await client.query(READ, [keys])
      const writes = change(rows.map(row => row.value), rows[0].now)
      if (writes.length > 0) await client.query(WRITE, [JSON.stringify(writes)])
      await client.query('COMMIT')
      committed = true
    } finally {
      // Closing the connection rolls back, whatever state it is in.
      client.off('error', ignore).release(!committed)
    }
  }

  async function * keys (prefix) {
    for (let last = ''; ;) {
      const { rows } = await pool.query(PAGE, [prefix, last])
      if (rows.length === 0) return
      yield * rows.map(row => row.key)
      last = rows.at(-1).key
    }
  }

  return { update, keys, close: () => clearInterval(sweeps) }
}
