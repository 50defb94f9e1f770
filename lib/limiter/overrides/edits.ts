// The calls of `override` and `clearOverride` that the store has yet to take, and what they do to a page.
import { pageOf } from './pages.ts'
import type { StoredOverride, StoredValues } from './table.ts'

const MAX_PAGES_PER_BATCH = 64
/** Counts the overrides on a batch's pages, and its edits. It keeps a write to a few milliseconds. */
const OVERRIDES_PER_BATCH = 800

export interface Edit {
  readonly policy: string
  readonly storeKey: string
  readonly key?: string
  /** `undefined` clears the override. */
  readonly values?: StoredValues
  readonly durationMs?: number
}

export interface PendingEdit extends Edit {
  readonly resolve: () => void
  readonly reject: (error: unknown) => void
}

/** Pages, each with its edits in the order of their calls. */
export type Batch = Array<readonly [page: string, edits: readonly PendingEdit[]]>

/** Edits by page. The page that has waited longest is first. */
export class EditQueue {
  readonly #byPage = new Map<string, PendingEdit[]>()

  get isEmpty (): boolean {
    return this.#byPage.size === 0
  }

  add (edit: PendingEdit): void {
    const page = pageOf(edit.policy, edit.storeKey)
    if (!this.#byPage.has(page)) this.#byPage.set(page, [])
    this.#byPage.get(page)!.push(edit)
  }

  /** The edits stay in the queue until they are removed, so those that were not written keep their turn. */
  nextBatch (sizeOf: (page: string) => number): Batch {
    const batch: Batch = []
    let overrides = 0
    for (const [page, edits] of this.#byPage) {
      batch.push([page, [...edits]])
      overrides += sizeOf(page) + edits.length
      if (batch.length === MAX_PAGES_PER_BATCH || overrides >= OVERRIDES_PER_BATCH) break
    }
    return batch
  }

  /** Gives the edits that it removed. A page that has had more since goes to the back. */
  remove (batch: Batch): PendingEdit[] {
    for (const [page, edits] of batch) {
      const later = this.#byPage.get(page)!.slice(edits.length)
      this.#byPage.delete(page)
      if (later.length > 0) this.#byPage.set(page, later)
    }
    return batch.flatMap(([, edits]) => edits)
  }
}

/** A page after its edits. It grows by `room` at most, and the edits that would add more are refused. */
export function applyEdits (
  page: readonly StoredOverride[], edits: readonly PendingEdit[], room: number, now: number
): { overrides: StoredOverride[], refused: PendingEdit[] } {
  // A brace can separate the two, since neither a policy's name nor a stored key holds one.
  const byName = new Map(page.map(stored => [`${stored[0]}}${stored[1]}`, stored]))
  const refused: PendingEdit[] = []
  for (const edit of edits) {
    const name = `${edit.policy}}${edit.storeKey}`
    if (edit.values === undefined) byName.delete(name)
    else if (byName.size >= page.length + room && !byName.has(name)) refused.push(edit)
    else byName.set(name, storedOf(edit, now))
  }
  return { overrides: [...byName.values()], refused }
}

function storedOf ({ policy, storeKey, key, values, durationMs }: Edit, now: number): StoredOverride {
  const expiresAt = durationMs === undefined ? 0 : now + durationMs
  const stored = [policy, storeKey, values!, expiresAt] as const
  return key === undefined || key === storeKey ? stored : [...stored, key]
}
