import { Sample } from './sample.ts'

/** A key is new for this many calls, or until its limit is first cut. */
const EARLY_CALLS = 1000
const LATEST_CALLS = 16

/** Sorts the calls of one key into samples, one for each limit in turn. */
export class Sampler {
  sample = new Sample()
  slots = 0
  /** The slots of calls that began before the limit was last set. */
  olderSlots = 0
  /** When a call last started or finished. */
  lastEventAt = -Infinity
  #limitSetAt = -Infinity
  /** Until then calls tell of the earlier limit, and are left out. The first sample begins when a call finishes. */
  #beginsAt = Infinity
  #olderWeight = 1
  /** While the key is new: how many calls have succeeded, the quickest of all, and the times of the latest. */
  #early: { calls: number, quickestMs: number, latestMs: number[] } | undefined =
    { calls: 0, quickestMs: Infinity, latestMs: [] }

  /** How long the sample has run. */
  get elapsedMs (): number {
    return this.lastEventAt - this.#beginsAt
  }

  /** By how much even the quickest of the latest calls was delayed. Known only while the key is new. */
  get leastDelayMs (): number | undefined {
    return this.#early && Math.min(...this.#early.latestMs) - this.#early.quickestMs
  }

  started (cost: number, now: number): void {
    this.#advance(now)
    this.slots += cost
  }

  /** The call counts as no longer than `longestMs`. */
  finished (cost: number, heldMs: number, failed: boolean, now: number, longestMs: number): void {
    this.#advance(now)
    if (this.#beginsAt === Infinity) this.#beginsAt = now
    const isOlder = now - heldMs < this.#limitSetAt
    const weight = isOlder ? this.#olderWeight : 1
    if (now >= this.#beginsAt) this.sample.add(Math.min(heldMs, longestMs), failed, this.slots, weight)
    if (isOlder) this.olderSlots -= cost
    this.slots -= cost

    const early = this.#early
    if (early === undefined || failed) return
    early.quickestMs = Math.min(early.quickestMs, heldMs)
    early.latestMs[early.calls++ % LATEST_CALLS] = heldMs
    if (early.calls === EARLY_CALLS) this.#early = undefined
  }

  /** Begins the sample of a new limit, after `settleMs`. */
  restart (limit: number, settleMs: number): void {
    this.sample = new Sample(this.sample)
    this.olderSlots = this.slots
    this.#limitSetAt = this.lastEventAt
    this.#beginsAt = this.lastEventAt + settleMs
    // After a cut, the stragglers of many slots would outweigh the calls of the few that are left.
    this.#olderWeight = Math.min(1, limit / this.slots)
    if (limit < this.slots) this.#early = undefined
  }

  /** A clock that is set back must not put off the sample. */
  #advance (now: number): void {
    const setBackMs = Math.max(0, this.lastEventAt - now)
    this.#beginsAt -= setBackMs
    this.#limitSetAt -= setBackMs
    this.lastEventAt = now
  }
}
