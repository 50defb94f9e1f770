import { isLive, type Index } from './pages.ts'
import { OverrideTable, type Stored } from './table.ts'

interface Page {
  readonly stamp: string
  readonly overrides: readonly Stored[]
  /** When the first of them ends. */
  readonly expiresAt: number
}

/** This process's copy of the overrides in the store. */
export class Replica {
  readonly #tables = new Map<string, OverrideTable>()
  readonly #pages = new Map<string, Page>()
  /** The store's clock minus ours. */
  #clockOffset = 0
  #size = 0

  get size (): number {
    return this.#size
  }

  readonly storeTime = (): number => Date.now() + this.#clockOffset

  setStoreTime (now: number): void {
    this.#clockOffset = now - Date.now()
  }

  /** Also for a policy that this process has yet to meet. */
  tableOf (policy: string): OverrideTable {
    if (!this.#tables.has(policy)) this.#tables.set(policy, new OverrideTable(this.storeTime))
    return this.#tables.get(policy)!
  }

  * [Symbol.iterator] (): Iterator<Stored> {
    const now = this.storeTime()
    for (const { overrides } of this.#pages.values()) yield * overrides.filter(stored => isLive(stored, now))
  }

  /** The pages whose stamps are not those of the store's index. */
  stalePages (index: Index): string[] {
    return Object.keys(index).filter(page => index[page] !== this.#pages.get(page)?.stamp)
  }

  /** Drops the pages that the store's index lacks. Gives whether there were any. */
  dropPagesOutside (index: Index): boolean {
    const gone = [...this.#pages.keys()].filter(page => !(page in index))
    for (const page of gone) this.replace(page, undefined, [])
    return gone.length > 0
  }

  replace (page: string, stamp: string | undefined, overrides: readonly Stored[]): void {
    const before = this.#pages.get(page)?.overrides ?? []
    for (const stored of before) this.tableOf(stored[0]).delete(stored)
    for (const stored of overrides) this.tableOf(stored[0]).set(stored)
    this.#size += overrides.length - before.length
    const expiresAt = overrides.reduce((first, [,,, expiresAt]) => Math.min(first, expiresAt || Infinity), Infinity)
    if (stamp === undefined) this.#pages.delete(page)
    else this.#pages.set(page, { stamp, overrides, expiresAt })
  }

  /** Drops the ended overrides of up to `pageCount` pages. Gives whether there were any. */
  prune (pageCount: number): boolean {
    const now = this.storeTime()
    const due = [...this.#pages].filter(([, { expiresAt }]) => expiresAt <= now).slice(0, pageCount)
    for (const [page, { stamp, overrides }] of due) {
      this.replace(page, stamp, overrides.filter(stored => isLive(stored, now)))
    }
    return due.length > 0
  }
}
