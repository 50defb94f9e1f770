// Runs any number of operations in one update of a backend. Each value is parsed once, and written once at most.
import type { StoreBackend, StoreChange } from '../../../types/store.ts'
import type { Entry, Stored } from '../decide.ts'
import type { Call } from '../store.ts'
import { misconfigured, UnreadableKeyError } from '../store-errors.ts'
import type { Decision } from '../decision.ts'
import { parse, toEntry, toValue, toWrite, UNREADABLE, type Value } from './values.ts'

const CHANGE_CONTRACT = 'change(values, now) takes a value for each key, as text or null, and a time in milliseconds'
const NOT_A_LIMIT = 'a key holds a value that is not a rate limit'
const FIX_UPDATE = "Mend the backend's update."

export type Decide = (entries: Entry[], now: number) => Decision[]

/** One `acquire`, `peek` or `adjust`. */
export interface Operation {
  readonly keys: string[]
  /** True for a reset, which ignores the old value and so can replace an unreadable one. */
  readonly overwrites: boolean
  readonly decide: Decide
  readonly call: Call | undefined
  readonly resolve: (decisions: Decision[]) => void
  readonly reject: (error: unknown) => void
}

export const abandonedError = (): Error => new Error('the backend did not answer in time')

/** Decides the operations in their order, and settles them once the update is stored. Gives whether it was. */
export async function runTogether (backend: StoreBackend, operations: Operation[]): Promise<boolean> {
  const distinct = new Set<string>()
  for (const { keys } of operations) for (const key of keys) distinct.add(key)
  const keys = [...distinct].sort()
  let results: Array<Decision[] | Error> = []
  try {
    await checkedUpdate(backend, keys, (texts, now) => {
      const read = texts.map(text => parse(text, now!))
      const values = new Map<string, Value>(keys.map((key, index) => [key, read[index]]))
      results = operations.map(operation => perform(operation, values, now!))
      const changedKeys = keys.filter((key, index) => values.get(key) !== read[index])
      return changedKeys.map(key => toWrite(key, values.get(key) as Stored, now!))
    })
  } catch (error) {
    operations.forEach(({ reject }) => reject(error))
    return false
  }
  operations.forEach(({ resolve, reject }, index) => {
    const result = results[index]
    if (result instanceof Error) reject(result)
    else resolve(result)
  })
  return true
}

/** `backend.update`, which rejects if the backend breaks its contract. */
export async function checkedUpdate (backend: StoreBackend, keys: string[], change: StoreChange): Promise<void> {
  let changed = false
  await backend.update([...keys], (values, time = Date.now()) => {
    // After a conflict, only the last call counts.
    changed = false
    const now = Math.floor(Number(time ?? NaN))
    if (!Number.isFinite(now) || values?.length !== keys.length || !values.every(isText)) {
      throw misconfigured(CHANGE_CONTRACT, FIX_UPDATE)
    }
    const writes = change(values.map(value => value?.toString()), now)
    changed = true
    return writes
  })
  if (!changed) throw misconfigured("the backend's update ended without calling change", FIX_UPDATE)
}

const isText = (value: unknown): boolean =>
  value === null || value === undefined || typeof value === 'string' || Buffer.isBuffer(value)

/** Applies one operation to `values`. An error is returned, since it must not fail the others of the update. */
function perform (operation: Operation, values: Map<string, Value>, now: number): Decision[] | Error {
  const { keys, overwrites, decide, call } = operation
  if (call?.abandoned) return abandonedError()
  const own = keys.map(key => overwrites ? undefined : values.get(key))
  if (!own.every(value => value !== UNREADABLE)) return new UnreadableKeyError(NOT_A_LIMIT)
  try {
    const entries = own.map(toEntry)
    const decisions = decide(entries, now)
    entries.forEach((entry, index) => entry.changed && values.set(keys[index], toValue(entry)))
    return decisions
  } catch (cause) {
    // Only its algorithm can tell that an entry's detail is corrupt, and that must not look like an outage.
    return new UnreadableKeyError(`${NOT_A_LIMIT}: ${(cause as Error).message}`)
  }
}
