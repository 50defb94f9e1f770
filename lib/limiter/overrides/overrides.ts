import type { StoreWrite } from '../../../types/store.ts'
import { LimiterError } from '../../errors.ts'
import { getOrInsert } from '../../maps.ts'
import { networkClock, nextTurn } from '../../network-clock.ts'
import { OutageError, messageOf } from '../../stores/store-errors.ts'
import type { StoreDriver } from '../../stores/store.ts'
import type { Monitor } from '../monitor.ts'
import {
  endOf, INDEX, indexWrite, lossWrite, lostStampOf, pageName, pageOf, pageWrite, parseIndex, parsePage,
  type Index, type StoredOverride, type StoredValues, type Text
} from './pages.ts'
import { Replica } from './replica.ts'

const MAX_OVERRIDES = 100_000
const FULL = `there are ${MAX_OVERRIDES} already. Clear some overrides.`
/** With the two round trips of a read, a change reaches every process within a second. */
const POLL_MS = 400
/** Two clocks that run alike may differ by this much. */
const ROUNDING_MS = 1
/** Keeps one answer small enough to arrive within the timeout, and to be parsed in a few milliseconds. */
const PAGES_PER_CALL = 16
/** By then a change is overdue, and a store that has failed altogether is known to be down. */
const FAILED_READS_TO_WARN = 3
/** Edits fail after this many writes in a row that timed out on conflicts with other writers. */
const MAX_CONFLICTED_WRITES = 10

/** A call of `override`, or without `values` of `clearOverride`. */
export interface Edit {
  readonly policy: string
  readonly storeKey: string
  readonly key?: string
  readonly values?: StoredValues
  readonly durationMs?: number
}

interface PendingEdit extends Edit {
  readonly resolve: () => void
  readonly reject: (error: unknown) => void
  /** There was no room for it, when it was last applied to its page. */
  isRefused?: boolean
}

/** What one call has read, at the store's time `now`. */
interface Reading {
  readonly index: Index
  /** By page. */
  readonly texts: Record<string, Text>
  readonly now: number
}

/** What its first `editCount` edits make of a page. */
interface Draft {
  readonly page: string
  readonly editCount: number
  readonly overrides: StoredOverride[]
  readonly write: StoreWrite
}

/** Keeps this process's overrides in step with the store's. One loop reads and writes, so that none overlap. */
export class Overrides {
  readonly replica = new Replica()
  /** A store in this process goes by our own clock, so no step of that can mislead us. */
  isRemote = false
  readonly #store
  readonly #monitor
  readonly #onChange
  readonly #timer = networkClock.setInterval(() => this.#poll(), POLL_MS).unref()
  /** Those who wait for the next read. */
  readonly #readers: Array<() => void> = []
  /** By page, the one that has waited longest first. A page without edits is to be checked for its loss. */
  readonly #edits = new Map<string, PendingEdit[]>()
  #loading: Promise<void> | undefined
  /** By `Date.now()`, which also runs while the machine is suspended. */
  #polledAt = -Infinity
  #polledAtByNetwork = 0
  #failedReads = 0
  #conflictedWrites = 0
  #isRunning = false
  #isClosed = false

  constructor (store: StoreDriver, monitor: Monitor, onChange: () => void) {
    this.#store = store
    this.#monitor = monitor
    this.#onChange = onChange
    this.#poll()
  }

