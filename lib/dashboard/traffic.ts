// What this process has decided, kept from the limiter's events. Its size depends on the policies, never on the keys.
import type { History, Outcome, PolicyDetails, PolicySummary, Refusal } from '../../types/dashboard.ts'
import type { LimiterEvents, PolicyInfo } from '../../types/limiter.ts'
import { Demand } from './demand.ts'
import type { AnyLimiter } from './keys.ts'
import { byOutcome, decisionsIn, sum } from './outcomes.ts'

const STEP_MS = 10_000
const STEPS = 360
const TREND_PARTS = 24
const REFUSALS_KEPT = 20

type Events = LimiterEvents<unknown>

/** One policy's last hour, and its demand. */
class Tally {
  /** The running step comes first. */
  readonly counts = byOutcome(() => new Uint32Array(STEPS))
  demand = new Demand()
  #step = 0

  moveTo (step: number): this {
    const passed = step - this.#step
    if (passed > 0) for (const counts of Object.values(this.counts)) counts.copyWithin(passed, 0).fill(0, 0, passed)
    this.#step = step
    return this
  }
}

/** It listens for as long as the limiter lives. */
export class Traffic {
  readonly #startedAt = Date.now()
  readonly #tallies = new Map<string, Tally>()
  /** By key, the oldest first. */
  readonly #refusals = new Map<string, Refusal>()
  #step = 0

  constructor (limiter: AnyLimiter) {
    limiter
      .on('allowed', event => this.#count(event.policy, 'admitted').addAdmitted(event))
      .on('rejected', event => this.#rejected(event))
      .on('queued', event => this.#count(event.policy, 'queued'))
  }

  /** Of these policies together. */
  history (policies: Iterable<string> = this.#tallies.keys()): History {
    const step = this.#currentStep()
    const tallies = [...policies].flatMap(policy => this.#tallies.get(policy)?.moveTo(step) ?? [])
    const length = Math.min(STEPS, step + 1)
    const counts = byOutcome(outcome => {
      const totals = new Array<number>(length).fill(0)
      for (const tally of tallies) for (let age = 0; age < length; age++) totals[age] += tally.counts[outcome][age]
      return totals.reverse()
    })
    return { from: this.#startedAt + (step + 1 - length) * STEP_MS, now: Date.now(), stepMs: STEP_MS, ...counts }
  }

  summaryOf (policy: string): Pick<PolicySummary, 'lastHour' | 'trend'> {
    const history = this.history([policy])
    const between = (start?: number, end?: number) => byOutcome(outcome => sum(history[outcome].slice(start, end)))
    // Whole parts only, and without the running step, since a short part would look like a drop in traffic.
    const finished = history.admitted.length - 1
    const width = Math.max(1, Math.ceil(finished / TREND_PARTS))
    const trend = []
    for (let end = finished; end >= width; end -= width) trend.unshift(decisionsIn(between(end - width, end)))
    return { lastHour: between(), trend }
  }

  detailsOf (policy: PolicyInfo): PolicyDetails {
    return { history: this.history([policy.name]), curve: this.#tallyOf(policy.name).demand.curveFor(policy) }
  }

  restartCurve ({ name }: PolicyInfo): void {
    this.#tallyOf(name).demand = new Demand()
  }

  /** The latest first. */
  refusals (): Refusal[] {
    return [...this.#refusals.values()].reverse()
  }

  #rejected (event: Events['rejected']): void {
    const { policy, key, reason, dryRun } = event
    this.#count(policy, dryRun ? 'wouldRefuse' : 'refused').addRefused(event)
    this.#refusals.delete(key)
    this.#refusals.set(key, { policy, key, reason, dryRun, at: Date.now() })
    if (this.#refusals.size > REFUSALS_KEPT) this.#refusals.delete(this.#refusals.keys().next().value!)
  }

  #count (policy: string, outcome: Outcome): Demand {
    const { counts, demand } = this.#tallyOf(policy).moveTo(this.#currentStep())
    counts[outcome][0]++
    return demand
  }

  /** It never goes back, even if the clock does. */
  #currentStep (): number {
    return (this.#step = Math.max(this.#step, Math.floor((Date.now() - this.#startedAt) / STEP_MS)))
  }

  #tallyOf (policy: string): Tally {
    let tally = this.#tallies.get(policy)
    if (tally === undefined) this.#tallies.set(policy, tally = new Tally())
    return tally
  }
}
