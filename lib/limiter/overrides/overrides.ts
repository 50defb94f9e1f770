import type { OverrideValues } from '../../../types/limiter.ts'
import type { StoreChange, StoreWrite } from '../../../types/store.ts'
import { LimiterError } from '../../errors.ts'
import { ignore, isPromise } from '../../maybe-async.ts'
import { networkClock, nextTurn } from '../../network-clock.ts'
import { SilenceError } from '../../stores/store-errors.ts'
import type { StoreDriver } from '../../stores/store.ts'
import {
  INDEX, indexWrite, pageName, pageOf, pageWrite, parseIndex, parsePage, STORE_KEY, type Index
} from './pages.ts'
import { Replica } from './replica.ts'
import type { Stored } from './table.ts'

const MAX_OVERRIDES = 100_000
/** With the trips that follow it, a change reaches every process within a second. */
const POLL_MS = 400
/** A new connection may take longer than `timeout`, so a store that is silent at first is given this long. */
const FIRST_ANSWER_MS = 2000
/** Keeps one step to a few milliseconds. */
const PAGES_PER_STEP = 8

export interface Edit {
  readonly policy: string
  readonly storeKey: string
  readonly key: string | undefined
  /** `undefined` clears the override. */
  readonly values: OverrideValues | undefined
  readonly durationMs: number | undefined
}

interface PendingEdit extends Edit {
  readonly resolve: () => void
  readonly reject: (error: unknown) => void
}

type Texts = Parameters<StoreChange>[0]

/** What one step read and wrote. */
interface Step {
  readonly index: Index
  readonly pages: Map<string, Stored[]>
  readonly refused: PendingEdit[]
  readonly writes: StoreWrite[]
  readonly now: number
  /** The store had an index, which it keeps even when the last override is cleared. */
  readonly foundIndex: boolean
}

export interface OverridesListener {
  changed (): void
  warn (message: string): void
}

/** Keeps this process's overrides in step with the store's. It takes one step at a time, so none undoes a later one. */
export class Overrides {
  readonly replica = new Replica()
  /** Until the first load has ended, or failed. Decisions wait for it. */
  loading: Promise<void> | undefined
  readonly #store: StoreDriver
  readonly #listener: OverridesListener
  readonly #timer = networkClock.setInterval(() => this.loading ?? this.#poll(), POLL_MS).unref()
  /** By page. */
  readonly #edits = new Map<string, PendingEdit[]>()
  #stalePages: string[] = []
  #pollDue = false
  #closed = false
  #running: Promise<void> | undefined

  constructor (store: StoreDriver, listener: OverridesListener) {
    this.#store = store
    this.#listener = listener
    const answer = store.probe(STORE_KEY)
    const loaded = isPromise(answer) ? this.#load(answer) : this.#catchUp()
    this.loading = loaded?.then(() => { this.loading = undefined })
  }

  /** Resolves once the store has the edit, and this process follows it. */
  edit (edit: Edit): Promise<void> {
    return new Promise((resolve, reject) => {
      const page = pageOf(edit.policy, edit.storeKey)
      if (!this.#edits.has(page)) this.#edits.set(page, [])
      this.#edits.get(page)!.push({ ...edit, resolve, reject })
      // Not at once, so that edits which are made together share their steps.
      Promise.resolve(this.loading).then(() => this.#start())
    })
  }

  /** Catches up with the store now, if that answers. */
  async refresh (): Promise<void> {
    await this.loading
    await this.#catchUp()
  }

  close (): void {
    this.#closed = true
    networkClock.clearInterval(this.#timer)
  }

  /** Reads only after a probe is answered, since a read that meets silence would begin an outage. It never fails. */
  async #load (answer: unknown, giveUpAt = networkClock.now() + FIRST_ANSWER_MS): Promise<void> {
    try {
      await answer
    } catch (error) {
      const asksAgain = error instanceof SilenceError && !this.#closed && networkClock.now() < giveUpAt
      return asksAgain ? this.#load(this.#store.probe(STORE_KEY), giveUpAt) : undefined
    }
    await this.#catchUp()
  }

  /** `undefined` if the store has answered at once. */
  #catchUp (): Promise<void> | undefined {
    this.#poll()
    return this.#running
  }

  #poll (): void {
    if (this.replica.prune(PAGES_PER_STEP)) this.#listener.changed()
    this.#pollDue = true
    this.#start()
  }

