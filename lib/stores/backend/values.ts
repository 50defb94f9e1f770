// A backend's value: a key's state and its marks, as JSON. docs/format.md describes it.
import type { StoreWrite } from '../../../types/store.ts'
import { Entry, type Stored } from '../decide.ts'
import { upgrade } from './format-1.ts'

const FORMAT = 2

/** A batch that has changed the key. For a sync, `charged` is what it cut. */
export type Mark = [writer: string, batch: number, at: number, incarnation: number, charged: number]

/** One that has expired still tells of its marks and its last window. */
export interface Value extends Stored {
  readonly incarnation: number | undefined
  readonly marks: readonly Mark[]
  /** Set once it has been changed: when it may be deleted. */
  readonly keptUntil?: number
}

export const NOTHING: Value = { ...new Entry(), marks: [] }
export const UNREADABLE = { ...NOTHING }

export function parse (name: string, text: string | null | undefined): Value {
  if (text === null || text === undefined) return NOTHING
  try {
    const json = JSON.parse(text)
    const list = Array.isArray(json) ? json : upgrade(name, json)
    const [format, expiresAt, since, used, incarnation, marks, rest = {}] = list
    const { detail, line, lockout } = rest
    const numbers = [since, used, expiresAt, incarnation, marks.length]
    if (lockout !== undefined) numbers.push(lockout.lockedUntil, lockout.pausedUntil, lockout.forgetAt)
    if (format !== FORMAT || !numbers.every(Number.isFinite)) return UNREADABLE
    return { since, used, detail, line, lockout, marks, expiresAt, incarnation }
  } catch {
    return UNREADABLE
  }
}

export function toWrite (key: string, value: Value, now: number): StoreWrite {
  const { expiresAt, since, used, incarnation, marks, detail, line, lockout, keptUntil = 0 } = value
  if (keptUntil <= now) return { key, value: null, expiresAt: now }
  // A list is quicker to write and read than an object. An earlier release cannot read it, and leaves it alone.
  const rest = (detail ?? line ?? lockout) === undefined ? '' : `,${JSON.stringify({ detail, line, lockout })}`
  const text = `[${FORMAT},${expiresAt},${since},${used},${incarnation},${JSON.stringify(marks)}${rest}]`
  return { key, value: text, expiresAt: keptUntil }
}
