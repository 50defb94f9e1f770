import type { PostgresStoreOptions } from '../../types/sql.ts'
import { validate } from '../options/validate.ts'
import { fieldsOf, hasMethod, refined } from '../schema.ts'
import { sqlFields, SqlStore } from '../stores/sql/sql-store.ts'
import { postgres } from './postgres.ts'
import type { Pool } from './round-trip.ts'

export type { PostgresPool, PostgresStoreOptions } from '../../types/sql.ts'

const pool = refined(
  'a Pool of pg, such as app.pg.pool, and not of pg.native',
  // `app.pg` has a Client too. The queries of pg.native cannot share a round trip.
  value => hasMethod(value, 'on') && hasMethod((value as Pool).Client?.Query?.prototype, 'prepare')
)

const schema = fieldsOf({ pool, ...sqlFields }, ['pool'])

/** Counts in PostgreSQL, for all processes that use the same table. It works through PgBouncer. */
export class PostgresStore extends SqlStore {
  constructor (options: PostgresStoreOptions) {
    super(validate(schema, options, 'PostgresStore options'),
      (...settings) => postgres(options.pool as Pool, ...settings))
  }
}
