import { endOf } from './pages.ts'
import { OverrideTable, type StoredOverride } from './table.ts'

/** This process's copy of the pages in the store. Overrides that have ended stay until their page is next written. */
export class Replica {
  readonly pages = new Map<string, { readonly stamp: string, readonly overrides: readonly StoredOverride[] }>()
  /** The store's time minus `Date.now()`, so that fake timers end overrides too. */
  clockOffset = 0
  /** With those that have ended. */
  size = 0
  readonly #tables = new Map<string, OverrideTable>()
  #nextEndAt = Infinity

  readonly now = (): number => Date.now() + this.clockOffset

  /** Also for a policy that this process has yet to meet. */
  tableOf (policy: string): OverrideTable {
    if (!this.#tables.has(policy)) this.#tables.set(policy, new OverrideTable(this.now))
    return this.#tables.get(policy)!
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
    for (const [policy, storeKey] of before) this.tableOf(policy).byKey.delete(storeKey)
    for (const stored of overrides) {
      this.tableOf(stored[0]).set(stored)
      this.#nextEndAt = Math.min(this.#nextEndAt, endOf(stored))
    }
    this.size += overrides.length - before.length
    if (stamp === undefined) this.pages.delete(page)
    else this.pages.set(page, { stamp, overrides })
  }
}
