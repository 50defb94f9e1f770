// What this process has decided, kept from the limiter's events. Its size depends on the policies, never on the keys.
import type { History, Outcome, PolicyDetails, PolicySummary, Refusal } from '../../types/dashboard.ts'
import type { LimiterEvents, PolicyInfo } from '../../types/limiter.ts'
import { LimiterError, show } from '../errors.ts'
import { Demand } from './demand.ts'
import type { AnyLimiter } from './keys.ts'

const STEP_MS = 10_000
const STEPS = 360
const TREND_PARTS = 24
const REFUSALS_KEPT = 20

type Events = LimiterEvents<unknown>

const byOutcome = <Value>(valueOf: (outcome: Outcome) => Value): Record<Outcome, Value> => ({
  admitted: valueOf('admitted'),
  refused: valueOf('refused'),
  wouldRefuse: valueOf('wouldRefuse'),
  queued: valueOf('queued')
})

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0)

/** A ring of counts for each outcome, which holds the last hour. */
class Hour {
  readonly #rings = byOutcome(() => new Uint32Array(STEPS))
  #step = 0

  /** Moves on to `step`, and gives the rings with the steps in between emptied. */
  at (step: number): Record<Outcome, Uint32Array> {
    for (let next = Math.max(this.#step, step - STEPS) + 1; next <= step; next++) {
      for (const ring of Object.values(this.#rings)) ring[next % STEPS] = 0
    }
    this.#step = step
    return this.#rings
  }

  /** The counts up to `step`, the oldest first. */
  read (step: number): Record<Outcome, number[]> {
    const rings = this.at(step)
    const end = step % STEPS + 1
    return byOutcome(outcome =>
      [...step < STEPS ? [] : rings[outcome].subarray(end), ...rings[outcome].subarray(0, end)])
  }
}

export class Traffic {
  readonly #limiter: AnyLimiter
  readonly #startedAt = Date.now()
  readonly #total = new Hour()
  /** Only the policies that have had a request. */
  readonly #policies = new Map<string, { hour: Hour, demand: Demand }>()
  /** By key, the oldest first. */
  readonly #refusals = new Map<string, Refusal>()
  #step = 0

  constructor (limiter: AnyLimiter) {
    this.#limiter = limiter
    limiter.on('allowed', this.#allowed).on('rejected', this.#rejected).on('queued', this.#queued)
  }

  stop (): void {
    this.#limiter.off('allowed', this.#allowed).off('rejected', this.#rejected).off('queued', this.#queued)
  }

  history (hour = this.#total): History {
    const step = this.#currentStep()
    const from = this.#startedAt + Math.max(0, step + 1 - STEPS) * STEP_MS
    return { from, now: Date.now(), stepMs: STEP_MS, ...hour.read(step) }
  }

  summaryOf (policy: string): Pick<PolicySummary, 'lastHour' | 'trend'> {
    const counts = this.#policies.get(policy)?.hour.read(this.#currentStep()) ?? byOutcome((): number[] => [])
    const decided = counts.admitted.map((count, step) => count + counts.refused[step] + counts.wouldRefuse[step])
    // Whole parts only, and without the running step, since a short part would look like a drop in traffic.
    const finished = decided.slice(0, -1)
    const width = Math.ceil(finished.length / TREND_PARTS)
    const trend = []
    for (let end = finished.length; end >= width && end > 0; end -= width) {
      trend.unshift(sum(finished.slice(end - width, end)))
    }
    return { lastHour: byOutcome(outcome => sum(counts[outcome])), trend }
  }

  detailsOf (name: string): PolicyDetails {
    const policy = this.#policyNamed(name)
    const { hour, demand } = this.#recordOf(name)
    return { history: this.history(hour), curve: demand.curveFor(policy) }
  }

  restartCurve (name: string): void {
    this.#recordOf(this.#policyNamed(name).name).demand = new Demand()
  }

  /** The latest first. */
  refusals (): Refusal[] {
    return [...this.#refusals.values()].reverse()
  }

  readonly #allowed = (event: Events['allowed']): void => {
    this.#count(event.policy, 'admitted').addAdmitted(event)
  }

  readonly #rejected = (event: Events['rejected']): void => {
    const { policy, key, reason, dryRun } = event
    this.#count(policy, dryRun ? 'wouldRefuse' : 'refused').addRefused(event)
    this.#refusals.delete(key)
    this.#refusals.set(key, { policy, key, reason, dryRun, at: Date.now() })
    if (this.#refusals.size > REFUSALS_KEPT) this.#refusals.delete(this.#refusals.keys().next().value!)
  }

  readonly #queued = ({ policy }: Events['queued']): void => {
    this.#count(policy, 'queued')
  }

  #count (policy: string, outcome: Outcome): Demand {
    const step = this.#currentStep()
    const { hour, demand } = this.#recordOf(policy)
    hour.at(step)[outcome][step % STEPS]++
    this.#total.at(step)[outcome][step % STEPS]++
    return demand
  }

  /** It never goes back, even if the clock does. */
  #currentStep (): number {
    return (this.#step = Math.max(this.#step, Math.floor((Date.now() - this.#startedAt) / STEP_MS)))
  }

  #recordOf (policy: string): { hour: Hour, demand: Demand } {
    let record = this.#policies.get(policy)
    if (record === undefined) this.#policies.set(policy, record = { hour: new Hour(), demand: new Demand() })
    return record
  }

  #policyNamed (name: string): PolicyInfo {
    const policy = this.#limiter.policies().find(policy => policy.name === name)
    if (policy === undefined) throw new LimiterError('UNKNOWN_POLICY', `no policy is named ${show(name)}.`)
    return policy
  }
}