  /** The read that a decision has to wait for, if the replica may be out of date. It never rejects. */
  get loading (): Promise<void> | undefined {
    if (this.#hasMissedPolls && !this.#isClosed) this.#poll()
    return this.#loading
  }

  /** Resolves once the store has the edit, and this process follows it. */
  edit (edit: Edit): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#editsOf(pageOf(edit.policy, edit.storeKey)).push({ ...edit, resolve, reject })
      this.#run()
    })
  }

  /** Catches up with the store, if that answers. */
  refresh (): Promise<void> {
    return new Promise(resolve => {
      this.#readers.push(resolve)
      this.#run()
    })
  }

  close (): void {
    this.#isClosed = true
    networkClock.clearInterval(this.#timer)
  }

  /** The process has just started or was frozen, or its clock was stepped. */
  get #hasMissedPolls (): boolean {
    const gapMs = Date.now() - this.#polledAt
    if (gapMs < 0 || gapMs > 2 * POLL_MS) return true
    return this.isRemote && gapMs > networkClock.now() - this.#polledAtByNetwork + ROUNDING_MS
  }

  #poll (): void {
    const hasMissedPolls = this.#hasMissedPolls
    this.#polledAtByNetwork = networkClock.now()
    this.#polledAt = Date.now()
    const read: Promise<void> = this.refresh().then(() => {
      if (this.#loading === read) this.#loading = undefined
      if (this.replica.takeEnded()) this.#onChange()
    })
    if (hasMissedPolls) this.#loading = read
  }

  async #run (): Promise<void> {
    if (this.#isRunning) return
    this.#isRunning = true
    while (this.#readers.length > 0 || this.#edits.size > 0) {
      const readers = this.#readers.splice(0)
      if (readers.length > 0) await this.#read().catch(error => this.#readFailed(error))
      for (const resolve of readers) resolve()
      if (this.#edits.size > 0) await this.#write().then(nextTurn)
    }
    this.#isRunning = false
  }

  /** Reads the index, and then all pages that have changed: two round trips, however many those are. */
  async #read (): Promise<void> {
    const { index } = await this.#update([])
    const stale = Object.keys(index).filter(page => this.replica.pages.get(page)?.stamp !== index[page])
    const reads: Array<Promise<Reading>> = []
    while (stale.length > 0) reads.push(this.#update(stale.splice(0, PAGES_PER_CALL)))

    for (const [group, { index, texts, now }] of (await Promise.all(reads)).entries()) {
      if (group > 0) await nextTurn()
      for (const [page, text] of Object.entries(texts)) {
        if (lostStampOf(text, index[page], now)) this.#editsOf(page)
        else this.replica.replace(page, index[page], parsePage(index[page] && text))
      }
      this.#onChange()
    }
    this.#failedReads = 0
  }

  #readFailed (error: unknown): void {
    // An outage has its own log line.
    this.#failedReads = error instanceof OutageError ? 0 : this.#failedReads + 1
    if (this.#failedReads !== FAILED_READS_TO_WARN) return
    this.#monitor.log('warn', {},
      `the overrides cannot be read, so changes to them do not apply here: ${messageOf(error)}`)
  }

  /** Writes the first few pages that have edits, and settles the calls of those. */
  async #write (): Promise<void> {
    const pages = [...this.#edits.keys()].slice(0, PAGES_PER_CALL)
    let drafts: Draft[] = []
    let attempts = 0
    try {
      const { index } = await this.#update(pages, reading => {
        // The store calls again after a conflict. One page is less likely to meet another writer.
        drafts = this.#draft(attempts++ === 0 ? pages : pages.slice(0, 1), reading)
        return [...drafts.map(({ write }) => write), indexWrite(reading.index, reading.now)]
      })
      for (const { page, editCount, overrides } of drafts) {
        this.replica.replace(page, index[page], overrides)
        for (const { isRefused, resolve, reject } of this.#takeEdits(page, editCount)) {
          if (isRefused) reject(new LimiterError('TOO_MANY_OVERRIDES', FULL))
          else resolve()
        }
      }
      this.#onChange()
    } catch (error) {
      // A store that reports conflicts is busy and not down, so the edits stay for the next write.
      if (attempts > 1 && ++this.#conflictedWrites < MAX_CONFLICTED_WRITES) return
      for (const { reject } of pages.flatMap(page => this.#takeEdits(page, Infinity))) reject(error)
    }
    this.#conflictedWrites = 0
  }

  /** Applies the edits to the pages that were read, and stamps those in the reading's index. */
  #draft (pages: string[], { texts, index, now }: Reading): Draft[] {
    const { replica } = this
    // Leaving out those that have ended takes long, so it is done only near the cap.
    const mostAfterwards = pages.reduce((sum, page) => sum + this.#editsOf(page).length, replica.size)
    let room = MAX_OVERRIDES - (mostAfterwards > MAX_OVERRIDES ? replica.live().length : replica.size)
    return pages.map(page => {
      const [text, stamp, held] = [texts[page], index[page], replica.pages.get(page)]
      const lostStamp = lostStampOf(text, stamp, now)
      const isHeld = held !== undefined && held.stamp === lostStamp
      // A page that the index lacks has outlived a lost index, and every process has dropped its overrides.
      const before = (isHeld ? held.overrides : parsePage(stamp && text)).filter(stored => endOf(stored) > now)
      const edits = this.#editsOf(page)
      const overrides = applyEdits(before, edits, room, now)
      room -= overrides.length - before.length
      const isLost = lostStamp !== undefined && !isHeld
      const write = isLost && edits.length === 0
        ? lossWrite(page, lostStamp, index)
        : pageWrite(page, overrides, index, now)
      if (isLost) {
        this.#monitor.log('error', {}, 'the store has lost some overrides. Any process that holds them ' +
          'writes them back. If overrides() lacks any, set them anew. On Redis, set maxmemory-policy noeviction.')
      }
      return { page, editCount: edits.length, overrides, write }
    })
  }

  /** Reads the index and the pages, writes what `change` gives, and drops the pages that the index no longer has. */
  async #update (pages: string[], change?: (reading: Reading) => StoreWrite[]): Promise<Reading> {
    const { replica } = this
    const sorted = pages.toSorted()
    const askedAt = networkClock.now()
    let reading!: Reading
    let hasIndex!: boolean
    const updated = this.#store.update([INDEX, ...sorted.map(pageName)], ([text, ...texts], now = Date.now()) => {
      replica.setClock(now, networkClock.now() - askedAt)
      hasIndex = Boolean(text)
      reading = { index: parseIndex(text), texts: Object.fromEntries(sorted.map((page, at) => [page, texts[at]])), now }
      return change?.(reading) ?? []
    })
    this.isRemote = updated !== undefined
    await updated

    // The store keeps its index even when the last override is cleared.
    if (!hasIndex && replica.live().length > 0) {
      this.#monitor.log('warn', {}, 'the store has lost its overrides, so the options apply again. Set them anew.')
    }
    const removed = [...replica.pages.keys()].filter(page => !(page in reading.index))
    for (const page of removed) replica.replace(page)
    if (removed.length > 0) this.#onChange()
    return reading
  }

  #editsOf (page: string): PendingEdit[] {
    return getOrInsert(this.#edits, page, () => [])
  }

  /** A page that has had more edits meanwhile goes to the back. */
  #takeEdits (page: string, count: number): PendingEdit[] {
    const edits = this.#editsOf(page)
    this.#edits.delete(page)
    if (edits.length > count) this.#edits.set(page, edits.splice(count))
    return edits
  }
}

/** A page after its edits. It grows by `room` at most, and the edits that would add more are refused. */
function applyEdits (page: StoredOverride[], edits: PendingEdit[], room: number, now: number): StoredOverride[] {
  // A brace can separate the two, since neither a policy's name nor a stored key holds one.
  const byName = new Map(page.map(stored => [`${stored[0]}}${stored[1]}`, stored]))
  for (const edit of edits) {
    const { policy, storeKey, key, values, durationMs } = edit
    const name = `${policy}}${storeKey}`
    const stored = [policy, storeKey, values!, durationMs === undefined ? 0 : now + durationMs] as const
    edit.isRefused = values && byName.size >= page.length + room && !byName.has(name)
    if (values === undefined) byName.delete(name)
    else if (!edit.isRefused) byName.set(name, key === undefined ? stored : [...stored, key])
  }
  return [...byName.values()]
}
