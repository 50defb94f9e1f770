// What this process has decided, kept from the limiter's events. Its size depends on the policies, never on the keys.
import type { History, Outcome, PolicyDetails, PolicySummary, Refusal } from '../../types/dashboard.ts'
import type { LimiterEvents, PolicyInfo } from '../../types/limiter.ts'
import { getOrInsert } from '../maps.ts'
import { Demand } from './demand.ts'
import type { AnyLimiter } from './keys.ts'
import { byOutcome, decisionsIn, sum } from './outcomes.ts'

const STEP_MS = 10_000
const STEPS = 360
/** A history of more steps is given in minutes, and so stays calm. */
const MOST_SHOWN = 90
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
    const width = length > MOST_SHOWN ? 60_000 / STEP_MS : 1
    const counts = byOutcome(outcome => {
      const totals = new Array<number>(Math.ceil(length / width)).fill(0)
      for (const { counts } of tallies) {
        for (let at = 0; at < length; at++) totals[Math.floor(at / width)] += counts[outcome][length - 1 - at]
      }
      return totals
    })
    const from = this.#startedAt + (step + 1 - length) * STEP_MS
    return { from, now: Date.now(), stepMs: width * STEP_MS, ...counts }
  }

  summaryOf (policy: string): Pick<PolicySummary, 'lastHour' | 'trend'> {
    const history = this.history([policy])
    // Without the running step, which would look like a drop in traffic.
    const trend = history.admitted.slice(0, -1).map((_, at) => decisionsIn(byOutcome(outcome => history[outcome][at])))
    return { lastHour: byOutcome(outcome => sum(history[outcome])), trend }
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
    return getOrInsert(this.#tallies, policy, () => new Tally())
  }
}
