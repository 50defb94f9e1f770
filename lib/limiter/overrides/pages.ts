// How overrides are stored, which docs/format.md describes. They are spread over pages, and an index holds a
// stamp for each page. So a process reads one small text to learn of changes, and then only the pages that changed.
import { randomBytes } from 'node:crypto'
import type { StoreWrite } from '../../../types/store.ts'
import { HORIZON_MS } from '../../algorithms/algorithm.ts'
import type { StoredOverride } from './table.ts'

const PAGES = 512

/** The hash tag of all names here. It cannot collide with a client's key, which is hashed if it holds a `~`. */
export const STORE_KEY = '~overrides'
export const INDEX = `{${STORE_KEY}}:index`
export const pageName = (page: string): string => `{${STORE_KEY}}:page:${page}`

/** The stamp of each page that holds something. It is new with each write. */
export type Index = Record<string, string>

/** FNV-1a, which gives the same page in every process and release. */
export function pageOf (policy: string, storeKey: string): string {
  const text = `${policy} ${storeKey}`
  let hash = 0x811c9dc5
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193)
  return String((hash >>> 16) % PAGES)
}

export const isLive = ([,,, expiresAt]: StoredOverride, now: number): boolean => expiresAt === 0 || expiresAt > now

export const parseIndex = (text: string | null | undefined): Index => parseJson(text, '{') ?? {}

export const parsePage = (text: string | null | undefined, now: number): StoredOverride[] =>
  (parseJson<StoredOverride[]>(text, '[[') ?? []).filter(stored => Array.isArray(stored) && isLive(stored, now))

/** Corrupt text counts as missing, so that other pages still load and the next write can replace it. */
function parseJson<Value> (text: string | null | undefined, opening: string): Value | undefined {
  try {
    return text?.startsWith(opening) ? JSON.parse(text) : undefined
  } catch {
    return undefined
  }
}

/** Also stamps the page in the index. */
export function pageWrite (page: string, overrides: StoredOverride[], index: Index, now: number): StoreWrite {
  if (overrides.length === 0) {
    delete index[page]
    return { key: pageName(page), value: null, expiresAt: now }
  }
  index[page] = randomBytes(6).toString('base64url')
  const expiresAt = overrides.reduce((last, [,,, expiresAt]) => Math.max(last, expiresAt || now + HORIZON_MS), 0)
  return { key: pageName(page), value: asAscii(JSON.stringify(overrides)), expiresAt }
}

export function indexWrite (index: Index, now: number): StoreWrite {
  return { key: INDEX, value: JSON.stringify(index), expiresAt: now + HORIZON_MS }
}

/** So that no backend's character set can alter a key. */
const asAscii = (json: string): string =>
  json.replace(/[^ -~]/g, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
