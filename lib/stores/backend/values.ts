// A backend's value is an entry as JSON.
import type { StoreWrite } from '../../../types/store.ts'
import { Entry, type Stored } from '../decide.ts'

export const UNREADABLE = Symbol('unreadable')

/** `undefined` for a key that holds nothing. */
export type Value = Stored | undefined | typeof UNREADABLE

function isStored ({ since, used, expiresAt, lockout }: Stored): boolean {
  const ofLockout = lockout === undefined ? [] : [lockout.strikes, lockout.lengthMs, lockout.until, lockout.forgetAt]
  return [since, used, expiresAt, ...ofLockout].every(Number.isFinite)
}

export function parse (text: string | null | undefined, now: number): Value {
  if (text === null || text === undefined) return undefined
  try {
    const stored: Stored = JSON.parse(text)
    if (!isStored(stored)) return UNREADABLE
    return stored.expiresAt > now ? stored : undefined
  } catch {
    return UNREADABLE
  }
}

const fieldsOf = ({ since, used, detail, lockout, expiresAt }: Stored): Stored =>
  ({ since, used, detail, lockout, expiresAt })

export const toEntry = (stored: Stored | undefined): Entry => Object.assign(new Entry(), stored && fieldsOf(stored))

export const toValue = (entry: Entry): Value => entry.expiresAt > 0 ? fieldsOf(entry) : undefined

export function toWrite (key: string, stored: Stored | undefined, now: number): StoreWrite {
  return { key, value: stored === undefined ? null : JSON.stringify(stored), expiresAt: stored?.expiresAt ?? now }
}
