import { Sample } from './sample.ts'

/** For this many calls of a new key, those that are still running count too: the first to finish are the quick ones. */
const EARLY_CALLS = 500

/** Sorts the calls of one key into samples, one for each limit in turn. */
export class Sampler {
  sample = new Sample()
  slots = 0
  /** When a call last started or finished. */
  lastEventAt = -Infinity
  /** The slots of calls that began before the limit was last set. */
  olderSlots = 0
  #calls = 0
  #earlyCallsLeft = EARLY_CALLS
  #limitSetAt = -Infinity
  /** Until then calls tell of the earlier limit, and are left out. The first sample begins when a call finishes. */
  #beginsAt = Infinity
  #olderWeight = 1

  /** How long the sample has run. */
  get elapsedMs (): number {
    return this.lastEventAt - this.#beginsAt
  }

  started (cost: number, now: number): void {
    this.#advance(now)
    this.#calls++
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
    this.#calls--
    this.slots -= cost
    this.#earlyCallsLeft--
  }

  /** Begins the sample of a new limit, after `settleMs`. */
  restart (limit: number, settleMs: number): void {
    this.sample = new Sample(this.sample)
    this.olderSlots = this.slots
    this.#limitSetAt = this.lastEventAt
    this.#beginsAt = this.lastEventAt + settleMs
    // After a cut, the stragglers of many slots would outweigh the calls of the few that are left.
    this.#olderWeight = Math.min(1, limit / this.slots)
    if (limit < this.slots) this.#earlyCallsLeft = 0
  }

  #advance (now: number): void {
    const passedMs = now - this.lastEventAt
    if (passedMs < 0) {
      // The clock has been set back.
      this.#beginsAt += passedMs
      this.#limitSetAt += passedMs
    } else if (this.#earlyCallsLeft > 0 && now > this.#beginsAt) {
      this.sample.runningMs += this.#calls * Math.min(passedMs, now - this.#beginsAt)
    }
    this.lastEventAt = now
  }
}
