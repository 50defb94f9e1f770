// A backend's value: a key's state and its marks, as JSON. docs/format.md describes it.
import type { StoreWrite } from '../../../types/store.ts'
import type { Stored } from '../decide.ts'
import { upgrade } from './format-1.ts'

const FORMAT = 2

/** A batch that has changed the key: whose it was, its number, when it ran, and what it charged. */
export type Mark = readonly [writer: string, batch: number, at: number, charged: number]

export interface Marked extends Stored {
  readonly marks: readonly Mark[]
}

export const UNREADABLE = Symbol('unreadable')

/** `undefined` for a key that holds nothing. */
export type Value = Marked | undefined | typeof UNREADABLE

export function parse (name: string, text: string | null | undefined, now: number): Value {
  if (text === null || text === undefined) return undefined
  try {
    const json = JSON.parse(text)
    const { format, keptUntil, since, used, detail, line, lockout, marks } = json.format ? json : upgrade(name, json)
    const times = lockout === undefined ? [] : [lockout.lockedUntil, lockout.pausedUntil, lockout.forgetAt]
    if (format !== FORMAT || ![since, used, keptUntil, marks.length, ...times].every(Number.isFinite)) return UNREADABLE
    return keptUntil > now ? { since, used, detail, line, lockout, marks, expiresAt: keptUntil } : undefined
  } catch {
    return UNREADABLE
  }
}

export function toWrite (key: string, value: Marked | undefined, now: number): StoreWrite {
  if (value === undefined) return { key, value: null, expiresAt: now }
  const { expiresAt, since, used, marks, detail, line, lockout } = value
  // Without a field `expiresAt`, an earlier release takes the value for unreadable, and leaves it alone.
  const json = { format: FORMAT, keptUntil: expiresAt, since, used, detail, line, lockout, marks }
  return { key, value: JSON.stringify(json), expiresAt }
}
