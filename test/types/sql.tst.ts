import '@fastify/postgres'
import Fastify from 'fastify'
import limiter, { createLimiter, type Store } from 'fastify-limiter'
import { PostgresStore, type PostgresStoreOptions } from 'fastify-limiter/postgres'
import { SqliteStore, type SqliteStoreOptions } from 'fastify-limiter/sqlite'
import pg from 'pg'
import { expect, test } from 'tstyche'

const app = Fastify()

// The types of Node 20 lack node:sqlite, and better-sqlite3 ships none, so these have the signatures of each.
declare const nodeSqlite: { exec (sql: string): void, prepare (sql: string): { get (...values: Array<string | number>): unknown } }
declare const betterSqlite: { exec (source: string): object, prepare<Row = unknown> (source: string): { get (): Row | undefined } }

test('SqliteStore takes a path or a handle, and not both', () => {
  expect(SqliteStore).type.toBeConstructableWith({ path: 'limits.db', table: 'limits', timeout: '1 second', fallbackShare: 0.25 })
  expect(SqliteStore).type.toBeConstructableWith({ database: nodeSqlite })
  expect(SqliteStore).type.toBeConstructableWith({ database: betterSqlite })
  expect({ path: 'limits.db', database: nodeSqlite }).type.not.toBeAssignableTo<SqliteStoreOptions>()
  expect(SqliteStore).type.not.toBeConstructableWith({})
  expect(SqliteStore).type.not.toBeConstructableWith({ database: 'limits.db' })
})

test('PostgresStore takes a pool, and not a client', () => {
  expect(PostgresStore).type.toBeConstructableWith({ pool: new pg.Pool(), table: 'limits', timeout: 500 })
  expect({ pool: app.pg.pool }).type.toBeAssignableTo<PostgresStoreOptions>()
  expect(PostgresStore).type.not.toBeConstructableWith({ pool: new pg.Client() })
  expect(PostgresStore).type.not.toBeConstructableWith({ pool: app.pg })
})

test('both are stores', () => {
  expect(new SqliteStore({ path: 'limits.db' })).type.toBeAssignableTo<Store>()
  expect(app.register).type.toBeCallableWith(limiter, { store: new PostgresStore({ pool: app.pg.pool }) })
  expect(createLimiter).type.toBeCallableWith({ policies: {}, store: new SqliteStore({ database: nodeSqlite }) })
})
