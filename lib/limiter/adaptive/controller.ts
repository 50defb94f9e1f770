// A backend serves so many calls at once, and the rest wait in its own queue. Up to that point a call takes the same
// time, the baseline, whatever the limit. Beyond it the time grows in step with the limit. So the controller raises
// the limit until the time grows, and holds it a little beyond. Since the baseline changes too, it measures that
// again and again in a probe: a short spell at a lower limit.
//
// Processes that share a backend cannot empty its queue alone. Each would take the others' load for the baseline, and
// they would outbid one another. So probes are scheduled by the time of day, at which all of them step back together,
// and no other probe may raise the baseline.
import { pooled, type Estimate, type Sample } from './sample.ts'
import { Sampler } from './sampler.ts'

const FIRST_LIMIT = 10
/** Without overload, the limit is this many times the most slots that were in use, so that traffic can double. */
const HEADROOM = 2.5
/** The first rise of a limit that has been held. It doubles while the time stays flat. */
const FIRST_STEP = 0.15
const LAST_STEP = 0.3
/** A limit that is held moves this part of the way to its target, since one sample is noisy. */
const GAIN = 0.6

/** Times the baseline, what counts as no queue, and as overload in each case. */
const SLOWDOWN = { flat: 1.12, whileGrowing: 1.3, whileHolding: 1.7, belowLimit: 2 }
/** In standard errors. */
const [LIKELY, SIGNIFICANT, CERTAIN] = [1, 2, 3]

const PROBE_EVERY_MS = 8000
/** The part of the backend's capacity that a probe leaves in use. */
const DEPTH = { usual: 0.8, unconfirmed: 0.65, doubted: 0.45 }
/** Under a queue the time falls in step with the slots. It counts as falling from this power of their ratio. */
const FALLING = 0.35

const MIN_CALLS = 8
const SAMPLE_MS = { least: 100, preciseProbe: 400, usual: 1000 }
/** A sample with this standard error needs no more calls. */
const PRECISE = 0.04
/** A baseline of so many calls takes in no more, or it would drift up with a slow overload. */
const SETTLED_CALLS = 1000
/** With fewer slots in use, slowness is hardly this process's doing. */
const FEW_SLOTS = 5

/** Slots in use, and the time for which they were held. Their ratio is the throughput. */
interface Load {
  readonly slots: number
  readonly ms: number
}

/**
 * - `open`: no queue has shown, and the limit keeps ahead of the traffic.
 * - `holding`: the limit is kept where the backend has a short queue.
 * - `probing`: the limit is lowered, to measure the baseline.
 * - `doubting`: calls are slow and a cut has not helped, or none was tried. The next scheduled probe will tell why.
 */
type State =
  | { readonly name: 'open' }
  | { readonly name: 'holding', readonly load: Load, readonly step: number }
  | { readonly name: 'doubting', readonly load: Load }
  | Probing

interface Probing {
  readonly name: 'probing'
  readonly isScheduled: boolean
  readonly limitBefore: number
  /** With the highest throughput, of the load before the probe and those during it. */
  readonly best: Load
  readonly previous: Load
}

/** Learns the limit of one key. Time is an argument: there is no clock or timer here. */
export class Controller {
  max = Infinity
  readonly #min: number
  readonly #sampler = new Sampler()
  #state: State = { name: 'open' }
  /** Not a whole number, so that small moves add up. */
  #limit: number
  #announced: number
  /** The last one under which there was no overload. */
  #goodLimit: number
  /** After a probe that was not scheduled, or that changed the baseline: the limit rises no higher until the next. */
  #cap = Infinity
  #baseline: Estimate | undefined
  /** A scheduled probe has found the baseline as expected. */
  #isConfirmed = false
  #lastFinishedAt = 0
  #turnoverMs = 0
  /** Held by calls that have outlasted a whole sample, such as streams. A cut to these would stop all else. */
  #lingeringSlots = 0

  constructor (min: number) {
    this.#min = min
    this.#limit = this.#goodLimit = this.#announced = Math.max(min, FIRST_LIMIT)
  }

