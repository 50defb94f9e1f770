// A backend serves so many calls at once, and the rest wait in its own queue. Up to that point a call takes the same
// time, the baseline. Beyond it the time grows in step with the slots, so by Little's law the backend's capacity is
// slots × baseline / time.
//
// But slow calls may also mean a slower backend that has room, which a lower limit would harm. So the limit stays open
// until calls pile up as well. Then a probe, a short spell at a low limit, shows whether fewer slots make calls
// quicker. Failures are judged the same way. All functions here are pure.
import type { AdaptReason } from '../../../types/limiter.ts'
import { agrees, failsMore, isBusier, isSlower, isWorse, pooled, UNKNOWN, type Estimate } from './estimate.ts'
import type { Sample } from './sample.ts'

interface State {
  /** `open` limits nothing, `holding` keeps the backend's queue short, and `down` means that every call fails. */
  readonly phase: 'open' | 'probing' | 'holding' | 'down'
  /** Not a whole number, so that small moves add up. */
  readonly limit: number
  /** Why the limit last changed. The steps of a probe keep the reason that it began with. */
  readonly reason: AdaptReason
  /** Only a probe may go below it, since only a probe can tell a queue from a slower backend. */
  readonly floor: number
  /** The part by which the limit rises next. It doubles with each rise. Failures set it to 0 until the next period. */
  readonly step: number
  /** The evidence of overload in the latest samples. */
  readonly strikes: number
  /** Calls that meet no queue. */
  readonly baseline: Estimate
  /** A probe's finding that differs from the baseline. It replaces that only if the next probe agrees. */
  readonly doubt?: Estimate
  /** The traffic of late, while there was no sign of overload. */
  readonly usual: Estimate
  readonly last?: Sample
}

export type Change = Partial<State>

/** Multiples of the backend's capacity: under a held limit, in a probe, and in a probe that has far to go. */
const HELD = 1.17
const PROBE = 0.7
const DEEP_PROBE = 0.5
/** Multiples of the baseline that show a queue under a held limit, and overload under an open one. */
const QUEUE = 1.12
const OVERLOAD = 1.5
const STEP = 0.15
/** So many make an open limit probe. */
const STRIKES = 2
/** With no more slots than this in use, trouble is hardly this process's doing. */
const FEW_SLOTS = 5

export const REOPEN = { phase: 'open', limit: Infinity, reason: 'recovery' } as const

export const FIRST_STATE: State = { ...REOPEN, floor: 0, step: STEP, strikes: 0, baseline: UNKNOWN, usual: UNKNOWN }

export function afterSample (state: State, sample: Sample): Change {
  if (sample.failed === 1) {
    // Calls that fail at once hold few slots, and a cut would only delay the recovery.
    return sample.wasLimited || sample.slots > FEW_SLOTS
      ? { phase: 'down', limit: sample.limit / 2, reason: 'overload' }
      : {}
  }
  if (state.phase === 'probing') return afterProbe(state, sample, state.last!)
  return state.phase === 'holding' ? whileHolding(state, sample) : whileOpen(state, sample)
}

/** Probes begin only here, so that processes on one backend make them together. None can empty its queue alone. */
export function atNewPeriod (
  { phase, limit, step, strikes, baseline, last }: State,
  slots: number
): Change | undefined {
  // If the load has fallen since the last sample, its evidence is stale.
  if (!last || slots + 1 < last.slots / 2) return
  if (phase === 'open' && strikes >= STRIKES) {
    return { phase: 'probing', limit: slotsFor(DEEP_PROBE, last, baseline), reason: 'overload' }
  }
  if (phase !== 'holding') return
  if (hasQueue(last, baseline) || failsMore(last, baseline)) {
    return { phase: 'probing', limit: slotsFor(PROBE, last, baseline), reason: 'probe' }
  }
  // One slot too many may fail many calls, so after failures the rise begins with half a slot.
  if (step === 0) return { step: 0.5 / limit }
}

function whileOpen ({ baseline, usual, strikes }: State, sample: Sample): Change {
  const evidence = strikesOf(sample, baseline, usual)
  if (evidence > 0) return { strikes: strikes + evidence }
  return {
    strikes: 0,
    usual: pooled(sample, usual),
    baseline: isWorse(sample, baseline) ? baseline : pooled(sample, baseline)
  }
}

