// A "place" says where a store's data is, as JSON, so that another process can open it too:
// `{ path }` or `{ path, ownHandle: true }` for SQLite, and `{ connection }` for PostgreSQL.
import { mkdtempSync, rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createLimiter } from 'fastify-limiter'
import { PostgresStore } from 'fastify-limiter/postgres'
import { SqliteStore } from 'fastify-limiter/sqlite'
import pg from 'pg'

/** A busy test machine must not look like an outage. */
export const PATIENT = '30 seconds'
export const DAY = { max: 5, timeWindow: '1 day' }
/** Without a logger, a wrong set-up is printed as a warning. */
export const QUIET = { info () {}, warn () {}, error () {} }

const nodeSqlite = process.getBuiltinModule('node:sqlite')
export const hasNodeSqlite = nodeSqlite !== undefined

/** With node:sqlite where Node has it, and else with better-sqlite3. */
export function openSqlite (path, { readOnly = false } = {}) {
  if (hasNodeSqlite) return new nodeSqlite.DatabaseSync(path, { readOnly })
  const Database = createRequire(import.meta.url)('better-sqlite3')
  return new Database(path, { readonly: readOnly })
}

export function newFile (t) {
  const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  t.teardown(() => rmSync(folder, { recursive: true, force: true }))
  return join(folder, 'limits.db')
}

let databases = 0

/** Makes an empty database on the server, and gives the options of a pool on it. */
export async function newDatabase (server) {
  const database = `test_${databases++}`
  await query(server, `CREATE DATABASE ${database}`)
  return { ...server.connection, database }
}

/** Runs one statement on a connection of its own, and gives its rows. */
export async function query ({ path, connection }, sql) {
  if (path !== undefined) {
    const database = openSqlite(path)
    try {
      database.exec('PRAGMA busy_timeout = 30000')
      if (/^\s*(SELECT|PRAGMA)/.test(sql)) return database.prepare(sql).all().map(row => ({ ...row }))
      database.exec(sql)
      return []
    } finally {
      database.close()
    }
  }
  const client = new pg.Client(connection)
  await client.connect()
  return (await client.query(sql).finally(() => client.end())).rows
}

/** Another program's connection. */
export async function session (t, { connection }) {
  const client = new pg.Client(connection)
  await client.connect()
  t.teardown(() => client.end())
  return client
}

/** Gives a store, the `pool` or `database` under it, and `end()`, which closes that. */
export function connect ({ path, ownHandle, connection }, options) {
  options = { timeout: PATIENT, ...options }
  if (connection !== undefined) {
    const pool = new pg.Pool(connection)
    return { store: new PostgresStore({ pool, ...options }), pool, end: () => pool.end() }
  }
  if (!ownHandle) return { store: new SqliteStore({ path, ...options }), end () {} }
  const database = openSqlite(path)
  return { store: new SqliteStore({ database, ...options }), database, end: () => database.close() }
}

/** A limiter with the policy `api`, closed when the test ends. `events` holds the cause of each outage, and `'up'`. */
export function limiterAt (t, place, { policies = { api: DAY }, overrides, logger = QUIET, ...options } = {}) {
  const connected = connect(place, options)
  const events = []
  const limiter = createLimiter({ policies, overrides, logger: logger ?? undefined, store: connected.store })
    .on('storeDown', ({ error }) => events.push(error.message))
    .on('storeUp', () => events.push('up'))
  t.teardown(async () => {
    await limiter.close()
    await connected.end()
  })
  return { ...connected, limiter, events }
}
