import { FirstCalls } from './first-calls.ts'
import { Sample } from './sample.ts'

/** A key is new for this many calls, or until its limit is first cut. */
const FIRST_CALLS = 1000

/** Sorts the calls of one key into samples, one for each limit in turn. */
export class Sampler {
  sample = new Sample()
  /** Kept only while the key is new. */
  firstCalls: FirstCalls | undefined = new FirstCalls()
  slots = 0
  /** Held by calls that outlasted the last complete sample, such as streams. A cut to these would stop all else. */
  lingeringSlots = 0
  /** When a call last started or finished. */
  lastEventAt = -Infinity
  #limitSetAt = -Infinity
  /** Until then calls tell of the earlier limit, and are left out. The first sample begins when a call finishes. */
  #beginsAt = Infinity
  #turnoverMs = 0
  /** The slots of calls that began before the limit was last set, and what each counts for in the sample. */
  #olderSlots = 0
  #olderWeight = 1

  /** How long the sample has run. */
  get elapsedMs (): number {
    return this.lastEventAt - this.#beginsAt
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
    if (isOlder) this.#olderSlots -= cost
    this.slots -= cost
    if (!failed) this.firstCalls?.succeeded(cost, heldMs)
    if (this.firstCalls?.count === FIRST_CALLS) this.firstCalls = undefined
  }

  /** The sample has enough calls. One that a probe cuts short does not get here. */
  complete (): void {
    this.lingeringSlots = this.#olderSlots
    this.#turnoverMs = this.sample.turnoverMs
  }

  /** Begins the sample of a new limit. If that changes the load, it begins once the slots hold other calls. */
  restart (limit: number, changesLoad: boolean): void {
    this.sample = new Sample(this.sample)
    this.#olderSlots = this.slots
    this.#limitSetAt = this.lastEventAt
    this.#beginsAt = this.lastEventAt + (changesLoad ? this.#turnoverMs : 0)
    // After a cut, the stragglers of many slots would outweigh the calls of the few that are left.
    this.#olderWeight = Math.min(1, limit / this.slots)
    if (limit < this.slots) this.firstCalls = undefined
  }

  /** A clock that is set back must not put off the sample. */
  #advance (now: number): void {
    this.firstCalls?.held(this.slots, Math.max(0, now - this.lastEventAt))
    const setBackMs = Math.max(0, this.lastEventAt - now)
    this.#beginsAt -= setBackMs
    this.#limitSetAt -= setBackMs
    this.lastEventAt = now
  }
}
