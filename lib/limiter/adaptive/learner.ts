import type { AdaptReason } from '../../../types/limiter.ts'
import { afterSample, atNewPeriod, FIRST_STATE, REOPEN, type Change } from './controller.ts'
import { Sample, type Call } from './sample.ts'

const PERIOD_MS = 8000
/** An open limit is in no hurry, and takes longer samples so as not to mistake a moment for overload. */
const OPEN_SAMPLE_MS = 1000
const SAMPLE_MS = 300

type OnChange = (limit: number, reason: AdaptReason) => void

/** Learns the limit of one key: it takes samples, and applies the controller's changes. Time is an argument. */
export class Learner {
  readonly #min
  readonly #onChange
  #max
  #state = FIRST_STATE
  #sample
  #slots = 0
  #finishedAt = 0
  /** When a call last finished under a limit that was open, or that held requests back. */
  #neededAt = 0

  constructor (min: number, max: number, onChange: OnChange) {
    this.#min = min
    this.#onChange = onChange
    this.#max = max
    // The first sample is as short as can be, since a flood may be filling the backend's queue already.
    this.#sample = new Sample(max, 0, 0)
  }

  get limit (): number {
    return Math.min(this.#max, Math.round(this.#state.limit))
  }

  /** A limit opens if it has not been needed for a period, or if calls that never end hold all of its slots. */
  limitAt (now: number, max: number): number {
    this.#max = max
    if (this.#state.phase !== 'open' && now - this.#neededAt > this.#periodMs) this.#apply(REOPEN)
    return this.limit
  }

  started (cost: number, now: number): Call {
    this.#slots += cost
    return this.#sample.started(cost, this.#slots, now)
  }

  /** A request was refused, or had to wait. */
  limited (): void {
    this.#sample.wasLimited = true
  }

  finished (call: Call, failed: boolean, now: number): void {
    const sample = this.#sample
    const isComplete = sample.finished(call, failed, this.#slots, now)
    this.#slots -= call.cost
    // Periods follow the time of day, so they begin together in all processes.
    const isNewPeriod = now % this.#periodMs < now - this.#finishedAt
    this.#finishedAt = now
    if (this.#state.phase === 'open' || sample.wasLimited) this.#neededAt = now

    if (this.#state.phase === 'down' && !failed) this.#apply(REOPEN)
    else if (isComplete) this.#apply({ last: sample, ...afterSample(this.#state, sample) })
    const change = isNewPeriod && atNewPeriod(this.#state, this.#slots)
    if (change) this.#apply(change)
  }

  /** It doubles for slow calls, so that a probe takes a small part of it. */
  get #periodMs (): number {
    let periodMs = PERIOD_MS
    while (periodMs < 15 * this.#state.baseline.ms) periodMs *= 2
    return periodMs
  }

  #apply (change: Change): void {
    // Before `max` caps it, or a limit that opens under a lowered `max` would seem unchanged.
    const before = Math.round(this.#state.limit)
    const state = { ...this.#state, ...change }
    const limit = Math.max(this.#min, state.limit)
    const isOpen = Math.round(limit) >= this.#max
    this.#state = { ...state, limit, ...isOpen && REOPEN }
    this.#sample = new Sample(this.limit, this.#slots, isOpen ? OPEN_SAMPLE_MS : SAMPLE_MS)
    if (Math.round(this.#state.limit) !== before) this.#onChange(this.limit, this.#state.reason)
  }
}
