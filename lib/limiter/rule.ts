import type { BlockOptions, Duration } from '../../types/policy.ts'
import type { Rule } from '../algorithms/algorithm.ts'
import { createCalendar, PERIOD_MS } from '../algorithms/calendar.ts'
import type { LockoutRule } from '../algorithms/lockout.ts'
import { algorithms } from '../algorithms/registry.ts'
import { MAX_DURATION_MS, toMilliseconds } from '../options/duration.ts'
import type { PolicyOptions } from '../options/policy-options.ts'

/** The rule of a policy, with 1 in place of each limit that is a function. */
export function baseRuleOf (options: PolicyOptions): Rule {
  const fixed = (value: Duration | object): number => typeof value === 'string' || typeof value === 'number' ? toMilliseconds(value) : 1
  const { period, block } = options
  const max = fixed(options.max)
  const windowMs = period === undefined ? fixed(options.timeWindow ?? 0) : PERIOD_MS[period]
  return withLimits({
    algorithm: algorithms[options.algorithm],
    leaseMs: toMilliseconds(options.leaseTime ?? 30_000),
    segments: options.segments ?? 10,
    stepped: options.refillMode === 'step',
    calendar: period && createCalendar(period, options.timeZone ?? 'UTC'),
    lockout: block && lockoutRuleOf(block)
  }, options, max, windowMs, fixed(options.refill ?? max))
}

type Constants = Omit<Rule, 'max' | 'windowMs' | 'refill' | 'capacity'>

export function withLimits (constants: Constants, options: PolicyOptions, max: number, windowMs: number, refill: number): Rule {
  const { algorithm, leaseMs, segments, stepped, calendar, lockout } = constants
  const capacity = options.capacity ?? max
  return { algorithm, max, windowMs, leaseMs, segments, refill: Math.max(1, refill), stepped, capacity, calendar, lockout }
}

function lockoutRuleOf ({ duration, after = 1, extend = false, factor = 1, maxDuration = MAX_DURATION_MS }: BlockOptions): LockoutRule {
  return { durationMs: toMilliseconds(duration), after, extend, factor, maxDurationMs: toMilliseconds(maxDuration) }
}
