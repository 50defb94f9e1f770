import type { Override } from '../../../types/limiter.ts'
import type { Rule } from '../../algorithms/rule.ts'

export type StoredValues = Override['values']

/** An override as it is stored: the policy, the store's key or '', the values, its end or 0, and the user's key. */
export type StoredOverride =
  readonly [policy: string, storeKey: string, values: StoredValues, expiresAt: number, key?: string]

export const WHOLE_POLICY = ''

/** The overrides that apply to one key, merged. */
export interface Overridden extends StoredValues {
  /** False where the key has a value of its own, which `scale` leaves alone. */
  readonly scalesMax: boolean
  readonly scalesRefill: boolean
  /** Until the first of them ends: at least 1, and `Infinity` if none has a duration. */
  endsInMs (): number
  /** The one rule that they make of a policy with constant limits. */
  rule?: Rule
}

/** An override. `merged` caches its merge with the whole policy's override `mergedWith`, which is `null` at first. */
interface Entry {
  readonly values: StoredValues
  readonly expiresAt: number
  mergedWith: Entry | undefined | null
  merged: Overridden | undefined
}

/** The overrides of one policy, as this process knows them. */
export class OverrideTable {
  readonly #byKey = new Map<string, Entry>()
  readonly #storeTime: () => number
  #whole: Entry | undefined

  constructor (storeTime: () => number) {
    this.#storeTime = storeTime
  }

  set ([, storeKey, values, expiresAt]: StoredOverride): void {
    const entry = { values, expiresAt, mergedWith: null, merged: undefined }
    if (storeKey === WHOLE_POLICY) this.#whole = entry
    else this.#byKey.set(storeKey, entry)
  }

  delete ([, storeKey]: StoredOverride): void {
    if (storeKey === WHOLE_POLICY) this.#whole = undefined
    else this.#byKey.delete(storeKey)
  }

  /** Field by field, a key's override beats the policy's. */
  for (storeKey: string): Overridden | undefined {
    const whole = this.#live(this.#whole)
    const own = this.#byKey.size > 0 ? this.#live(this.#byKey.get(storeKey)) : undefined
    const entry = own ?? whole
    if (entry === undefined || entry.mergedWith === whole) return entry?.merged
    const ofKey = own?.values
    const { max, timeWindow, refill, scale, mode } = { ...whole?.values, ...ofKey }
    entry.mergedWith = whole
    const scalesMax = ofKey?.max === undefined
    const scalesRefill = ofKey?.refill === undefined
    const endsAt = Math.min(own?.expiresAt || Infinity, whole?.expiresAt || Infinity)
    const endsInMs = (): number => Math.max(1, endsAt - this.#storeTime())
    return (entry.merged = { max, timeWindow, refill, scale, mode, scalesMax, scalesRefill, endsInMs })
  }

  #live (entry: Entry | undefined): Entry | undefined {
    return entry !== undefined && entry.expiresAt > 0 && entry.expiresAt <= this.#storeTime() ? undefined : entry
  }
}