  get limit (): number {
    return Math.min(this.max, Math.round(this.#limit))
  }

  started (cost: number, now: number): void {
    this.#sampler.started(cost, now)
  }

  /** A request was refused, or had to wait. */
  limited (now: number): void {
    const { sample, slots, lastEventAt } = this.#sampler
    sample.wasLimited = true
    // Only calls that finish move the limit. If streams have taken every slot, one more lets it go on.
    const isStalled = Math.abs(now - lastEventAt) > Math.max(SAMPLE_MS.usual, 10 * (this.#baseline?.ms ?? 0))
    if (isStalled) this.#limit = Math.max(this.#limit, slots + 1)
  }

  /** Gives the limit, if it has changed since it was last given. */
  finished (cost: number, heldMs: number, failed: boolean, now: number): number | undefined {
    const { sample } = this.#sampler
    // One call that hung for an hour must not hide all the others.
    this.#sampler.finished(cost, heldMs, failed, now, Math.max(SAMPLE_MS.usual, 50 * (this.#baseline?.ms ?? Infinity)))
    const load = this.#isNewPeriod(now) ? this.#loadToProbe(sample) : undefined
    this.#lastFinishedAt = now
    if (load !== undefined) {
      this.#moveTo(this.#beginScheduledProbe(load))
    } else if (this.#isEnough(sample)) {
      this.#lingeringSlots = this.#sampler.olderSlots
      this.#turnoverMs = sample.turnoverMs
      this.#moveTo(this.#nextLimit(sample))
    }
    return this.limit === Math.min(this.max, this.#announced) ? undefined : (this.#announced = this.limit)
  }

  #moveTo (limit: number): void {
    const before = this.limit
    const floor = Math.max(this.#min, Math.min(before, this.#lingeringSlots + 1))
    this.#limit = Math.max(floor, Math.min(limit, this.#cap, this.max))
    const changesLoad = this.limit < before || (this.limit > before && this.#sampler.sample.wasLimited)
    this.#sampler.restart(this.limit, changesLoad ? this.#turnoverMs : 0)
  }

  /** For slow calls the period doubles, so that probes take a small part of it and still fall together. */
  #isNewPeriod (now: number): boolean {
    let periodMs = PROBE_EVERY_MS
    while (periodMs < 8 * (this.#baseline?.ms ?? 0)) periodMs *= 2
    return Math.floor(now / periodMs) !== Math.floor(this.#lastFinishedAt / periodMs)
  }

  /** `undefined` where a probe is of no use: the limit holds nobody back, or is on its way up. */
  #loadToProbe (sample: Sample): Load | undefined {
    const state = this.#state
    if (state.name !== 'doubting' && (state.name !== 'holding' || !sample.wasLimited)) return undefined
    const load = sample.successes >= Math.max(MIN_CALLS, sample.slots) ? sample : state.load
    const isRising = state.name === 'holding' && this.#isConfirmed && this.#canRise && this.#isFlat(load)
    return isRising ? undefined : load
  }

  /** Whether the limit held the traffic back for much of the sample, and not only in a burst. */
  #isFull (sample: Sample): boolean {
    return sample.wasLimited && sample.slots >= this.limit / 2
  }

  #isEnough (sample: Sample): boolean {
    const { successes, failures, slots } = sample
    const { elapsedMs } = this.#sampler
    if (successes < MIN_CALLS && failures < 2 * MIN_CALLS) return false
    if (elapsedMs < SAMPLE_MS.least || successes + failures < slots) return false
    if (!this.#isFull(sample)) return elapsedMs >= Math.max(SAMPLE_MS.usual, 2 * sample.turnoverMs)

    const state = this.#state
    if (state.name === 'open' || successes < MIN_CALLS) return true
    const error = sample.errorOf(sample)
    if (state.name === 'probing') {
      return elapsedMs >= (error <= PRECISE ? SAMPLE_MS.preciseProbe : Math.max(SAMPLE_MS.usual, sample.turnoverMs))
    }
    const errorsOverTarget = Math.log(slots / this.#targetFor(sample)) / error
    if (state.name === 'holding' && state.step > FIRST_STEP && errorsOverTarget < -LIKELY) return true
    return successes >= 2 * slots && (error <= PRECISE || Math.abs(errorsOverTarget) > 2.5)
  }

  #nextLimit (sample: Sample): number {
    const state = this.#state
    if (sample.successes === 0) return this.#isFull(sample) ? this.limit / 2 : this.#limit
    if (state.name === 'probing') return this.#afterProbe(sample, state)
    if (this.#baseline === undefined || this.#replaces(sample, this.#baseline)) this.#baseline = sample
    return this.#isFull(sample) ? this.#atLimit(sample, this.#baseline) : this.#belowLimit(sample, this.#baseline)
  }

  /**
   * Whether the sample is a better baseline. It is if it is clearly quicker. And a new key may have had no time to see
   * its slow calls: those leave the quick ones as quick as they were, whereas a queue delays every call.
   */
  #replaces (sample: Sample, baseline: Estimate): boolean {
    if (sample.errorsAbove(baseline, 0.9) < -CERTAIN) return true
    return (this.#sampler.leastDelayMs ?? Infinity) < (sample.ms - baseline.ms) / 4
  }

  /** Clients that wait for each answer can overload a backend without ever reaching the limit. */
  #belowLimit (sample: Sample, baseline: Estimate): number {
    if (sample.errorsAbove(baseline, SLOWDOWN.belowLimit) > CERTAIN) {
      if (sample.slots >= FEW_SLOTS) return this.#doubt(sample, this.#limit)
      this.#baseline = sample
    }
    this.#goodLimit = this.#limit
    if (this.#state.name === 'holding' && sample.errorsAbove(baseline) > CERTAIN) return this.#limit
    this.#cap = Infinity
    return this.#open(sample, CERTAIN)
  }

  #atLimit (sample: Sample, baseline: Estimate): number {
    const state = this.#state
    const errors = sample.errorsAbove(baseline, state.name === 'open' ? SLOWDOWN.whileGrowing : SLOWDOWN.whileHolding)
    if (state.name === 'doubting' && errors > -LIKELY) return this.#doubt(sample, this.#limit)
    if (errors > LIKELY) return this.#probe(sample, DEPTH.usual * this.#capacityAt(sample), false)
    this.#goodLimit = this.#limit
    if (state.name === 'open' && this.#canRise) return this.#open(sample, LIKELY)
    if (state.name === 'holding' && this.#canRise && this.#isFlat(sample)) {
      if (state.step > LAST_STEP) return this.#open(sample, LIKELY)
      return this.#hold(sample, this.#limit + Math.max(1, this.#limit * state.step), 2 * state.step)
    }
    if (this.#isFlat(sample)) return this.#hold(sample, this.#limit)
    return this.#hold(sample, this.#limit + GAIN * (this.#targetFor(sample) - this.#limit))
  }

  /** A young baseline takes in the sample, unless that is slower by `errors`. */
  #open (sample: Sample, errors: number): number {
    const baseline = this.#baseline!
    if (baseline !== sample && baseline.successes < SETTLED_CALLS && sample.errorsAbove(baseline) < errors) {
      this.#baseline = pooled(sample, baseline)
    }
    this.#state = { name: 'open' }
    return Math.max(this.#limit, HEADROOM * sample.peakSlots)
  }

  #hold (load: Load, limit: number, step = FIRST_STEP): number {
    this.#state = { name: 'holding', load, step }
    return limit
  }

  #doubt (load: Load, limit: number): number {
    this.#state = { name: 'doubting', load }
    return limit
  }

  #beginScheduledProbe (load: Load): number {
    if (this.#state.name === 'doubting') return this.#probe(load, DEPTH.doubted * load.slots, true)
    return this.#probe(load, (this.#isConfirmed ? DEPTH.usual : DEPTH.unconfirmed) * this.#capacityAt(load), true)
  }

  #probe (load: Load, limit: number, isScheduled: boolean): number {
    this.#state = { name: 'probing', isScheduled, limitBefore: this.#limit, best: load, previous: load }
    return Math.max(limit, load.slots / 4)
  }

  /** The probe goes deeper until the time is the baseline, or has stopped moving. */
  #afterProbe (sample: Sample, probing: Probing): number {
    const { isScheduled, limitBefore } = probing
    const baseline = this.#baseline!
    const best = sample.slots / sample.ms > probing.best.slots / probing.best.ms ? sample : probing.best
    const isSlower = sample.errorsAbove(baseline, 1 + PRECISE) > SIGNIFICANT
    const isExpected = !isSlower && sample.errorsAbove(baseline, 1 - PRECISE) > -1.7
    if (!isExpected && this.limit > this.#min && isMoving(sample, probing, isSlower)) {
      this.#state = { ...probing, best, previous: sample }
      return sample.slots * Math.max(0.3, Math.min(0.6, baseline.ms / sample.ms))
    }
    if (isSlower && !isScheduled) return this.#doubt(probing.best, Math.min(limitBefore, this.#goodLimit))

    this.#baseline = isExpected ? pooled(sample, baseline, 3) : sample
    if (isScheduled || !isExpected) this.#isConfirmed = isExpected
    this.#cap = isScheduled && isExpected ? Infinity : Math.min(this.#cap, limitBefore)
    const limit = Math.min(1.25 * limitBefore, this.#targetFor(best))
    return this.#hold({ slots: limit, ms: best.ms * limit / best.slots }, limit)
  }

  get #canRise (): boolean {
    return this.#limit < Math.min(this.max, this.#cap)
  }

  #isFlat ({ ms }: Load): boolean {
    return ms < this.#baseline!.ms * (SLOWDOWN.flat + this.#benefitOfDoubt)
  }

  /** A baseline that is too low by chance would pin the limit down, so a vague one is taken to be a little higher. */
  get #benefitOfDoubt (): number {
    return Math.min(0.15, this.#sampler.sample.errorOf(this.#baseline!) / 2)
  }

  /** The slots that would give this throughput without a queue, by Little's law. */
  #capacityAt ({ slots, ms }: Load): number {
    return slots * Math.min(1, this.#baseline!.ms / ms)
  }

  /** The root keeps a small pool busy, and evens out the shares of processes. */
  #targetFor (load: Load): number {
    const capacity = this.#capacityAt(load) * (1 + this.#benefitOfDoubt)
    return 1.2 * capacity + 0.3 * Math.sqrt(capacity)
  }
}

/** Whether the time fell with the last cut. If it rose, the backend has changed since the sample before. */
function isMoving (sample: Sample, { previous, isScheduled }: Probing, isSlower: boolean): boolean {
  const change = sample.ms / previous.ms
  const error = sample.errorOf(sample)
  // Slow calls at an ever lower limit make for ever longer samples, so there a fall must be clear.
  const hasFallen = change * (isSlower ? 1 + error : 1) < (sample.slots / previous.slots) ** FALLING
  return hasFallen || (isScheduled && change > 1.2 + SIGNIFICANT * error)
}
