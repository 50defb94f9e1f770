// How overrides are stored, which docs/format.md describes. They are spread over pages, and an index holds a
// stamp for each page. So a process reads one small text to learn of changes, and then only the pages that changed.
import type { Override } from '../../../types/limiter.ts'
import type { StoreWrite } from '../../../types/store.ts'
import { HORIZON_MS } from '../../algorithms/algorithm.ts'
import { randomId } from '../../random-id.ts'
import { OVERRIDES_KEY } from '../../stores/claim.ts'

export type StoredValues = Override['values']

/** An override as it is stored: the policy, the store's key or '', the values, its end or 0, and the user's key. */
export type StoredOverride =
  readonly [policy: string, storeKey: string, values: StoredValues, expiresAt: number, key?: string]

const PAGES = 512

export const INDEX = `{${OVERRIDES_KEY}}:index`
export const pageName = (page: string): string => `{${OVERRIDES_KEY}}:page:${page}`

/** The stamp of each page that holds something: random text that is new with each write, ':' and the page's expiry. */
export type Index = Record<string, string>
export type Text = string | null | undefined

/** Put before the stamp of a page that the store has lost. The changed stamp makes every process look at the page. */
const LOST = '?'

/** FNV-1a, which gives the same page in every process and release. */
export function pageOf (policy: string, storeKey: string): string {
  const text = `${policy} ${storeKey}`
  let hash = 0x811c9dc5
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193)
  return String((hash >>> 16) % PAGES)
}

export const endOf = ([,,, expiresAt]: StoredOverride): number => expiresAt || Infinity

/** The last stamp of a page that has gone before its expiry, as when Redis evicts it. `undefined` for any other. */
export function lostStampOf (text: Text, stamp: unknown, now: number): string | undefined {
  const last = String(stamp).replace(LOST, '')
  return (!text || last !== stamp) && expiryOf(last) > now ? last : undefined
}

const expiryOf = (stamp: string) => Number(stamp.split(':')[1])

export const parseIndex = (text: Text): Index => parseJson(text, '{') ?? {}

export const parsePage = (text: Text): StoredOverride[] =>
  parseJson<StoredOverride[]>(text, '[[')?.filter(Array.isArray) ?? []

/** Corrupt text counts as empty, so that other pages still load and the next write can replace it. */
function parseJson<Value> (text: Text, opening: string): Value | undefined {
  try {
    return text?.startsWith(opening) ? JSON.parse(text) : undefined
  } catch {}
}

/** Also stamps the page in the index. */
export function pageWrite (page: string, overrides: StoredOverride[], index: Index, now: number): StoreWrite {
  const expiresAt = Math.min(now + HORIZON_MS, Math.max(now, ...overrides.map(endOf)))
  if (overrides.length === 0) delete index[page]
  else index[page] = `${randomId()}:${expiresAt}`
  return { key: pageName(page), value: overrides.length === 0 ? null : asAscii(JSON.stringify(overrides)), expiresAt }
}

/** Marks the page as lost in the index. */
export function lossWrite (page: string, lostStamp: string, index: Index): StoreWrite {
  index[page] = LOST + lostStamp
  return { key: pageName(page), value: '[]', expiresAt: expiryOf(lostStamp) }
}

export const indexWrite = (index: Index, now: number): StoreWrite =>
  ({ key: INDEX, value: JSON.stringify(index), expiresAt: now + HORIZON_MS })

/** So that no backend's character set can alter a key. */
const asAscii = (json: string) =>
  json.replace(/[^ -~]/g, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
