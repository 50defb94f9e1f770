// A backend serves so many calls at once, and the rest wait in its own queue. Up to that point a call takes the same
// time, the baseline, whatever the limit. Beyond it the time grows in step with the limit. So the controller raises
// the limit until the time grows, and holds it a little beyond. Since the baseline changes too, it measures that
// again and again in a probe: a short spell at a lower limit.
//
// Processes that share a backend cannot empty its queue alone. Each would take the others' load for the baseline, and
// they would outbid one another. So probes are scheduled by the time of day, at which all of them step back together,
// and no other probe may raise the baseline.
import { Probe, type Load } from './probe.ts'
import { CERTAIN, LIKELY, pooled, PRECISE, type Estimate, type Sample } from './sample.ts'
import { Sampler } from './sampler.ts'

export const firstLimit = (min: number): number => Math.max(min, 10)

/** Without overload, the limit is this many times the most slots that were in use, so that traffic can double. */
const HEADROOM = 2.5
/** The part by which a held limit rises while calls meet no queue. It doubles with each rise in a row. */
const STEP = { first: 0.15, largest: 1.2 }
/** A held limit moves only this part of the way to its target, since one sample is noisy. */
const GAIN = 0.6

/** Multiples of the baseline: below the first there is no queue, and above each of the others there is overload. */
const SLOWDOWN = { noQueue: 1.12, whileGrowing: 1.3, whileHolding: 1.7, belowLimit: 2 }

const PROBE_EVERY_MS = 8000
/** For this part of each period other processes may still be probing, so quick calls do not show spare capacity. */
const PROBING_PART = 3 / 8
/** The part of the backend's capacity that a probe leaves in use. The less sure the baseline, the deeper it cuts. */
const PROBE_DEPTH = { usual: 0.8, unconfirmed: 0.65, undecided: 0.45 }

const MIN_CALLS = 8
const SAMPLE_MS = { least: 100, usual: 1000 }
/** A baseline of so many calls takes in no more, or it would drift up with a slow overload. */
const SETTLED_CALLS = 1000
/** With fewer slots in use, slowness is hardly this process's doing. */
const FEW_SLOTS = 5

/**
 * - `growing`: no queue has shown, and the limit keeps ahead of the traffic.
 * - `holding`: the limit is kept where the backend has a short queue.
 * - `undecided`: calls are slow, from a queue or a slower backend. The next scheduled probe will tell which.
 */
type State = 'growing' | 'holding' | 'undecided' | Probe

/** Learns the limit of one key. Time is an argument: there is no clock or timer here. */
export class Controller {
  max: number
  readonly #min: number
  readonly #sampler = new Sampler()
  #state: State = 'growing'
  /** Not a whole number, so that small moves add up. */
  #limit: number
  #announced: number
  /** The last limit under which there was no overload. */
  #goodLimit: number
  /** Set by a probe that leaves the baseline in doubt, and lifted by a scheduled one that confirms it. */
  #cap = Infinity
  #step = STEP.first
  #baseline: Estimate | undefined
  /** A scheduled probe has found the baseline as expected. */
  #isConfirmed = false
  /** What a scheduled probe starts from, if the sample under way is too small. */
  #lastLoad: Load | undefined
  #lastFinishedAt = 0

  constructor (min: number, max: number) {
    this.#min = min
    this.max = max
    this.#limit = this.#goodLimit = this.#announced = firstLimit(min)
  }

