// The app's database, and a store for the limiter in it. Keep the one that you use.
import { PostgresStore } from 'fastify-limiter/postgres'
import { SqliteStore } from 'fastify-limiter/sqlite'
import pg from 'pg'

// A request is refused if its budget cannot be checked, so wait longer than the default.
const timeout = '2 seconds'

export function openPostgres (connectionString, log) {
  const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: 5000 })
  pool.on('error', err => log.warn({ err }, 'An idle connection to PostgreSQL broke'))
  return {
    store: new PostgresStore({ pool, timeout }),
    // The lock makes processes that start together take turns.
    migrate: sql => pool.query(`SELECT pg_advisory_xact_lock(1); ${sql}`),
    query: async (sql, ...values) => (await pool.query(sql, values)).rows,
    close: () => pool.end()
  }
}

export async function openSqlite (file) {
  // Node has SQLite built in from 22.13.
  const Database = process.getBuiltinModule('node:sqlite')?.DatabaseSync ?? (await import('better-sqlite3')).default
  const database = new Database(file)
  database.exec('PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
  return {
    store: new SqliteStore({ database, timeout }),
    migrate: async sql => database.exec(sql),
    // To SQLite, $1 is a parameter with the name 1.
    query: async (sql, ...values) => database.prepare(sql).all(Object.fromEntries(values.map((value, index) => [index + 1, value]))),
    close: () => database.close()
  }
}
