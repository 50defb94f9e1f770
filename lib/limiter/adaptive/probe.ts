import { PRECISE, SIGNIFICANT, type Estimate, type Sample } from './sample.ts'

/** Under a queue the time falls in step with the slots. It counts as falling from this power of their ratio. */
const FALLING = 0.35
/** The part of the slots that each further cut leaves. */
const CUT = { deepest: 0.3, mildest: 0.6 }

/** Slots in use, and the time for which they were held. Their ratio is the throughput. */
export interface Load {
  readonly slots: number
  readonly ms: number
}

/** How a probe's calls compare with the baseline. */
type Finding = 'quicker' | 'expected' | 'slower'

/** A spell at a lower limit. It cuts deeper until calls take the baseline's time, or stop getting quicker. */
export class Probe {
  readonly loadBefore: Load
  readonly limitBefore: number
  /** It began with the period, so other processes probe too. */
  readonly isScheduled: boolean
  #previous: Load

  constructor (loadBefore: Load, limitBefore: number, isScheduled: boolean) {
    this.loadBefore = this.#previous = loadBefore
    this.limitBefore = limitBefore
    this.isScheduled = isScheduled
  }

  /** Without a `deeperLimit`, the probe is over. */
  judge (sample: Sample, baseline: Estimate): { finding: Finding, deeperLimit?: number } {
    const finding = findingOf(sample, baseline)
    const { slots, ms } = this.#previous
    this.#previous = sample
    // Slow calls at an ever lower limit make for ever longer samples, so there a fall must be clear.
    const margin = finding === 'slower' ? 1 + sample.errorOf(sample) : 1
    const hasFallen = margin * sample.ms / ms < (sample.slots / slots) ** FALLING
    if (finding === 'expected' || !hasFallen) return { finding }
    const cut = Math.max(CUT.deepest, Math.min(CUT.mildest, baseline.ms / sample.ms))
    return { finding, deeperLimit: cut * sample.slots }
  }
}

/** A baseline that is too high hides a queue, so it takes less evidence to lower it than to raise it. */
function findingOf (sample: Sample, baseline: Estimate): Finding {
  if (sample.errorsAbove(baseline, 1 + PRECISE) > SIGNIFICANT) return 'slower'
  return sample.errorsAbove(baseline, 1 - PRECISE) > -0.85 * SIGNIFICANT ? 'expected' : 'quicker'
}
