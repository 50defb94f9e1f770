import type { PostgresPool, PostgresStoreOptions } from '../../types/sql.ts'
import { validate } from '../options/validate.ts'
import { fieldsOf, hasMethod, refined } from '../schema.ts'
import { sqlFields, SqlStore } from '../stores/sql/sql-store.ts'
import type { Pool } from './connections.ts'
import { Postgres } from './postgres.ts'

export type { PostgresPool, PostgresStoreOptions } from '../../types/sql.ts'

// A pg.Client and `app.pg` can connect too, but only a pool counts its connections.
const isPool = (value: unknown): boolean =>
  hasMethod(value, 'connect') && typeof (value as PostgresPool).idleCount === 'number'

const schema = fieldsOf({ pool: refined('a Pool of pg, such as app.pg.pool', isPool), ...sqlFields }, ['pool'])

/** Counts in PostgreSQL, for all processes that use the same table. It works through PgBouncer. */
export class PostgresStore extends SqlStore {
  constructor (options: PostgresStoreOptions) {
    validate(schema, options, 'PostgresStore options')
    super(options, (table, timeoutMs) => new Postgres(options.pool as Pool, table, timeoutMs))
  }
}
