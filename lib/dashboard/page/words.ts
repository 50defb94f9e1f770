// Numbers, times and limits as people read them.
import type { PolicySummary } from '../../../types/dashboard.ts'
import type { Override, OverrideValues } from '../../../types/limiter.ts'
import type { Numeric, RefusalReason } from '../../../types/policy.ts'
import { shareOf } from '../../numbers.ts'

export const MODES = { enforce: 'Enforced', 'dry-run': 'Dry run', off: 'Off' }

export const REASONS: Record<RefusalReason, string> = {
  limit: 'Over the limit',
  cost: 'Suspended, or costs more than the limit',
  blocked: 'Locked out',
  'queue-full': 'The queue was full',
  'queue-timeout': 'Waited too long',
  'queue-evicted': 'Pushed out of the queue',
  closed: 'The app was closing',
  'store-unavailable': 'The store was down'
}

export const count = new Intl.NumberFormat('en', { maximumFractionDigits: 1 }).format
export const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format

/** Neither "none" nor "all" is ever the result of rounding. */
export function percent (part: number, whole = 1): string {
  const share = part === 0 ? 0 : 100 * part / whole
  if (share > 0 && share < 0.1) return '<0.1%'
  return share > 99.9 && share < 100 ? '>99.9%' : `${count(share)}%`
}

const UNITS = [['d', 86_400_000], ['h', 3_600_000], ['min', 60_000], ['s', 1000], ['ms', 1]] as const

/** A window, exactly: "minute", "90 s". */
function period (ms: number): string {
  const index = UNITS.findIndex(([, size]) => ms % size === 0)
  const [unit, size] = UNITS[index]
  return ms === size ? ['day', 'hour', 'minute', 'second', 'ms'][index] : `${count(ms / size)} ${unit}`
}

/** A wait, roughly: "14 min". */
export function duration (ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms >= 2 * size && size > 1) ?? UNITS[3]
  return `${Math.max(1, Math.round(ms / size))} ${unit}`
}

export function moment (time: number): string {
  const isToday = new Date(time).toDateString() === new Date().toDateString()
  return new Date(time).toLocaleString(undefined, { dateStyle: isToday ? undefined : 'medium', timeStyle: 'medium' })
}

export const fromNow = (time: number): string => `in ${duration(time - Date.now())}, at ${moment(time)}`

/** Under the override of the whole policy and that of a key. `undefined` where it depends on the request. */
export function maxInForce ({ limits }: PolicySummary, whole?: Override, own?: Override): number | undefined {
  const { max = limits.max, scale = 1 } = { ...whole?.values, ...own?.values }
  return max === 'per-request' ? undefined : shareOf(Number(max), own?.values.max === undefined ? Number(scale) : 1)
}

/** The limit in force for a key that has no override of its own. */
export function describeLimit ({ algorithm, limits }: PolicySummary, override: OverrideValues = {}): string {
  const { max, refill, timeWindow, period: calendar, adaptive, scale } = { ...limits, ...override }
  const amount = (value: Numeric): string =>
    value === 'per-request' ? 'Varies by request' : count(Number(value)) + (scale === undefined ? '' : ` × ${scale}`)
  const window = typeof timeWindow === 'number' ? period(timeWindow) : timeWindow
  const per = timeWindow === 'per-request' ? 'in a window that varies' : `per ${calendar ?? window}`
  if (algorithm === 'concurrency') return `${amount(max)}${adaptive ? ' or fewer' : ''} at once`
  if (algorithm !== 'token-bucket') return `${amount(max)}${max === 'per-request' ? ',' : ''} ${per}`
  return `Burst: ${amount(max).toLowerCase()}, refill: ${amount(refill ?? max).toLowerCase()} ${per}`
}

export function describeKind (policy: PolicySummary): string {
  const { algorithm, limits: { cost, timeZone }, queue, block, shared } = policy
  return [
    algorithm,
    !shared && 'in memory',
    timeZone === 'per-request' ? 'the zone varies' : timeZone,
    cost === 'per-request' ? 'the cost varies' : cost !== undefined && cost !== 1 && `cost ${count(cost)}`,
    queue && `queue of ${count(queue.max)}`,
    block && `lockout of ${duration(block.duration)}`
  ].filter(Boolean).join(' · ')
}

export function describeOverride ({ values, expiresAt }: Override): string {
  const fields = Object.entries(values).map(([name, value]) => `${name} ${value}`).join(', ')
  return `${fields}, until ${expiresAt === undefined ? 'it is ended' : moment(expiresAt)}`
}
