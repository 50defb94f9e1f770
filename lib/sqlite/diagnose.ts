// Finds the errors of SQLite that show a wrong set-up. It goes by messages, since the drivers differ in their codes.
import { USE_ANOTHER_TABLE } from '../stores/sql/table.ts'
import { messageOf, withFix, type Fixes } from '../stores/store-errors.ts'

/** Held by another connection, or by a transaction or an iterator of the app's on this one. */
const LOCKED = /^database (\w+ )?is locked|^locking protocol|within a transaction|in progress$|connection is busy/

const FIXES: Fixes = [
  [/not a database|disk image is malformed/, 'Name another file, or remove this one and lose the limits in it.'],
  [/unable to open database/, 'Name a file in a folder that exists, and let this process write to both.'],
  [/readonly database/, 'Let this process write to the file and to its folder, and do not open it as read-only.'],
  [/is not open/, 'Close the database only after the limiter.'],
  [/constraint failed|ON CONFLICT clause|because it is a view|already (exists|an? )|reserved for/, USE_ANOTHER_TABLE]
]

export const isLocked = (error: unknown): boolean => LOCKED.test(messageOf(error))

export const diagnosed = (error: unknown): unknown => withFix(FIXES, error, `SQLite: ${messageOf(error)}`)