  get #hasWork (): boolean {
    return this.#pollDue || this.#mayEdit || this.#stalePages.length > 0
  }

  /** Edits wait for the first load, since only then is it known how many overrides there are. */
  get #mayEdit (): boolean {
    return this.#edits.size > 0 && this.loading === undefined
  }

  /** The memory store answers at once, and then nothing is left running. */
  #start (): void {
    if (this.#running !== undefined || !this.#hasWork) return
    // Set first, since a listener may make another edit during the step.
    this.#running = Promise.resolve()
    const step = this.#step()
    this.#running = step !== undefined || this.#hasWork ? this.#finish(step) : undefined
  }

  async #finish (step: Promise<void> | undefined): Promise<void> {
    await step
    while (this.#hasWork) {
      await this.#step()
      if (this.#hasWork) await nextTurn()
    }
    this.#running = undefined
  }

  /** Reads the index with a few pages, and writes the edits of those. It never fails. */
  #step (): Promise<void> | undefined {
    const edited = this.#mayEdit ? [...this.#edits.keys()].slice(0, PAGES_PER_STEP) : []
    const edits = new Map(edited.map(page => [page, this.#edits.get(page)!]))
    for (const page of edited) this.#edits.delete(page)
    const pages = [...new Set([...edited, ...this.#stalePages.slice(0, PAGES_PER_STEP)])].sort()
    this.#pollDue = false

    let step: Step | undefined
    const succeed = (): void => this.#apply(step!, [...edits.values()].flat())
    const fail = (error: unknown): void => {
      this.#stalePages = []
      this.#pollDue = false
      for (const { reject } of [...edits.values()].flat()) reject(error)
    }
    const updated = this.#store.update(STORE_KEY, [INDEX, ...pages.map(pageName)], (texts, now) => {
      step = this.#change(texts, pages, edits, now!)
      return step.writes
    })
    if (isPromise(updated)) return Promise.resolve(updated).then(succeed, fail).catch(ignore)
    succeed()
  }

  /** Has no effect of its own, since the store calls it again after a conflict. */
  #change ([indexText, ...texts]: Texts, pageNumbers: string[], edits: Map<string, PendingEdit[]>, now: number): Step {
    const index = parseIndex(indexText)
    // A page that the index lacks has outlived a lost index, and every process has dropped its overrides.
    const pages = new Map(pageNumbers.map((page, at) => [page, page in index ? parsePage(texts[at], now) : []]))
    const refused: PendingEdit[] = []
    const writes: StoreWrite[] = []
    let size = this.replica.size

    for (const [page, pageEdits] of edits) {
      const byName = new Map(pages.get(page)!.map(stored => [`${stored[0]}}${stored[1]}`, stored]))
      for (const edit of pageEdits) {
        const name = `${edit.policy}}${edit.storeKey}`
        const sizeBefore = byName.size
        if (edit.values === undefined) byName.delete(name)
        else if (size >= MAX_OVERRIDES && !byName.has(name)) refused.push(edit)
        else byName.set(name, storedOf(edit, now))
        size += byName.size - sizeBefore
      }
      pages.set(page, [...byName.values()])
      writes.push(pageWrite(page, pages.get(page)!, index, now))
    }
    if (writes.length > 0) writes.push(indexWrite(index, now))
    return { index, pages, refused, writes, now, foundIndex: Boolean(indexText) }
  }

  #apply ({ index, pages, refused, now, foundIndex }: Step, edits: PendingEdit[]): void {
    if (!foundIndex && this.replica.size > 0) {
      this.#listener.warn('the store has lost its overrides, so the options apply again. Set the overrides anew.')
    }
    this.replica.setStoreTime(now)
    const emptied = this.replica.dropPagesOutside(index)
    for (const [page, overrides] of pages) this.replica.replace(page, index[page], overrides)
    this.#stalePages = this.replica.stalePages(index)
    if (emptied || pages.size > 0) this.#listener.changed()
    for (const { reject } of refused) {
      reject(new LimiterError('TOO_MANY_OVERRIDES', `there are ${MAX_OVERRIDES} overrides already. Clear some first.`))
    }
    for (const { resolve } of edits) resolve()
  }
}

function storedOf ({ policy, storeKey, key, values, durationMs }: Edit, now: number): Stored {
  const expiresAt = durationMs === undefined ? 0 : now + durationMs
  const stored = [policy, storeKey, values!, expiresAt] as const
  return key === undefined || key === storeKey ? stored : [...stored, key]
}
