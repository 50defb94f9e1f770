// Finds the errors of PostgreSQL that show a wrong set-up.
import { USE_ANOTHER_TABLE } from '../stores/sql/table.ts'
import { BAD_CERTIFICATE, messageOf, withFix, type Fixes } from '../stores/store-errors.ts'

/** Matched against the SQLSTATE and the message. PgBouncer has one SQLSTATE for all, and pg's own errors have none. */
const FIXES: Fixes = [
  [
    /^28...|authentication failed|no such user|password must be a/,
    "Give the pool PostgreSQL's user name and password, and let that user connect from this host."
  ],
  [/^3D000|no such database/, 'Create the database, or give the pool the name of another.'],
  [/row-level security/, "Give the pool's user a policy for all rows, or turn row-level security off for the table."],
  [
    /^(42501|3F000)/,
    "Grant the pool's user SELECT, INSERT, UPDATE and DELETE on the table. If that is missing and the user may not " +
      "create it, make it with the SQL on the manual's Stores page."
  ],
  [/^(23502|23514|42P07|42P10|42809)/, USE_ANOTHER_TABLE],
  [/after calling end on the pool/, 'End the pool only after the limiter has closed.'],
  [/^42883/, 'The limiter needs PostgreSQL 11 or later.'],
  [/unsupported startup parameter/, "Take it off the pool, or add it to PgBouncer's ignore_startup_parameters."],
  [/statement pooling mode/, "Set PgBouncer's pool_mode to transaction or session."],
  BAD_CERTIFICATE
]

export function diagnosed (error: unknown): unknown {
  const code = (error as { code?: unknown } | undefined)?.code
  return withFix(FIXES, error, `PostgreSQL: ${messageOf(error)}`, `${code} ${messageOf(error)}`)
}
