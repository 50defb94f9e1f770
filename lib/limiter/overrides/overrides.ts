import type { MaybePromise } from '../../../types/policy.ts'
import { ignore, isPromise } from '../../maybe-async.ts'
import { networkClock, nextTurn } from '../../network-clock.ts'
import { FIRST_ANSWER_MS, firstAnswer } from '../../stores/first-answer.ts'
import { NotSentError, messageOf } from '../../stores/store-errors.ts'
import type { StoreDriver } from '../../stores/store.ts'
import { withTimeout } from '../../stores/timeout.ts'
import type { Edit } from './edits.ts'
import { STORE_KEY } from './pages.ts'
import type { Replica } from './replica.ts'
import { Sync, type OverridesListener } from './sync.ts'

/** With the two round trips of a read, a change reaches every process within a second. */
const POLL_MS = 400
/** With no poll for this long, the process was frozen or its clock was set forward. */
const LONG_GAP_MS = 2 * POLL_MS
/** By then a change is overdue, and a store that has failed altogether is known to be down. */
const FAILED_READS_TO_WARN = 3

/**
 * Keeps this process's overrides in step with the store's: it decides when to read and to write, and when decisions
 * have to wait. Reads and writes take turns, so that none undoes a later one and neither starves the other.
 */
export class Overrides {
  readonly #listener: OverridesListener
  readonly #timeoutMs: number
  readonly #sync: Sync
  readonly #timer = networkClock.setInterval(() => this.#poll(), POLL_MS).unref()
  /** By `Date.now()`, which also runs while the machine is suspended. */
  #polledAt = Date.now()
  #firstLoad: Promise<void> | undefined
  #reload: Promise<void> | undefined
  /** Reads and writes run one after another. This is the last of them, until it is done. */
  #lastInLine: Promise<void> | undefined
  /** A read that is in line and has not begun, which later callers can share. */
  #nextRead: Promise<void> | undefined
  #failedReads = 0
  #isWriting = false
  #isClosed = false

  /** `timeoutMs` is that of a shared store. */
  constructor (store: StoreDriver, listener: OverridesListener, timeoutMs = FIRST_ANSWER_MS) {
    this.#listener = listener
    this.#timeoutMs = timeoutMs
    this.#sync = new Sync(store, listener)
    // A probe goes first, since a read that meets silence would begin an outage.
    const probe = firstAnswer(() => this.#isClosed ? Promise.reject(new Error('closed')) : store.probe(STORE_KEY))
    const loaded = isPromise(probe) ? Promise.resolve(probe).then(() => this.#read(), ignore) : this.#read()
    this.#firstLoad = loaded?.then(() => { this.#firstLoad = undefined })
  }

  get replica (): Replica {
    return this.#sync.replica
  }

  /** What a decision has to wait for: the first load, or the read after a long gap. It never rejects. */
  get loading (): Promise<void> | undefined {
    if (this.#missedPolls()) this.#poll()
    return this.#firstLoad ?? this.#reload
  }

  /** Resolves once the store has the edit, and this process follows it. */
  edit (edit: Edit): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#sync.edits.add({ ...edit, resolve, reject })
      if (!this.#isWriting) this.#writeAll()
    })
  }

  /** Catches up with the store now, if that answers. */
  async refresh (): Promise<void> {
    await this.#firstLoad
    await this.#read()
  }

  close (): void {
    this.#isClosed = true
    networkClock.clearInterval(this.#timer)
  }

  /** Also true if the clock was set back, since the store's time must then be read again. */
  #missedPolls (): boolean {
    const gapMs = Date.now() - this.#polledAt
    return (gapMs > LONG_GAP_MS || gapMs < 0) && !this.#isClosed
  }

  #poll (): void {
    const missedPolls = this.#missedPolls()
    this.#polledAt = Date.now()
    if (missedPolls) this.#reloadAfterGap()
    else if (this.#firstLoad === undefined) this.#read()
  }

  /** Makes decisions wait for a read. */
  #reloadAfterGap (): void {
    const read = this.#firstLoad === undefined ? this.#read() : this.refresh()
    if (read === undefined) return
    const reload = this.#reload = this.#withinTimeout(read).then(() => {
      if (this.#reload === reload) this.#reload = undefined
    })
  }

  /**
   * Waits for `read`, or for the timeout and the end of the call under way. If the store is silent, that call's failure
   * begins the outage. A decision that went ahead sooner would wait a second timeout for the same store.
   */
  #withinTimeout (read: Promise<void>): Promise<unknown> {
    // The read may be in line behind a call that has just been answered, and then leaves within this turn.
    const call = nextTurn().then(() => this.#sync.lastCall).catch(ignore)
    return withTimeout<unknown>(read, this.#timeoutMs, () => Promise.race([read, call]), { unref: true })
  }

  /** A read that begins no earlier than now. `undefined` if it is done already, as on the memory store. */
  #read (): Promise<void> | undefined {
    if (this.#lastInLine === undefined) return this.#joinLine(() => this.#readNow())
    return (this.#nextRead ??= this.#joinLine(() => {
      this.#nextRead = undefined
      return this.#readNow()
    }))
  }

  #readNow (): MaybePromise<void> {
    const read = this.#sync.read()
    return isPromise(read) ? read.then(() => { this.#failedReads = 0 }, this.#readFailed) : read
  }

  async #writeAll (): Promise<void> {
    this.#isWriting = true
    // Only the first load tells how many overrides there are. The wait also lets calls made together share a write.
    await this.#firstLoad
    while (!this.#sync.edits.isEmpty) {
      await this.#joinLine(() => this.#sync.write())
      if (!this.#sync.edits.isEmpty) await nextTurn()
    }
    this.#isWriting = false
  }

  /** Runs `task` after those before it. It never rejects. */
  #joinLine (task: () => MaybePromise<void>): Promise<void> | undefined {
    const running = this.#lastInLine === undefined ? task() : this.#lastInLine.then(task)
    if (!isPromise(running)) return undefined
    const done = this.#lastInLine = Promise.resolve(running).catch(ignore).then(() => {
      if (this.#lastInLine === done) this.#lastInLine = undefined
    })
    return done
  }

  readonly #readFailed = (error: unknown): void => {
    // An outage has its own log line.
    if (error instanceof NotSentError) this.#failedReads = 0
    else if (++this.#failedReads === FAILED_READS_TO_WARN) {
      this.#listener.warn(`the overrides cannot be read, so changes to them do not apply here: ${messageOf(error)}`)
    }
    // Nothing is pruned without a read, but waiters still have to hear that an override has ended.
    if (this.replica.hasEnded) this.#listener.changed()
  }
}
