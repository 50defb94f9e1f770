// What the manual lets the checks assume about time: how long things take, and when a fault excuses them.

/** A bucket on a shared store books turns this far ahead at most. */
export const BOOKING_MS = 250
/** Within this, other processes follow an override, and forget a refusal that they remembered. */
export const SPREAD_MS = 1000
/** A store that still answers is busy and not down, for this many times `timeout`. */
export const BUSY_TIMEOUTS = 10
/** After a fault, a probe finds the store, and the unsynced charges reach it. */
const RECOVERY_MS = 1000

export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0)
export const overlaps = (span, from, to) => span.from <= to && span.to >= from

const throughFreeze = (end, { fault, from, to }) => fault.step === 'freeze' && from <= end ? Math.max(end, to) : end

export class Timing {
  #troubles
  /** The troubles in which a call may fail. */
  #outages

  constructor ({ store, hasOwnStore, latenciesMs, timeout }, faults) {
    this.isShared = store !== 'memory'
    const shards = (store === 'cluster' ? 2 : 1) + (hasOwnStore ? 1 : 0)
    /** The longest that one decision takes. On each shard it may wait for another, and load a script. */
    this.decisionMs = this.isShared ? 2 * Math.max(...latenciesMs) * 3 * shards + 2 : 0
    this.faults = faults.map(fault => ({ ...fault, from: fault.at, to: fault.at + fault.forMs }))
    const recoveryMs = this.isShared ? RECOVERY_MS + timeout + this.decisionMs : 0
    this.#troubles = this.faults.filter(({ forMs }) => forMs > 0)
      .map(fault => ({ fault, from: fault.from - this.decisionMs, to: fault.to + recoveryMs }))

    const ofLinks = this.#troubles.filter(({ fault }) => fault.node !== undefined)
    const isHarmless = ({ step, forMs }) => step === 'busy'
      ? forMs + this.decisionMs < BUSY_TIMEOUTS * timeout
      : (step === 'stall' || step === 'late replies') && forMs + 2 * Math.max(...latenciesMs) + 2 < timeout
    this.#outages = ofLinks.filter(trouble => !isHarmless(trouble.fault) || !this.#isAlone(trouble, ofLinks))
      // A frozen process recovers only afterwards.
      .map(outage => ({ ...outage, to: this.#troubles.reduce(throughFreeze, outage.to) }))
    /** On any store, a process goes by its wall clock for how long a request has waited, and how old a refusal is. */
    this.localStepsMs = sum(this.all('clock step'), ({ byMs }) => Math.abs(byMs))
    /** The memory store and the fallback go by the wall clock, so each of its steps may stretch or shrink a span. */
    this.clockStepsMs = this.isShared && this.#troubles.length === 0 ? 0 : this.localStepsMs
    /** By how much lib's clocks may differ from the log's. A store's counts whole milliseconds. */
    this.slackMs = this.clockStepsMs + (this.isShared ? 1 : 0)
  }

  all (step) {
    return this.faults.filter(fault => fault.step === step)
  }

  /** The faults with no other near, throughout which a process that falls back hears nothing from the store. */
  get loneOutages () {
    return this.#outages.filter(outage => outage.fault.step !== 'busy' && this.#isAlone(outage, this.#troubles))
      .map(({ fault }) => fault.step === 'stragglers' ? { ...fault, to: (fault.from + fault.to) / 2 } : fault)
  }

  /** Whether a fault, or the recovery from one, touches the span. */
  isTroubled (from, to = from) {
    return this.#troubles.some(trouble => overlaps(trouble, from, to))
  }

  /** Whether the process may have been without the store in the span. A freeze, a short stall or a busy store is no outage. */
  mayFallBack (process, from, to = from) {
    return this.#outages.some(outage => (outage.fault.process ?? process) === process && overlaps(outage, from, to))
  }

  /** When the store has surely heard of something that a process did at `time`. */
  heardBy (time) {
    return this.#troubles.reduce((by, trouble) => overlaps(trouble, time, by) ? Math.max(by, trouble.to) : by, time + this.decisionMs)
  }

  /** Since when a process may have heard nothing from the store, at `time`. */
  deafSince (time) {
    return this.#troubles.reduceRight((since, trouble) => overlaps(trouble, since, time) ? Math.min(since, trouble.from) : since, time)
  }

  /** When every process surely goes by a call that returned at `time`. */
  knownBy (time) {
    return this.isShared ? this.heardBy(this.heardBy(time) + SPREAD_MS) : time
  }

  #isAlone (trouble, troubles) {
    return troubles.every(other => other.fault === trouble.fault || !overlaps(other, trouble.fault.from, trouble.fault.to))
  }
}
