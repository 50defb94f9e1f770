// Whom a request is counted as.
import { createHash } from 'node:crypto'
import { ipv4ToNumber } from '../addresses.ts'
import type { PolicyOptions } from '../options/policy-options.ts'

export interface Client {
  /** As users know it. */
  readonly key: string
  /** As stores know it. */
  readonly storeKey: string
  /** The key as it was given. A policy's functions get a number as a number, as they do from @fastify/rate-limit. */
  readonly given: string
  /** In a call from code to a policy that counts by address: the key before it was cut to its subnet. */
  readonly address: string | undefined
  readonly request: unknown
  /**
   * The policy's options as they hold for this request. A call from code may give its own limits. Routes that share an
   * inline policy have functions that read the same, but may close over different values.
   */
  readonly options: Partial<PolicyOptions>
}

export function createClient (
  options: Client['options'], key: string, storeKey: string, request?: unknown, given: unknown = key, address?: string
): Client {
  return { key, storeKey, given: given as string, address, request, options }
}

/** The key of an override that is for all clients. No client's key is empty. */
export const WHOLE_POLICY = ''

/** The client for a key in its stored form, as `list` gives it. No function is called for it. */
export const storedClient = (key: string): Client => createClient({}, key, key)

// Printable ASCII but for braces, which Redis Cluster reads, and '~', which starts the two other key spaces.
const SAFE_AS_IT_IS = /^[ -z|]{1,128}$/
const STORED_FORM = /^(~ip:)?~[\w-]{43}$|^~ip:[ -z|]{1,128}$/

/** What a store may use in place of any text: short, safe, and different for different texts. */
export function storeKey (key: string): string {
  // An address is quicker to tell, since the memory store reads it anyway.
  if (ipv4ToNumber(key) !== undefined || SAFE_AS_IT_IS.test(key)) return key
  // UTF-8 would make all lone surrogates one character.
  return `~${createHash('sha256').update(key, 'utf16le').digest('base64url')}`
}

/** For a request whose generated key was empty. No generated key leads here. */
export const anonymousKey = (address: string): string => `~ip:${storeKey(address)}`

/** Whether text is one of the two forms above, as `list` gives them. */
export const isStoredForm = (text: string): boolean => STORED_FORM.test(text)

/** `undefined` for what cannot name a client. */
export function keyText (key: unknown): string | undefined {
  if (typeof key === 'string') return key
  return typeof key === 'bigint' || Number.isFinite(key) ? String(key) : undefined
}
