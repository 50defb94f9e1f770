// The dashboard's options, and what its JSON routes give.
import type { FastifyRequest } from 'fastify'
import type { Health, ListedKey, Override, PolicyInfo } from './limiter.ts'
import type { Flag, MaybePromise, Mode, RefusalReason } from './policy.ts'

export interface DashboardOptions {
  /** Runs for every route of the dashboard, after the app's own hooks. Anything but `true` gets 403. */
  authorize: (request: FastifyRequest) => MaybePromise<boolean>
  /** Drops the routes and controls that change something. */
  readOnly?: Flag
}

/** `wouldRefuse` counts the refusals of dry runs, and `queued` the requests that began to wait. */
export type Outcome = 'admitted' | 'refused' | 'wouldRefuse' | 'queued'

/** Counts in steps of `stepMs`, over an hour at most. The last step is still running, and ends at `now`. */
export interface History extends Record<Outcome, number[]> {
  from: number
  now: number
  stepMs: number
}

export interface PolicySummary extends PolicyInfo {
  lastHour: Record<Outcome, number>
  /** The decisions in each finished step of the history. */
  trend: number[]
  waiting: number
  inFlight: number
}

export interface Refusal {
  policy: string
  key: string
  reason: RefusalReason
  dryRun: boolean
  at: number
}

export interface Overview {
  /** The host and id of the process whose traffic this is. */
  process: string
  readOnly: boolean
  health: { store: Health['store'], latencyMs: number, error?: string }
  history: History
  policies: PolicySummary[]
  /** The latest refusal of each of the keys that were refused last. */
  refusals: Refusal[]
}

/**
 * The requests that went above one `max`, and the windows in which one did. Each count has an upper bound too, since
 * a refusal hides what would follow it, and a request without a cost whether it was its window's first.
 */
export interface CurvePoint {
  max: number
  requests: number
  requestsAtMost: number
  windows: number
  windowsAtMost: number
}

/** Of the requests as they came. A window ends early where a reset or refunds empty its key. */
export interface Curve {
  since: number
  requests: number
  /** At least. It leaves out those in which no request found a count. */
  windows: number
  /**
   * The lowest `max` from which on at most 1% of `windows` went above it. Here a key that was emptied counts once in a
   * window's length, which is estimated to within 4%.
   */
  suggested?: number
  /**
   * Why none is suggested.
   * - `'no-windows'`: another algorithm, or a queue. The points show use, and say nothing of windows.
   * - `'no-cost'`: most requests cost 0, which leaves no trace of their windows.
   * - `'few-windows'`: it takes 100, counted in that way.
   * - `'stopped'`: the limit in force hides how far more than 1% would have gone.
   */
  obstacle?: 'no-windows' | 'no-cost' | 'few-windows' | 'stopped'
  points: CurvePoint[]
}

export interface PolicyDetails {
  history: History
  /** A leaky bucket has none. */
  curve?: Curve
}

export interface OverrideList {
  /** Whether the limiter has `overrides: true`. */
  enabled: boolean
  total: number
  /** All those of whole policies, and the first 200 of single keys. */
  overrides: Override[]
}

/** Where a key stands with one policy. */
export interface KeyStanding {
  policy: string
  /** As the policy counts it. */
  key: string
  /** The key is in its stored form, so it cannot be locked out. */
  hashed: boolean
  mode: Mode
  used: number
  resetMs: number
  blockedMs: number
  /** Absent where the limit depends on the request, and for a hashed key. */
  max?: number
  reason?: RefusalReason
  retryAfterMs?: number
  exempt?: boolean
  degraded?: boolean
  /** The key's own. */
  override?: Override
}

export interface KeyReport {
  policies: KeyStanding[]
  /** The policies whose store did not answer. */
  failed: Array<{ policy: string, message: string }>
}

export interface Scan {
  heaviest: ListedKey[]
  lockedOut: ListedKey[]
}
