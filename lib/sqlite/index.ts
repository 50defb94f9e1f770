import type { SqliteStoreOptions, SqlStoreOptions } from '../../types/sql.ts'
import { invalidOption } from '../errors.ts'
import { validate, type Checked } from '../options/validate.ts'
import { fieldsOf, hasMethod, refined } from '../schema.ts'
import { sqlFields, SqlStore } from '../stores/sql/sql-store.ts'
import { sqlite } from './sqlite.ts'
import { handleSource, pathSource, type Handle, type Source } from './source.ts'

export type { SqliteDatabase, SqliteStoreOptions } from '../../types/sql.ts'

const schema = fieldsOf({
  path: refined('the path of a file', value => typeof value === 'string' && /^[^\0]+$/.test(value)),
  database: refined(
    'a DatabaseSync of node:sqlite or a Database of better-sqlite3',
    // The sqlite3 package has these methods too, but they take callbacks. Only it has `parallelize`.
    value => hasMethod(value, 'prepare') && hasMethod(value, 'exec') && !hasMethod(value, 'parallelize')
  ),
  ...sqlFields
})

/** Counts in a SQLite file, for all processes of one host. Limits outlive a restart. */
export class SqliteStore extends SqlStore {
  constructor (options: SqliteStoreOptions) {
    const checked = validate<Checked<SqlStoreOptions>>(schema, options, 'SqliteStore options')
    const source = sourceOf(options)
    super(checked, (...settings) => sqlite(source, ...settings))
  }
}

function sourceOf ({ path, database }: SqliteStoreOptions): Source {
  if ((path === undefined) === (database === undefined)) {
    throw invalidOption(
      "SqliteStore options must have either path, such as { path: 'limits.db' }, or database, and not both.")
  }
  return path === undefined ? handleSource(database as Handle) : pathSource(path)
}