  get limit (): number {
    return Math.min(this.max, Math.round(this.#limit))
  }

  /** Gives the limit, if it has changed since it was last given. */
  takeChange (): number | undefined {
    return this.limit === Math.min(this.max, this.#announced) ? undefined : (this.#announced = this.limit)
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

  finished (cost: number, heldMs: number, failed: boolean, now: number): void {
    const { sample } = this.#sampler
    // One call that hung for an hour must not hide all the others.
    this.#sampler.finished(cost, heldMs, failed, now, Math.max(SAMPLE_MS.usual, 50 * (this.#baseline?.ms ?? Infinity)))
    const isNewPeriod = Math.floor(this.#periodsAt(now)) !== Math.floor(this.#periodsAt(this.#lastFinishedAt))
    this.#lastFinishedAt = now
    if (isNewPeriod && (this.#state === 'undecided' || (this.#state === 'holding' && sample.wasLimited))) {
      this.#moveTo(this.#beginScheduledProbe(sample))
    } else if (this.#isComplete(sample)) {
      this.#sampler.complete()
      this.#moveTo(this.#nextLimit(sample))
    }
  }

  #moveTo (limit: number): void {
    const before = this.limit
    const floor = Math.max(this.#min, Math.min(before, this.#sampler.lingeringSlots + 1))
    this.#limit = Math.max(floor, Math.min(limit, this.#cap, this.max))
    const changesLoad = this.limit < before || (this.limit > before && this.#sampler.sample.wasLimited)
    this.#sampler.restart(this.limit, changesLoad)
  }

  /** For slow calls the period doubles, so that probes take a small part of it and still fall together. */
  #periodsAt (time: number): number {
    let periodMs = PROBE_EVERY_MS
    while (periodMs < 8 * (this.#baseline?.ms ?? 0)) periodMs *= 2
    return time / periodMs
  }

  /** Whether the limit held the traffic back for much of the sample, and not only in a burst. */
  #isAtLimit (sample: Sample): boolean {
    return sample.wasLimited && sample.slots >= this.limit / 2
  }

  #isComplete (sample: Sample): boolean {
    const { successes, failures, slots } = sample
    const { elapsedMs } = this.#sampler
    if (successes < MIN_CALLS && failures < 2 * MIN_CALLS) return false
    if (elapsedMs < SAMPLE_MS.least || successes + failures < slots) return false
    if (!this.#isAtLimit(sample)) return elapsedMs >= Math.max(SAMPLE_MS.usual, 2 * sample.turnoverMs)
    if (this.#state === 'growing' || successes < MIN_CALLS) return true
    if (this.#state instanceof Probe) return elapsedMs >= Math.max(SAMPLE_MS.usual, sample.turnoverMs)

    // A held limit waits for a precise sample, unless a rough one already shows that it is far off.
    const error = sample.errorOf(sample)
    const isFarOff = Math.abs(Math.log(slots / this.#targetFor(sample))) > 2.5 * error
    return successes >= 2 * slots && (error <= PRECISE || isFarOff)
  }

  #nextLimit (sample: Sample): number {
    if (sample.successes === 0) return this.#isAtLimit(sample) ? this.limit / 2 : this.#limit
    if (this.#state instanceof Probe) return this.#afterProbe(sample, this.#state)
    this.#lastLoad = sample
    this.#baseline = this.#baselineAfter(sample)
    return this.#isAtLimit(sample) ? this.#atLimit(sample, this.#baseline) : this.#belowLimit(sample, this.#baseline)
  }

  /** Outside a probe, a sample replaces the baseline only if it is clearly quicker, or the first calls misled. */
  #baselineAfter (sample: Sample): Estimate {
    const baseline = this.#baseline
    const { firstCalls } = this.#sampler
    if (baseline === undefined) return { ms: Math.max(sample.ms, firstCalls?.ms ?? 0), successes: sample.successes }
    const isQuicker = sample.errorsAbove(baseline, 0.9) < -CERTAIN
    return isQuicker || firstCalls?.isMixOfCalls(sample.ms - baseline.ms) ? sample : baseline
  }

  /** Clients that wait for each answer can overload a backend without ever reaching the limit. */
  #belowLimit (sample: Sample, baseline: Estimate): number {
    if (sample.errorsAbove(baseline, SLOWDOWN.belowLimit) > CERTAIN) {
      if (sample.slots >= FEW_SLOTS) return this.#enter('undecided', this.#limit)
      this.#baseline = sample
    }
    this.#goodLimit = this.#limit
    if (this.#state === 'holding' && sample.errorsAbove(baseline) > CERTAIN) return this.#limit
    this.#cap = Infinity
    return this.#grow(sample, CERTAIN)
  }

  #atLimit (sample: Sample, baseline: Estimate): number {
    const state = this.#state
    const hasQueue = sample.ms >= baseline.ms * (SLOWDOWN.noQueue + this.#benefitOfDoubt)
    if (hasQueue) this.#step = STEP.first
    const overload = sample.errorsAbove(baseline, state === 'growing' ? SLOWDOWN.whileGrowing : SLOWDOWN.whileHolding)
    if (state === 'undecided' && overload > -LIKELY) return this.#limit
    if (overload > LIKELY) return this.#beginProbe(sample, PROBE_DEPTH.usual * this.#capacityAt(sample), false)

    this.#goodLimit = this.#limit
    const canRise = this.#limit < Math.min(this.max, this.#cap)
    if (state === 'growing' && canRise) return this.#grow(sample, LIKELY)
    if (hasQueue) return this.#enter('holding', this.#limit + GAIN * (this.#targetFor(sample) - this.#limit))
    const mayRise = state === 'holding' && canRise && this.#periodsAt(this.#lastFinishedAt) % 1 > PROBING_PART
    if (!mayRise) return this.#enter('holding', this.#limit)
    const rise = Math.max(1, this.#limit * this.#step)
    this.#step = Math.min(STEP.largest, 2 * this.#step)
    return this.#limit + rise
  }

  /** A young baseline takes in the sample, unless that is slower by `errors`. */
  #grow (sample: Sample, errors: number): number {
    const baseline = this.#baseline!
    if (baseline !== sample && baseline.successes < SETTLED_CALLS && sample.errorsAbove(baseline) < errors) {
      this.#baseline = pooled(sample, baseline)
    }
    return this.#enter('growing', Math.max(this.#limit, HEADROOM * sample.peakSlots))
  }

  #enter (state: State, limit: number): number {
    this.#state = state
    return limit
  }

  #beginScheduledProbe (sample: Sample): number {
    const load = sample.successes >= Math.max(MIN_CALLS, sample.slots) ? sample : this.#lastLoad!
    if (this.#state === 'undecided') return this.#beginProbe(load, PROBE_DEPTH.undecided * load.slots, true)
    const depth = this.#isConfirmed ? PROBE_DEPTH.usual : PROBE_DEPTH.unconfirmed
    return this.#beginProbe(load, depth * this.#capacityAt(load), true)
  }

  #beginProbe (load: Load, limit: number, isScheduled: boolean): number {
    return this.#enter(new Probe(load, this.#limit, isScheduled), Math.max(limit, load.slots / 4))
  }

  #afterProbe (sample: Sample, probe: Probe): number {
    const { isScheduled, limitBefore, loadBefore } = probe
    const baseline = this.#baseline!
    const { finding, deeperLimit } = probe.judge(sample, baseline)
    if (deeperLimit !== undefined && this.limit > this.#min) return deeperLimit
    if (finding === 'slower' && !isScheduled) return this.#enter('undecided', Math.min(limitBefore, this.#goodLimit))

    const isExpected = finding === 'expected'
    this.#baseline = isExpected ? pooled(sample, baseline, 3) : sample
    if (isScheduled || !isExpected) this.#isConfirmed = isExpected
    this.#cap = isScheduled && isExpected ? Infinity : Math.min(this.#cap, limitBefore)
    const limit = Math.min(1.25 * limitBefore, this.#targetFor(loadBefore))
    this.#lastLoad = { slots: limit, ms: loadBefore.ms * limit / loadBefore.slots }
    return this.#enter('holding', limit)
  }

  /** A baseline that is too low by chance would pin the limit down, so a vague one is taken to be a little higher. */
  get #benefitOfDoubt (): number {
    return Math.min(0.15, this.#sampler.sample.errorOf(this.#baseline!) / 2)
  }

  /** The slots that would give this throughput without a queue, by Little's law. */
  #capacityAt ({ slots, ms }: Load): number {
    return slots * Math.min(1, this.#baseline!.ms / ms)
  }

  /** A fifth above the capacity. The square root keeps a small pool busy, and evens out the shares of processes. */
  #targetFor (load: Load): number {
    const capacity = this.#capacityAt(load) * (1 + this.#benefitOfDoubt)
    return 1.2 * capacity + 0.3 * Math.sqrt(capacity)
  }
}
