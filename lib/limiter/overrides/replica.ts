import type { Rule } from '../../algorithms/rule.ts'
import { getOrInsert } from '../../maps.ts'
import { networkClock } from '../../network-clock.ts'
import { clamp } from '../../numbers.ts'
import { pack, type PackedKey } from '../../stores/memory/key-index.ts'
import { WHOLE_POLICY } from '../client.ts'
import { endOf, type StoredOverride, type StoredValues } from './pages.ts'

/** The overrides that apply to one key, merged. It is one object, since each costs a cache miss among many keys. */
export interface Overridden extends StoredValues {
  readonly stored: StoredOverride
  /** The override of the whole policy that it was merged with, if it is a key's. */
  readonly whole: Overridden | undefined
  /** By the store's clock. */
  readonly expiresAt: number | undefined
  /** The one rule that it makes of a policy with constant limits. */
  rule: Rule | undefined
}

/** This process's copy of the pages in the store. Overrides that have ended stay until their page is next written. */
export class Replica {
  readonly pages = new Map<string, { readonly stamp: string, readonly overrides: readonly StoredOverride[] }>()
  /** With those that have ended. */
  size = 0
  /** By policy, and then by key. Among many, a packed key is quicker to find, since no text has to be read. */
  readonly #byPolicy = new Map<string, Map<PackedKey, Overridden>>()
  #nextEndAt = Infinity
  /** The store's time minus `Date.now()`, so that fake timers end overrides too, and minus `networkClock.now()`. */
  #offset = 0
  #monotonicOffset = Date.now() - networkClock.now()
  #readAt = 0

  now (): number {
    const wall = Date.now()
    // The clock was set back, so only the monotonic one knows how much time has passed since the store last answered.
    if (wall < this.#readAt) this.#offset = Math.floor(networkClock.now() + this.#monotonicOffset) - wall
    return (this.#readAt = wall) + this.#offset
  }

  /** The store has read its clock in the last `tookMs`. The offset is kept within those bounds. */
  setClock (storeTime: number, tookMs: number): void {
    this.#readAt = Date.now()
    this.#offset = clamp(this.#offset, storeTime - this.#readAt, storeTime - this.#readAt + Math.floor(tookMs))
    this.#monotonicOffset = storeTime - networkClock.now()
  }

  /** What applies to a key now. */
  find (policy: string, storeKey: string): Overridden | undefined {
    const byKey = this.#byPolicy.get(policy)
    const whole = this.#unlessEnded(byKey?.get(WHOLE_POLICY))
    const own = this.#unlessEnded(byKey?.get(pack(storeKey)))
    if (own === undefined || own === whole) return whole
    return own.whole === whole ? own : this.#set(own.stored, whole)
  }

  live (): StoredOverride[] {
    const now = this.now()
    return [...this.pages.values()].flatMap(({ overrides }) => overrides.filter(stored => endOf(stored) > now))
  }

  /** Whether an override has ended since the last call. */
  takeEnded (): boolean {
    if (this.#nextEndAt > this.now()) return false
    this.#nextEndAt = this.live().reduce((first, stored) => Math.min(first, endOf(stored)), Infinity)
    return true
  }

  /** A page without a stamp is dropped. */
  replace (page: string, stamp?: string, overrides: readonly StoredOverride[] = []): void {
    const before = this.pages.get(page)?.overrides ?? []
    for (const [policy, storeKey] of before) this.#byPolicy.get(policy)!.delete(pack(storeKey))
    for (const stored of overrides) this.#set(stored)
    this.size += overrides.length - before.length
    if (stamp === undefined) this.pages.delete(page)
    else this.pages.set(page, { stamp, overrides })
  }

  /** Field by field, a key's override beats the policy's. */
  #set (stored: StoredOverride, whole?: Overridden): Overridden {
    const [policy, storeKey, values, expiresAt] = stored
    const { max, timeWindow, refill, scale, mode } = { ...whole, ...values }
    const merged =
      { max, timeWindow, refill, scale, mode, stored, whole, expiresAt: expiresAt || undefined, rule: undefined }
    getOrInsert(this.#byPolicy, policy, () => new Map()).set(pack(storeKey), merged)
    this.#nextEndAt = Math.min(this.#nextEndAt, endOf(stored))
    return merged
  }

  #unlessEnded (found: Overridden | undefined): Overridden | undefined {
    return found?.expiresAt !== undefined && found.expiresAt <= this.now() ? undefined : found
  }
}
