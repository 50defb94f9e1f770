import { isLive, type Index } from './pages.ts'
import { StoreClock } from './store-clock.ts'
import { OverrideTable, type StoredOverride } from './table.ts'

interface Page {
  readonly stamp: string
  readonly overrides: readonly StoredOverride[]
  /** The store's time at which those that had ended were left out. */
  readonly prunedAt: number
  readonly firstEndsAt: number
}

/** Keeps one pruning to a few milliseconds. */
const PAGES_PER_PRUNING = 8

/** This process's copy of the overrides in the store. */
export class Replica {
  readonly clock = new StoreClock()
  readonly #tables = new Map<string, OverrideTable>()
  readonly #pages = new Map<string, Page>()
  #size = 0

  get size (): number {
    return this.#size
  }

  /** Whether it still holds an override that has ended. */
  get hasEnded (): boolean {
    const now = this.clock.now()
    return [...this.#pages.values()].some(({ firstEndsAt }) => firstEndsAt <= now)
  }

  sizeOf (page: string): number {
    return this.#pages.get(page)?.overrides.length ?? 0
  }

  /** Also for a policy that this process has yet to meet. */
  tableOf (policy: string): OverrideTable {
    if (!this.#tables.has(policy)) this.#tables.set(policy, new OverrideTable(this.clock.now))
    return this.#tables.get(policy)!
  }

  * [Symbol.iterator] (): Iterator<StoredOverride> {
    const now = this.clock.now()
    for (const { overrides } of this.#pages.values()) yield * overrides.filter(stored => isLive(stored, now))
  }

  /** The pages that have a new stamp, or were pruned at a time that the store's clock has since gone back from. */
  stalePages (index: Index, now: number): string[] {
    return Object.keys(index).filter(page => {
      const held = this.#pages.get(page)
      return held === undefined || held.stamp !== index[page] || held.prunedAt > now
    })
  }

  /** Drops the pages that the store's index lacks, and some ended overrides. Gives whether there were any. */
  prune (index: Index, now: number): boolean {
    const sizeBefore = this.#size
    for (const page of this.#pages.keys()) if (!(page in index)) this.replace(page, undefined, [], now)
    const due = [...this.#pages].filter(([, { firstEndsAt }]) => firstEndsAt <= now).slice(0, PAGES_PER_PRUNING)
    for (const [page, { stamp, overrides }] of due) {
      this.replace(page, stamp, overrides.filter(stored => isLive(stored, now)), now)
    }
    return this.#size < sizeBefore
  }

  /** `overrides` are those that are live at `now`. A page without a stamp is dropped. */
  replace (page: string, stamp: string | undefined, overrides: readonly StoredOverride[], now: number): void {
    const before = this.#pages.get(page)?.overrides ?? []
    for (const stored of before) this.tableOf(stored[0]).delete(stored)
    for (const stored of overrides) this.tableOf(stored[0]).set(stored)
    this.#size += overrides.length - before.length
    const firstEndsAt = overrides.reduce((first, [,,, expiresAt]) => Math.min(first, expiresAt || Infinity), Infinity)
    if (stamp === undefined) this.#pages.delete(page)
    else this.#pages.set(page, { stamp, overrides, prunedAt: now, firstEndsAt })
  }
}