/** Slow or failing calls count only if traffic has reached `max`, or has surged. A burst leaves few slots in use. */
function strikesOf (sample: Sample, baseline: Estimate, usual: Estimate): number {
  const { wasLimited, slots, fewestSlots, lastSlots } = sample
  const isSlow = isSlower(sample, baseline, OVERLOAD) && fewestSlots > FEW_SLOTS
  if (wasLimited) return failsMore(sample, baseline) || (isSlow && fewestSlots > slots / 3) ? STRIKES : 0
  if (!isBusier(sample, usual)) return 0
  // Where a backend keeps up, the slots in use vary by their square root. In a flood they climb far beyond that, and
  // clients that await each answer pin them.
  const swing = Math.sqrt(slots)
  if (isSlow && fewestSlots > 0.7 * slots && lastSlots > 1.25 * slots + 3 * swing) return STRIKES
  return failsMore(sample, usual) || (isSlow && fewestSlots > slots - swing / 2) ? 1 : 0
}

function whileHolding ({ baseline, limit, floor, step }: State, sample: Sample): Change {
  if (failsMore(sample, baseline)) {
    // A little more is cut, since calls that fail in no time hold no slot.
    return { limit: Math.max(floor, limit - sample.failingSlots - 0.3), step: 0, reason: 'overload' }
  }
  // A backend that refuses its excess has no queue, so slowness by chance must not end the small steps after failures.
  if (hasQueue(sample, baseline) && (step >= STEP || isSlower(sample, baseline))) {
    // Half of the way, since one sample is noisy.
    const move = (targetFor(sample, baseline) - sample.slots) / 2
    return { limit: Math.max(floor, limit + move), step: STEP, reason: move < 0 ? 'overload' : 'recovery' }
  }
  return {
    limit: limit + (isFull(sample) ? step * limit : 1 + STEP * limit),
    step: Math.min(1, 2 * step),
    reason: 'recovery'
  }
}

/** A probe goes deeper until calls are as the baseline says, or stop getting better. */
function afterProbe ({ baseline, doubt }: State, sample: Sample, before: Sample): Change {
  // Under a queue the time falls in step with the slots. A part of that fall is enough.
  const hasHelped = isSlower(before, sample, Math.cbrt(before.slots / sample.slots)) || failsMore(before, sample)
  if (hasHelped && !agrees(sample, baseline)) {
    return { limit: slotsFor(DEEP_PROBE, sample, baseline), baseline: isWorse(sample, baseline) ? baseline : sample }
  }

  // Calls may be slow only because another process has not stepped back yet. Hence the doubt.
  const known = doubt && agrees(sample, doubt) ? doubt : baseline
  if (!agrees(sample, known)) return { phase: 'holding', limit: before.limit, last: before, doubt: sample }

  const found = pooled(sample, known, 0.65)
  const isFailing = failsMore(before, found)
  // A baseline that is too low by chance would pull the limit down with each probe. So the longer time counts, and
  // only a probe that helped lowers the limit.
  const target = isFailing ? slotsFor(1, before, found) : targetFor(before, sample.ms > found.ms ? sample : found)
  const limit = hasHelped ? target : Math.max(target, before.limit)
  return {
    phase: 'holding',
    limit,
    floor: 0.85 * limit,
    step: isFailing ? 0 : STEP,
    strikes: 0,
    baseline: found,
    doubt: undefined
  }
}

/** Whether the traffic filled the limit for most of the sample, and not only in a burst. */
const isFull = ({ slots, limit }: Sample) => slots >= 0.8 * limit

const hasQueue = (sample: Sample, baseline: Estimate) =>
  isFull(sample) ? sample.ms > QUEUE * baseline.ms : isSlower(sample, baseline)

/** What is added keeps a small pool busy, and evens out the shares of processes. */
const targetFor = (sample: Sample, baseline: Estimate) => slotsFor(HELD, sample, baseline) + 0.8

/** The slots for `load` times the backend's capacity. At least two turn over, so that one slow call stops nothing. */
function slotsFor (load: number, sample: Sample, baseline: Estimate): number {
  const { slots, lingeringSlots, failingSlots, ms } = sample
  const working = slots - lingeringSlots - (failsMore(sample, baseline) ? failingSlots : 0)
  return lingeringSlots + Math.max(2, load * working * Math.min(1, baseline.ms / ms))
}
