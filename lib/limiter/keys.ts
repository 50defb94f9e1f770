import { createHash } from 'node:crypto'

// Printable ASCII but for braces, which Redis Cluster reads, and '~', which starts the two other key spaces.
const SAFE_AS_IT_IS = /^[ -z|]{1,128}$/

/** What a store may use in place of any text: short, safe, and different for different texts. */
export function storeKey (key: string): string {
  // UTF-8 would make all lone surrogates one character.
  return SAFE_AS_IT_IS.test(key) ? key : `~${createHash('sha256').update(key, 'utf16le').digest('base64url')}`
}

/** For a request whose generated key was empty. No generated key leads here. */
export const anonymousKey = (address: string): string => `~ip:${storeKey(address)}`

/** `undefined` for what cannot name a client. */
export function keyText (key: unknown): string | undefined {
  if (typeof key === 'string') return key
  return typeof key === 'bigint' || Number.isFinite(key) ? String(key) : undefined
}

/** Says what a bad key is without showing it, since it may hold a secret. */
export function describeKey (key: unknown): string {
  if (Array.isArray(key)) return 'an array'
  if (typeof key === 'object' && key !== null) return 'an object'
  return typeof key === 'function' ? 'a function' : key === '' ? 'empty' : String(key)
}
