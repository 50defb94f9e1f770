// A backend's value: a key's state and its marks, as JSON. docs/format.md describes it.
import type { StoreWrite } from '../../../types/store.ts'
import type { Stored } from '../decide.ts'
import { upgrade } from './format-1.ts'

const FORMAT = 2

/** A batch that has changed the key: whose it was, its number, when it ran, and what it charged or, as a sync, cut. */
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
    const [format, expiresAt, since, used, marks, rest = {}] = Array.isArray(json) ? json : upgrade(name, json)
    const { detail, line, lockout } = rest
    const numbers = [since, used, expiresAt, marks.length]
    if (lockout !== undefined) numbers.push(lockout.lockedUntil, lockout.pausedUntil, lockout.forgetAt)
    if (format !== FORMAT || !numbers.every(Number.isFinite)) return UNREADABLE
    return expiresAt > now ? { since, used, detail, line, lockout, marks, expiresAt } : undefined
  } catch {
    return UNREADABLE
  }
}

export function toWrite (key: string, value: Marked | undefined, now: number): StoreWrite {
  if (value === undefined) return { key, value: null, expiresAt: now }
  const { expiresAt, since, used, marks, detail, line, lockout } = value
  // A list is quicker to write and read than an object. An earlier release cannot read it, and leaves it alone.
  const marksText = marks.length === 0 ? '[]' : JSON.stringify(marks)
  const rest = (detail ?? line ?? lockout) === undefined ? '' : `,${JSON.stringify({ detail, line, lockout })}`
  return { key, value: `[${FORMAT},${expiresAt},${since},${used},${marksText}${rest}]`, expiresAt }
}
