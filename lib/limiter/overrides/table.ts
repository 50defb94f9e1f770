import type { Override } from '../../../types/limiter.ts'
import type { Rule } from '../../algorithms/rule.ts'

export type StoredValues = Override['values']

/** An override as it is stored: the policy, the store's key or '', the values, its end or 0, and the user's key. */
export type StoredOverride =
  readonly [policy: string, storeKey: string, values: StoredValues, expiresAt: number, key?: string]

export const WHOLE_POLICY = ''

/** The overrides that apply to one key, merged. */
export interface Overridden extends StoredValues {
  /** The key's own values, which `scale` leaves alone. */
  readonly own: StoredValues | undefined
  /** When the first of them ends, by the store's clock. */
  readonly endsAt: number
  /** The one rule that they make of a policy with constant limits. */
  rule: Rule | undefined
}

/** An override. `merged` is its merge with `mergedWith`, the override of the whole policy. */
interface Entry {
  readonly values: StoredValues
  readonly endsAt: number
  mergedWith?: Entry
  merged?: Overridden
}

/** The overrides of one policy, as this process knows them. */
export class OverrideTable {
  readonly entries = new Map<string, Entry>()
  readonly storeTime: () => number

  constructor (storeTime: () => number) {
    this.storeTime = storeTime
  }

  /** Field by field, a key's override beats the policy's. */
  for (storeKey: string): Overridden | undefined {
    const whole = this.#live(WHOLE_POLICY)
    const entry = this.#live(storeKey) ?? whole
    if (entry === undefined || (entry.merged !== undefined && entry.mergedWith === whole)) return entry?.merged
    const { max, timeWindow, refill, scale, mode } = { ...whole?.values, ...entry.values }
    const own = entry === whole ? undefined : entry.values
    const endsAt = Math.min(entry.endsAt, whole?.endsAt ?? Infinity)
    entry.mergedWith = whole
    return (entry.merged = { max, timeWindow, refill, scale, mode, own, endsAt, rule: undefined })
  }

  #live (storeKey: string): Entry | undefined {
    const entry = this.entries.get(storeKey)
    return entry !== undefined && entry.endsAt < Infinity && entry.endsAt <= this.storeTime() ? undefined : entry
  }
}
