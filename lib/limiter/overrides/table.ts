import type { Override } from '../../../types/limiter.ts'
import type { Rule } from '../../algorithms/rule.ts'

export type StoredValues = Override['values']

/** An override as it is stored: the policy, the store's key or '', the values, its end or 0, and the user's key. */
export type StoredOverride =
  readonly [policy: string, storeKey: string, values: StoredValues, expiresAt: number, key?: string]

export const WHOLE_POLICY = ''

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

/** The overrides of one policy, as this process knows them. */
export class OverrideTable {
  readonly byKey = new Map<string, Overridden>()
  readonly storeTime: () => number

  constructor (storeTime: () => number) {
    this.storeTime = storeTime
  }

  /** Field by field, a key's override beats the policy's. */
  set (stored: StoredOverride, whole?: Overridden): Overridden {
    const [, storeKey, values, expiresAt] = stored
    const { max, timeWindow, refill, scale, mode } = { ...whole, ...values }
    const merged =
      { max, timeWindow, refill, scale, mode, stored, whole, expiresAt: expiresAt || undefined, rule: undefined }
    this.byKey.set(storeKey, merged)
    return merged
  }

  for (storeKey: string): Overridden | undefined {
    const whole = this.#live(WHOLE_POLICY)
    const own = this.#live(storeKey)
    if (own === undefined || own === whole) return whole
    return own.whole === whole ? own : this.set(own.stored, whole)
  }

  #live (storeKey: string): Overridden | undefined {
    const found = this.byKey.get(storeKey)
    return found?.expiresAt !== undefined && found.expiresAt <= this.storeTime() ? undefined : found
  }
}
