// What the manual lets the checks assume about time: how long things take, and when a fault excuses them.

/** A bucket on a shared store books turns this far ahead at most. */
export const BOOKING_MS = 250
/** Within this, other processes follow an override, and forget a refusal that they remembered. */
export const SPREAD_MS = 1000
/** After a fault, a probe finds the store and the debts are paid. */
const RECOVERY_MS = 1000

export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0)
export const overlaps = (span, from, to) => span.from <= to && span.to >= from

export class Timing {
  #troubles

  constructor ({ store, latenciesMs, timeout }, log) {
    this.isShared = store !== 'memory'
    /** The longest that one decision takes. It may wait for another, load a script, or visit several masters. */
    this.decisionMs = this.isShared ? 2 * Math.max(...latenciesMs) * (store === 'cluster' ? 6 : 3) + 2 : 0
    this.faults = log.filter(({ type }) => type === 'fault').map(fault => ({ ...fault, from: fault.at, to: fault.at + fault.forMs }))
    const recoveryMs = this.isShared ? RECOVERY_MS + timeout + this.decisionMs : 0
    this.#troubles = this.faults.filter(({ forMs }) => forMs > 0)
      .map(({ from, to }) => ({ from: from - this.decisionMs, to: to + recoveryMs }))
    /** The memory store and the fallback go by the wall clock, so each of its steps may stretch or shrink a span. */
    this.clockStepsMs = this.isShared && this.#troubles.length === 0 ? 0 : sum(this.all('clock step'), ({ byMs }) => Math.abs(byMs))
  }

  all (step) {
    return this.faults.filter(fault => fault.step === step)
  }

  /** The faults with no other near, throughout which a process that falls back hears nothing from the store. */
  get loneOutages () {
    const faults = this.faults.filter(({ forMs }) => forMs > 0)
    return faults.filter(({ node }, nth) => node !== undefined &&
      this.#troubles.every((other, number) => number === nth || !overlaps(other, faults[nth].from, faults[nth].to)))
  }

  /** Whether a fault, or the recovery from one, touches the span. */
  isTroubled (from, to = from) {
    return this.#troubles.some(trouble => overlaps(trouble, from, to))
  }

  /** When the store has surely heard of something that a process did at `time`. */
  heardBy (time) {
    return this.#troubles.reduce((by, trouble) => overlaps(trouble, time, by) ? Math.max(by, trouble.to) : by, time + this.decisionMs)
  }

  /** When every process surely goes by a call that returned at `time`. */
  knownBy (time) {
    return this.isShared ? this.heardBy(this.heardBy(time) + SPREAD_MS) : time
  }
}
