import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreWrite } from '../../../types/store.ts'
import { LimiterError } from '../../errors.ts'
import { all, andThen, isPromise } from '../../maybe-async.ts'
import { nextTurn } from '../../network-clock.ts'
import type { StoreDriver } from '../../stores/store.ts'
import { applyEdits, EditQueue, type Batch, type PendingEdit } from './edits.ts'
import { INDEX, indexWrite, pageName, pageWrite, parseIndex, parsePage, STORE_KEY, type Index } from './pages.ts'
import { Replica } from './replica.ts'
import type { StoredOverride } from './table.ts'

const MAX_OVERRIDES = 100_000
/** Keeps one answer small enough to arrive within the timeout. */
const PAGES_PER_READ = 32
/** Keeps the parsing in one turn of the event loop to a few milliseconds. */
const CHARACTERS_PER_TURN = 100_000
/** Edits fail after this many writes in a row that timed out on conflicts with other writers. */
const MAX_CONFLICTED_WRITES = 10

export interface OverridesListener {
  changed (): void
  warn (message: string): void
}

type Text = string | null | undefined

/** Texts by name, and the store's time when they were read. */
interface Reading {
  readonly texts: ReadonlyMap<string, Text>
  readonly now: number
}

interface PageText {
  readonly page: string
  readonly text: Text
  readonly now: number
}

/** What a batch of edits makes of the pages that were read. */
interface Draft {
  readonly batch: Batch
  readonly pages: Map<string, StoredOverride[]>
  readonly index: Index
  readonly refused: PendingEdit[]
  readonly writes: StoreWrite[]
}

/** Reads the store's overrides into the replica, and writes edits to both. Its calls must not overlap. */
export class Sync {
  readonly replica = new Replica()
  readonly edits = new EditQueue()
  /** The latest call to the store. */
  lastCall: MaybePromise<unknown>
  readonly #store: StoreDriver
  readonly #listener: OverridesListener
  #conflictedWrites = 0

  constructor (store: StoreDriver, listener: OverridesListener) {
    this.#store = store
    this.#listener = listener
  }

  /** Reads the index, and then all pages that have changed: two round trips, however many those are. */
  read (): MaybePromise<void> {
    return andThen(this.#update([INDEX]), reading => {
      const index = parseIndex(reading.texts.get(INDEX))
      if (this.#prune(reading, index)) this.#listener.changed()
      const stale = this.replica.stalePages(index, reading.now)
      const failures: unknown[] = []
      const reads = chunksOf(stale, PAGES_PER_READ).map(pages => this.#readPages(pages, failures))
      const replaced = andThen(all(reads), pages => this.#replacePages(pages.flat(), index))
      return andThen(replaced, () => { if (failures.length > 0) throw failures[0] })
    })
  }

  /** Writes the next batch of edits, or a part of it, and settles the calls of the edits that are done. */
  async write (): Promise<void> {
    const batch = this.edits.nextBatch(page => this.replica.sizeOf(page))
    let attempts = 0
    let draft!: Draft
    let reading: Reading
    try {
      reading = await this.#update([INDEX, ...batch.map(([page]) => pageName(page))], reading => {
        // The store calls again after a conflict. Half as many pages are less likely to meet another writer.
        draft = this.#draft(attempts++ === 0 ? batch : firstHalfOf(draft.batch), reading)
        return draft.writes
      })
    } catch (error) {
      // A store that reports conflicts is busy and not down, so the edits stay for the next write.
      if (attempts > 1 && ++this.#conflictedWrites < MAX_CONFLICTED_WRITES) return
      this.#conflictedWrites = 0
      for (const { reject } of this.edits.remove(batch)) reject(error)
      return
    }
    this.#conflictedWrites = 0
    this.#prune(reading, draft.index)
    for (const [page, overrides] of draft.pages) this.replica.replace(page, draft.index[page], overrides, reading.now)
    for (const { reject } of draft.refused) {
      reject(new LimiterError('TOO_MANY_OVERRIDES', `there are ${MAX_OVERRIDES} overrides already. Clear some first.`))
    }
    for (const { resolve } of this.edits.remove(draft.batch)) resolve()
    this.#listener.changed()
  }

  /** Gives what the store read last. Without `change` it writes nothing. */
  #update (names: string[], change?: (reading: Reading) => StoreWrite[]): MaybePromise<Reading> {
    const askedAt = Date.now()
    const sorted = names.toSorted()
    let reading: Reading
    this.lastCall = this.#store.update(STORE_KEY, sorted, (texts, now) => {
      this.replica.clock.synchronize(now!, askedAt)
      reading = { texts: new Map(sorted.map((name, at) => [name, texts[at]])), now: now! }
      return change?.(reading) ?? []
    })
    return andThen(this.lastCall, () => reading)
  }

  /** Drops from the replica what the store no longer has. Gives whether there was any. */
  #prune ({ texts, now }: Reading, index: Index): boolean {
    // The store keeps its index even when the last override is cleared.
    if (!texts.get(INDEX) && this.replica.size > 0) {
      this.#listener.warn('the store has lost its overrides, so the options apply again. Set the overrides anew.')
    }
    return this.replica.prune(index, now)
  }

  /** If the store fails, it gives no pages and adds to `failures`, so that the other reads still count. */
  #readPages (pages: string[], failures: unknown[]): MaybePromise<PageText[]> {
    const textsOf = ({ texts, now }: Reading): PageText[] =>
      pages.map(page => ({ page, text: texts.get(pageName(page)), now }))
    const reading = this.#update(pages.map(pageName))
    if (!isPromise(reading)) return textsOf(reading)
    return reading.then(textsOf, error => {
      failures.push(error)
      return []
    })
  }

  /** A page may be newer than its stamp in `index`. Then the next read finds another stamp, and fetches it again. */
  #replacePages (pages: PageText[], index: Index): MaybePromise<void> {
    if (pages.length === 0) return
    for (let characters = 0; characters < CHARACTERS_PER_TURN && pages.length > 0;) {
      const { page, text, now } = pages.pop()!
      this.replica.replace(page, index[page], parsePage(text, now), now)
      characters += text?.length ?? 0
    }
    return pages.length > 0 ? nextTurn().then(() => this.#replacePages(pages, index)) : this.#listener.changed()
  }

  #draft (batch: Batch, { texts, now }: Reading): Draft {
    const draft: Draft = { batch, pages: new Map(), index: parseIndex(texts.get(INDEX)), refused: [], writes: [] }
    let room = MAX_OVERRIDES - this.replica.size
    for (const [page, edits] of batch) {
      // A page that the index lacks has outlived a lost index, and every process has dropped its overrides.
      const before = page in draft.index ? parsePage(texts.get(pageName(page)), now) : []
      const { overrides, refused } = applyEdits(before, edits, room, now)
      room -= overrides.length - before.length
      draft.pages.set(page, overrides)
      draft.refused.push(...refused)
      draft.writes.push(pageWrite(page, overrides, draft.index, now))
    }
    draft.writes.push(indexWrite(draft.index, now))
    return draft
  }
}

const firstHalfOf = (batch: Batch): Batch => batch.slice(0, Math.ceil(batch.length / 2))

const chunksOf = <Item>(items: Item[], size: number): Item[][] =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, chunk) => items.slice(chunk * size, (chunk + 1) * size))
